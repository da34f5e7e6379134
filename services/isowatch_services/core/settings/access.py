"""The dashboard, who may use it, and who is told what."""

from typing import Self

from pydantic import (
    Field,
    model_validator,
)

from isowatch.formats.toml_files import Section
from isowatch_services.core.settings.values import (
    Name,
    Port,
    is_loopback,
    reachable_host,
)


class Dashboard(Section):
    host: Name = "127.0.0.1"
    port: Port = 8080
    behind_tls_proxy: bool = False
    idle_minutes: float = Field(default=30, ge=1, le=720)

    @model_validator(mode="after")
    def _no_passwords_in_the_clear(self) -> Self:
        if not is_loopback(self.host) and not self.behind_tls_proxy:
            raise ValueError(
                f"on {self.host} passwords and patient data would cross the network unencrypted;"
                " put an HTTPS proxy in front and set behind_tls_proxy = true"
            )
        return self

    @property
    def is_encrypted(self) -> bool:
        return self.behind_tls_proxy

    @property
    def url(self) -> str:
        host = reachable_host(self.host)
        return f"http://[{host}]:{self.port}/" if ":" in host else f"http://{host}:{self.port}/"


class Ldap(Section):
    """Sign-in by a directory."""


class Audit(Section):
    """The trail."""


class Notify(Section):
    """Who hears of a flag."""
