"""The node's settings: `isowatch.toml`, overridden by ISOWATCH_… variables."""

from collections import Counter
from datetime import date
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

import tzlocal
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    IPvAnyNetwork,
    SecretStr,
    StringConstraints,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from isowatch.checks.proton_range import DEFAULT_TOLERANCE_MM
from isowatch.formats.toml_files import Section, read_toml, validated
from isowatch.geometry.anatomy import Region

DEFAULT_FILE = Path("isowatch.toml")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def reachable_host(bound_host: str) -> str:
    """Where this machine reaches a server that is bound to `bound_host`."""
    return "localhost" if bound_host in ("0.0.0.0", "::") else bound_host


def _lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _valid_title(title: str) -> str:
    if len(title) > 16 or not (title.isascii() and title.isprintable()) or "\\" in title:
        raise ValueError("an AE title has 1 to 16 ASCII characters and no backslash")
    return title


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=253)]
AeTitle = Annotated[Name, AfterValidator(_valid_title)]
Port = Annotated[int, Field(ge=1, le=65535)]
Sendable = Annotated[Literal["sr", "seg", "capture", "image", "scan"], BeforeValidator(_lower_case)]


class Caller(Section):
    ae_title: AeTitle
    host: IPvAnyNetwork | None = None  # an address or a network; any where absent


class Listener(Section):
    host: Name = "127.0.0.1"
    port: Port = 11112
    ae_title: AeTitle = "ISOWATCH"
    callers: tuple[Caller, ...] = ()
    max_associations: int = Field(default=32, ge=1)

    @model_validator(mode="after")
    def _closed_to_strangers(self) -> Self:
        if not is_loopback(self.host) and not self.callers:
            raise ValueError(
                f"on {self.host} the listener serves only known callers, and none is listed;"
                " add a [[listener.callers]] with its ae_title and host"
            )
        return self


class Dashboard(Section):
    host: Name = "127.0.0.1"
    port: Port = 8080
    behind_tls_proxy: bool = False

    @model_validator(mode="after")
    def _no_passwords_in_the_clear(self) -> Self:
        if not is_loopback(self.host) and not self.behind_tls_proxy:
            raise ValueError(
                f"on {self.host} passwords and patient data would cross the network unencrypted;"
                " put an HTTPS proxy in front and set behind_tls_proxy = true"
            )
        return self

    @property
    def url(self) -> str:
        host = reachable_host(self.host)
        return f"http://[{host}]:{self.port}/" if ":" in host else f"http://{host}:{self.port}/"


class Peer(Section):
    name: Name
    host: Name
    port: Port
    ae_title: AeTitle


class Destination(Peer):
    send: frozenset[Sendable] = frozenset({"sr", "seg"})
    regions: frozenset[Annotated[Region, BeforeValidator(_lower_case)]] | None = Field(
        default=None, min_length=1
    )


class Detector(Section):
    """A prompt-gamma detector, by the name that its data carries."""

    name: Name
    camera: Path | None = None
    tolerance_mm: float = Field(default=DEFAULT_TOLERANCE_MM, gt=0)
    commissioned_by: Name | None = None
    commissioned_on: date | None = None

    @model_validator(mode="after")
    def _commissioned_in_full(self) -> Self:
        if (self.commissioned_by is None) != (self.commissioned_on is None):
            raise ValueError("give both commissioned_by and commissioned_on, or neither")
        return self


class Work(Section):
    quiet_s: float = Field(default=3.0, ge=0, le=3600)
    lease_s: float = Field(default=15.0, ge=1, le=3600)
    time_limit_s: float = Field(default=600.0, gt=0, le=86400)
    attempts: int = Field(default=3, ge=1)


class Settings(Section, BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="ISOWATCH_", env_nested_delimiter="_", env_nested_max_split=1
    )

    data_dir: Path = Path("isowatch-data")
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    time_zone: ZoneInfo = Field(default_factory=tzlocal.get_localzone)
    min_free_mb: int = Field(default=200, ge=0)
    watched_folders: tuple[Path, ...] = ()
    listener: Listener = Listener()
    dashboard: Dashboard = Dashboard()
    work: Work = Work()
    destinations: tuple[Destination, ...] = ()
    sources: tuple[Peer, ...] = ()
    detectors: tuple[Detector, ...] = ()

    @field_validator("destinations", "sources", "detectors")
    @classmethod
    def _named_once(cls, entries: tuple[Peer | Detector, ...]) -> tuple[Peer | Detector, ...]:
        for name, count in Counter(entry.name.casefold() for entry in entries).items():
            if count > 1:
                raise ValueError(f"{count} are named {name!r}; give each its own name")
        return entries

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


def load_settings(path: Path | None = None) -> Settings:
    """Relative paths start at the file's folder, so that every command finds the same node."""
    path = path or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    settings = validated(Settings, read_toml(path) if path else {}, str(path or "The environment"))

    def anchored(relative: Path) -> Path:
        return ((path or DEFAULT_FILE).parent / relative.expanduser()).resolve()

    return settings.model_copy(
        update={
            "data_dir": anchored(settings.data_dir),
            "watched_folders": tuple(map(anchored, settings.watched_folders)),
            "detectors": tuple(
                d.model_copy(update={"camera": d.camera and anchored(d.camera)})
                for d in settings.detectors
            ),
        }
    )
