"""The dashboard, who may use it, and who is told what."""

from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    IPvAnyNetwork,
    SecretStr,
    model_validator,
)

from isowatch.checks.verdict import Check
from isowatch.formats.toml_files import Section
from isowatch_services.core.settings.values import (
    Host,
    Name,
    Port,
    is_loopback,
    lower_case,
    reachable_host,
)


def _listed(value: object) -> object:
    return (value,) if isinstance(value, str) else value


def _web_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("write a whole address, such as https://isowatch.example.org/")
    return url


def _mailbox(address: str) -> str:
    if "@" not in address or not address.isprintable() or set(address) & set(",;"):
        raise ValueError('write one address, such as "physics@example.org"; several go in [...]')
    return address


Texts = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Mailbox = Annotated[Name, AfterValidator(_mailbox)]
CheckName = Annotated[Check | Literal["range"], BeforeValidator(lower_case)]


class Dashboard(Section):
    host: Host = "127.0.0.1"
    port: Port = 8080
    certificate: Path | None = None
    key: Path | None = None
    behind_tls_proxy: bool = False
    proxy_hosts: Annotated[tuple[IPvAnyNetwork, ...], BeforeValidator(_listed)] = ()
    public_url: Annotated[str, AfterValidator(_web_address)] | None = None
    idle_minutes: float = Field(default=30, ge=1, le=720)
    max_upload_mb: int = Field(default=4096, ge=1)

    @model_validator(mode="after")
    def _no_passwords_in_the_clear(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError("key needs its certificate")
        if not is_loopback(self.host) and not self.is_encrypted:
            raise ValueError(
                f"on {self.host} passwords and patient data would cross the network unencrypted;"
                " give certificate and key, or put an HTTPS proxy in front and set"
                " behind_tls_proxy = true"
            )
        return self

    @property
    def is_encrypted(self) -> bool:
        return self.behind_tls_proxy or self.certificate is not None

    @property
    def url(self) -> str:
        """Where this machine reaches it."""
        host, scheme = reachable_host(self.host), "https" if self.certificate else "http"
        return f"{scheme}://{f'[{host}]' if ':' in host else host}:{self.port}/"

    def link(self, path: str) -> str:
        """Where a reader elsewhere reaches a page."""
        return f"{(self.public_url or self.url).rstrip('/')}/{path}"


def _directory_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("ldap", "ldaps") or not parts.hostname or parts.port == 0:
        raise ValueError("write it as ldaps://dc.example.org or ldap://dc.example.org:389")
    return url


class Ldap(Section):
    url: Annotated[Name, AfterValidator(_directory_address)]
    ca_file: Path | None = None
    bind_dn: str | None = None
    bind_password: SecretStr | None = None
    base_dn: Name
    name_attributes: Annotated[
        tuple[Annotated[str, Field(pattern=r"^[A-Za-z][\w-]*$")], ...], BeforeValidator(_listed)
    ] = Field(default=("uid",), min_length=1)
    admin_groups: Texts = ()
    reviewer_groups: Texts = ()
    auditor_groups: Texts = ()
    viewer_groups: Texts = ()

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if bool(self.bind_dn) != bool(self.bind_password):
            raise ValueError("give bind_dn and bind_password together, or neither")
        if not any(self.groups_by_role.values()):
            raise ValueError("nobody could sign in; name a group in reviewer_groups or the like")
        return self

    @property
    def groups_by_role(self) -> dict[str, tuple[str, ...]]:
        """A member of several gets the first."""
        return {
            "admin": self.admin_groups,
            "reviewer": self.reviewer_groups,
            "auditor": self.auditor_groups,
            "viewer": self.viewer_groups,
        }


class Audit(Section):
    key_dir: Path | None = None
    syslog_host: Host | None = None
    syslog_port: Port | None = None
    syslog_transport: Annotated[Literal["tls", "tcp", "udp"], BeforeValidator(lower_case)] = "tls"

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.syslog_port and not self.syslog_host:
            raise ValueError("syslog_port needs syslog_host")
        return self


class Notify(Section):
    delay_minutes: float = Field(default=10, ge=0, le=1440)
    within_days: int = Field(default=7, ge=0, le=36500)
    checks: Annotated[tuple[CheckName, ...], BeforeValidator(_listed)] = ()
    mail_to: Annotated[tuple[Mailbox, ...], BeforeValidator(_listed)] = ()
    mail_from: Mailbox | None = None
    smtp_host: Host | None = None
    smtp_port: Port | None = None
    smtp_security: Annotated[Literal["starttls", "tls", "none"], BeforeValidator(lower_case)] = (
        "starttls"
    )
    smtp_user: str | None = None
    smtp_password: SecretStr | None = None
    webhook_url: SecretStr | None = None  # a chat service's holds its secret
    webhook_secret: SecretStr | None = None
    ca_file: Path | None = None

    @model_validator(mode="after")
    def _usable(self) -> Self:
        mail = self.mail_to, self.mail_from, self.smtp_host
        if any(mail) and not all(mail):
            raise ValueError("e-mail needs all of mail_to, mail_from and smtp_host")
        if bool(self.smtp_user) != bool(self.smtp_password):
            raise ValueError("give smtp_user and smtp_password together, or neither")
        if self.smtp_user and self.smtp_security == "none":
            raise ValueError('a password needs smtp_security = "starttls" or "tls"')
        if self.webhook_url:
            try:
                _web_address(self.webhook_url.get_secret_value())
            except ValueError:
                raise ValueError("webhook_url must start with https:// or http://") from None
        return self

    @property
    def channels(self) -> list[str]:
        return ["e-mail"] * bool(self.mail_to) + ["webhook"] * bool(self.webhook_url)
