"""The listener, and the DICOM peers that the node talks to."""

from datetime import time
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    HttpUrl,
    IPvAnyNetwork,
    SecretStr,
    model_validator,
)

from isowatch.formats.toml_files import Section
from isowatch.geometry.anatomy import Region
from isowatch_services.core.settings.values import (
    AeTitle,
    Host,
    Name,
    Port,
    is_loopback,
    lower_case,
)

Sendable = Annotated[
    Literal["sr", "seg", "capture", "image", "scan", "pdf"], BeforeValidator(lower_case)
]
Retrieval = Literal["move", "get"]
Modality = Annotated[Name, AfterValidator(str.upper)]


class Tls(Section):
    """The node's own certificate, and the authority that it trusts. All are PEM files."""

    certificate: Path | None = None
    key: Path | None = None
    ca: Path | None = None

    @model_validator(mode="after")
    def _a_pair(self) -> Self:
        if (self.certificate is None) != (self.key is None):
            raise ValueError("give both certificate and key, or neither")
        return self


class Caller(Section):
    ae_title: AeTitle
    host: IPvAnyNetwork | None = None  # an address or a network; any where absent
    port: Port | None = None  # where it waits for storage commitment reports
    tls: bool = False


class Listener(Section):
    host: Host = "127.0.0.1"
    port: Port = 11112
    tls_port: Port | None = None
    tls_only: bool = False
    ae_title: AeTitle = "ISOWATCH"
    callers: tuple[Caller, ...] = ()
    max_associations: int = Field(default=32, ge=1)
    max_object_mb: int = Field(default=8192, ge=1)

    @model_validator(mode="after")
    def _closed_to_strangers(self) -> Self:
        if not is_loopback(self.host) and not self.callers:
            raise ValueError(
                f"on {self.host} the listener serves only known callers, and none is listed;"
                " add a [[listener.callers]] with its ae_title and host"
            )
        return self

    @model_validator(mode="after")
    def _tls_has_its_port(self) -> Self:
        if self.tls_port is None and (self.tls_only or any(c.tls for c in self.callers)):
            raise ValueError("TLS is asked for, so give tls_port; the usual one is 2762")
        if self.tls_port == self.port and not self.tls_only:
            raise ValueError("port and tls_port are the same; change one, or set tls_only = true")
        return self


class Peer(Section):
    name: Name
    host: Host
    port: Port
    ae_title: AeTitle
    tls: bool = False

    @property
    def label(self) -> str:
        return f"{self.name} ({self.ae_title} at {self.host}:{self.port})"


class Destination(Section):
    """Reached by C-STORE, or by STOW-RS where it has a `url`."""

    name: Name
    host: Host | None = None
    port: Port | None = None
    ae_title: AeTitle | None = None
    url: HttpUrl | None = None
    username: Name | None = None
    password: SecretStr | None = None
    token: SecretStr | None = None
    tls: bool = False
    send: frozenset[Sendable] = frozenset({"sr", "seg"})
    regions: frozenset[Annotated[Region, BeforeValidator(lower_case)]] | None = Field(
        default=None, min_length=1
    )

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        absent = [key for key in ("host", "port", "ae_title") if getattr(self, key) is None]
        has_secret = bool(self.username or self.password or self.token)
        if self.url is None:
            if absent:
                raise ValueError(f"give {' and '.join(absent)}, or else a DICOMweb url")
            if has_secret:
                raise ValueError("username, password and token need a DICOMweb url")
            return self
        if len(absent) < 3:
            raise ValueError("give either url, or host, port and ae_title")
        if self.url.username or self.url.query:
            raise ValueError("url takes no password and no query; use username and password")
        if bool(self.username) != bool(self.password) or (self.username and self.token):
            raise ValueError("give username with password, or else token")
        is_local = is_loopback((self.url.host or "").strip("[]"))
        if self.url.scheme == "http" and (self.tls or (has_secret and not is_local)):
            raise ValueError("tls, a password or a token needs a url that starts with https")
        return self

    @property
    def peer(self) -> Peer:
        """Of one that has no `url`."""
        return Peer(**self.model_dump(include=set(Peer.model_fields)))


class Source(Peer):
    """Queried by `pull`, and on a schedule where it has `every_minutes` or `at`."""

    retrieve: Annotated[Retrieval | None, BeforeValidator(lower_case)] = None
    every_minutes: float | None = Field(default=None, ge=0.1, le=10080)
    at: tuple[time, ...] = ()
    look_back_days: int = Field(default=3, ge=1, le=366)
    catch_up_days: int = Field(default=30, ge=1, le=3660)
    study_days: int = Field(default=180, ge=1, le=36600)
    modalities: frozenset[Modality] = Field(
        default=frozenset({"CT", "REG", "RTIMAGE", "RTRECORD", "OT"}), min_length=1
    )
    timeout_s: float = Field(default=60, gt=0, le=3600)

    @model_validator(mode="after")
    def _on_the_clinics_clock(self) -> Self:
        if any(moment.tzinfo for moment in self.at):
            raise ValueError('at takes times of the clinic\'s day, such as ["02:00", "12:30"]')
        return self

    @property
    def is_scheduled(self) -> bool:
        return bool(self.every_minutes or self.at)
