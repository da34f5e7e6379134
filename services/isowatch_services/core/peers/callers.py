"""Which of the listed callers an association comes from."""

from collections.abc import Sequence
from ipaddress import IPv6Address, ip_address

from isowatch_services.core.settings import Caller


def find_caller(callers: Sequence[Caller], title: str, address: str) -> Caller | None:
    host = ip_address(address)
    if isinstance(host, IPv6Address):
        host = host.ipv4_mapped or host
    named = (caller for caller in callers if caller.ae_title == title.strip())
    return next((caller for caller in named if not caller.host or host in caller.host), None)
