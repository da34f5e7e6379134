"""The node's settings: `isowatch.toml`, overridden by ISOWATCH_… variables."""

import os
from collections import Counter
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfo, available_timezones

import tzlocal
from pydantic import (
    Field,
    SecretStr,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from isowatch.chart.clinic import Checks, Clinic, Machine, ProtocolRule
from isowatch.diaphragm.limits import Limits
from isowatch.errors import InputError
from isowatch.formats.toml_files import Section, read_toml, validated
from isowatch_services.core.settings.access import Audit, Dashboard, Ldap, Notify
from isowatch_services.core.settings.clinic import Detector
from isowatch_services.core.settings.peers import Destination, Listener, Peer, Source, Tls
from isowatch_services.core.settings.rules import Rule, check_network
from isowatch_services.core.settings.upkeep import Retention, Work

DEFAULT_FILE = Path("isowatch.toml")

_PREFIX, _NAMES_THE_FILE = "ISOWATCH_", "ISOWATCH_CONFIG"
_Named = Peer | Destination | Detector


class Settings(Section, BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_nested_delimiter="_", env_nested_max_split=1
    )

    data_dir: Path = Path("isowatch-data")
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    time_zone: ZoneInfo = Field(default_factory=tzlocal.get_localzone)
    min_free_mb: int = Field(default=200, ge=0)
    watched_folders: tuple[Path, ...] = ()
    listener: Listener = Listener()
    tls: Tls = Tls()
    dashboard: Dashboard = Dashboard()
    ldap: Ldap | None = None
    audit: Audit = Audit()
    notify: Notify = Notify()
    work: Work = Work()
    retention: Retention = Retention()
    destinations: tuple[Destination, ...] = ()
    sources: tuple[Source, ...] = ()
    detectors: tuple[Detector, ...] = ()
    machines: tuple[Machine, ...] = ()
    rules: tuple[Rule, ...] = ()  # after the machines, whose aliases they may use
    protocols: tuple[ProtocolRule, ...] = ()
    checks: Checks = Checks()
    tracking: Limits = Limits()

    @property
    def clinic(self) -> Clinic:
        return Clinic(self.time_zone, self.machines, self.protocols, self.checks)

    @model_validator(mode="after")
    def _network_fits_together(self) -> Self:
        check_network(self.listener, self.tls, self.destinations, self.rules)
        listener, dashboard = self.listener, self.dashboard
        dicom_ports = listener.tls_port, None if listener.tls_only else listener.port
        if dashboard.host == listener.host and dashboard.port in dicom_ports:
            raise ValueError(f"dashboard.port is the listener's, {dashboard.port}; change one")
        return self

    @field_validator("data_dir", mode="before")
    @classmethod
    def _not_left_empty(cls, folder: object) -> object:
        if isinstance(folder, str) and not folder.strip():
            raise ValueError('it is empty; name a folder, or "." for that of this file')
        return folder

    @field_validator("time_zone", mode="wrap")
    @classmethod
    def _known_zone(cls, name: object, read: ValidatorFunctionWrapHandler) -> Any:
        try:
            return read(name)
        except (ValueError, OSError):
            ending = f"/{str(name).strip().replace(' ', '_')}".casefold()
            alike = sorted(z for z in available_timezones() if f"/{z}".casefold().endswith(ending))
            example = alike[0] if alike else "Europe/Berlin"
            raise ValueError(f'write a zone\'s whole name, such as "{example}"') from None

    @field_validator("machines")
    @classmethod
    def _each_name_one_machine(cls, machines: tuple[Machine, ...]) -> tuple[Machine, ...]:
        for name, count in Counter(name for m in machines for name in m.names).items():
            if count > 1:
                raise ValueError(f"{count} have the name or alias {name!r}; give each its own")
        return machines

    @field_validator("rules")
    @classmethod
    def _aliases_resolved(cls, rules: tuple[Rule, ...], info: ValidationInfo) -> tuple[Rule, ...]:
        machines = info.data.get("machines", ())
        own = {name: machine.name.casefold() for machine in machines for name in machine.names}
        return tuple(
            rule.model_copy(update={"machines": frozenset(own.get(n, n) for n in rule.machines)})
            if rule.machines
            else rule
            for rule in rules
        )

    @field_validator("destinations", "sources", "detectors")
    @classmethod
    def _named_once(cls, entries: tuple[_Named, ...]) -> tuple[_Named, ...]:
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
    source = " with ".join(filter(None, [str(path or ""), ", ".join(_variables())]))
    try:
        settings = validated(Settings, read_toml(path) if path else {}, source or "The environment")
    except InputError as error:
        if isinstance(error.__cause__, SettingsError):
            raise InputError(f'{error} In a variable, a list is JSON: ["a", "b"].') from error
        raise
    anchored: Settings = _anchored(settings, (path or DEFAULT_FILE).parent)
    return anchored


def _variables() -> list[str]:
    return sorted(n for n in os.environ if n.upper().startswith(_PREFIX) and n != _NAMES_THE_FILE)


def unused_variables() -> list[str]:
    """They are not refused, since a container platform adds its own under a service's name."""
    keys = [f"{_PREFIX}{key}_".upper() for key in Settings.model_fields]
    return [name for name in _variables() if not f"{name}_".upper().startswith(tuple(keys))]


def _anchored(value: Any, folder: Path) -> Any:
    match value:
        case Path():
            try:
                return (folder / value.expanduser()).resolve()
            except (RuntimeError, ValueError) as error:  # such as ~ with an unknown user
                raise InputError(f"The path {str(value)!r} cannot be used: {error}") from error
        case tuple():
            return tuple(_anchored(item, folder) for item in value)
        case Section():
            return value.model_copy(update={key: _anchored(item, folder) for key, item in value})
    return value
