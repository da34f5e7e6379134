"""The kinds of value that several sections take."""

from ipaddress import ip_address
from typing import Annotated

from pydantic import AfterValidator, Field, StringConstraints


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def reachable_host(bound_host: str) -> str:
    """Where this machine reaches a server that is bound to `bound_host`."""
    return "localhost" if bound_host in ("0.0.0.0", "::") else bound_host


def lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _bare_host(host: str) -> str:
    if "/" in host or host.count(":") == 1:  # an IPv6 address has two or more
        raise ValueError("give the name or address alone; the port has its own key")
    return host


def _valid_title(title: str) -> str:
    if len(title) > 16 or not (title.isascii() and title.isprintable()) or "\\" in title:
        raise ValueError("an AE title has 1 to 16 ASCII characters and no backslash")
    return title


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=253)]
Host = Annotated[Name, AfterValidator(_bare_host)]
AeTitle = Annotated[Name, AfterValidator(_valid_title)]
Port = Annotated[int, Field(ge=1, le=65535)]
