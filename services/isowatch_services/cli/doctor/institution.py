"""The doctor's tests of the directory, mail server, webhook and audit repository.

None of them is sent a message.
"""

from collections.abc import Callable, Iterator
from urllib.parse import urljoin

import requests

from isowatch.errors import InputError
from isowatch_services.cli.doctor.findings import Finding, failed, ok, warning
from isowatch_services.core.access import directory
from isowatch_services.core.settings import Settings
from isowatch_services.exchange import notices, syslog

_WAIT_S = 10


def servers(settings: Settings) -> Iterator[Finding]:
    probes: list[tuple[str, object, Callable[[str, Settings], Finding]]] = [
        ("directory", settings.ldap, _directory),
        ("mail server", settings.notify.smtp_host, _mail_server),
        ("webhook", settings.notify.webhook_url, _webhook),
        ("audit repository", settings.audit.syslog_host, _audit_repository),
    ]
    for subject, is_configured, probe in probes:
        if is_configured:
            try:
                yield probe(subject, settings)
            except (InputError, OSError, UnicodeError) as error:
                yield failed(subject, str(error))


def _directory(subject: str, settings: Settings) -> Finding:
    assert settings.ldap
    directory.probe(settings.ldap)
    return ok(subject, f"{settings.ldap.url} answers, and has base_dn and each group.")


def _mail_server(subject: str, settings: Settings) -> Finding:
    notify = settings.notify
    with notices.mail_server(notify) as server:
        server.ehlo_or_helo_if_needed()
        status, answer = server.mail(notify.mail_from or "")
        if status != 250:
            cause = answer.decode(errors="replace")
            return failed(subject, f"{notify.smtp_host} refuses mail_from: {cause}")
        refused = [address for address in notify.mail_to if server.rcpt(address)[0] >= 300]
    if refused:
        level = failed if len(refused) == len(notify.mail_to) else warning
        return level(subject, f"{notify.smtp_host} refuses mail to {', '.join(refused)}.")
    return ok(subject, f"{notify.smtp_host} takes mail for each address.")


def _webhook(subject: str, settings: Settings) -> Finding:
    """Only its server is asked: any request to the hook itself might set it off."""
    url, ca_file = settings.notify.webhook_url, settings.notify.ca_file
    assert url
    try:
        requests.head(
            urljoin(url.get_secret_value(), "/"),
            timeout=_WAIT_S,
            verify=str(ca_file) if ca_file else True,
        )
    except OSError as error:  # its text would give away the address, which is a secret
        return failed(subject, f"Its server cannot be reached: {type(error).__name__}.")
    return ok(subject, "Its server answers. Only a flag will show whether it knows the hook.")


def _audit_repository(subject: str, settings: Settings) -> Finding:
    host, transport = settings.audit.syslog_host or "", settings.audit.syslog_transport
    try:
        syslog.send(settings, host, [])
    except OSError as error:
        return failed(subject, f"{host} takes no connection: {error}")
    if transport == "udp":
        return warning(subject, f"Over UDP, nothing shows whether {host} gets the entries.")
    return ok(subject, f"{host} takes a connection by {transport.upper()}.")
