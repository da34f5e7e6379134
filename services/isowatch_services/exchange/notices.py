"""Telling people of flags, by e-mail and by webhook."""

import hmac
import json
import logging
import smtplib
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

import requests

from isowatch_services.core.node import Node
from isowatch_services.core.review import notifications
from isowatch_services.core.review.notifications import Notice
from isowatch_services.core.settings.access import Notify
from isowatch_services.core.work import jobs

_WAIT_S = 10
_RUN_S = 10  # deliveries wait for the same worker
_MOST_IN_A_MAIL = 100
_SMTP_PORTS = {"starttls": 587, "tls": 465, "none": 25}

log = logging.getLogger(__name__)


def notify(node: Node, lease: jobs.Lease) -> None:
    """A notice is marked after it has gone, so a crash can repeat one but not lose it."""
    channel = lease.task.partition(" ")[2]
    send, limit = (_mail, _MOST_IN_A_MAIL) if channel == "e-mail" else (_post, 1)
    deadline_s = time.monotonic() + _RUN_S
    while time.monotonic() < deadline_s:
        with node.database.write() as db:
            if channel not in notifications.due_channels(db):
                break
            notices = notifications.take_due(db, node.settings, channel, limit)
        if notices:
            send(node.settings.notify, notices)
            with node.database.write() as db:
                notifications.mark_sent(db, notices)
    with node.database.write() as db:
        jobs.finish(db, lease)


def _mail(settings: Notify, notices: Sequence[Notice]) -> None:
    message = EmailMessage()
    checks = ", ".join(sorted({check for notice in notices for check in notice.checks}))
    message["Subject"] = f"isowatch: {len(notices)} to review ({checks})"
    message["From"], message["To"] = settings.mail_from, ", ".join(settings.mail_to)
    message["Date"], message["Message-ID"] = formatdate(), make_msgid(domain="isowatch")
    message["Auto-Submitted"] = "auto-generated"
    message.set_content("\n".join(f"{notice.words}\n{notice.link}\n" for notice in notices))
    with mail_server(settings) as server:
        if refused := server.send_message(message):
            log.warning("The mail server refuses the addresses %s.", ", ".join(refused))


@contextmanager
def mail_server(settings: Notify) -> Iterator[smtplib.SMTP]:
    """Connected and signed in. Raises ConnectionError, for what fails in the block too."""
    security, host = settings.smtp_security, settings.smtp_host or ""
    address = host, settings.smtp_port or _SMTP_PORTS[security]
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        with (
            smtplib.SMTP_SSL(*address, timeout=_WAIT_S, context=context)
            if security == "tls"
            else smtplib.SMTP(*address, timeout=_WAIT_S)
        ) as server:
            if security == "starttls":
                server.starttls(context=context)
            if settings.smtp_user and settings.smtp_password:
                server.login(settings.smtp_user, settings.smtp_password.get_secret_value())
            yield server
    except OSError as error:
        raise ConnectionError(f"The mail server {host} takes no message: {error}") from None


def _post(settings: Notify, notices: Sequence[Notice]) -> None:
    (notice,), url = notices, settings.webhook_url
    assert url
    content = {"id": notice.id, "checks": notice.checks, "machine": notice.machine or None}
    content |= {"link": notice.link, "text": f"{notice.words}: {notice.link}"}
    body, headers = json.dumps(content).encode(), {"Content-Type": "application/json"}
    if settings.webhook_secret:
        digest = hmac.digest(settings.webhook_secret.get_secret_value().encode(), body, "sha256")
        headers["X-Isowatch-Signature"] = f"sha256={digest.hex()}"
    try:
        with requests.post(
            url.get_secret_value(),
            body,
            headers=headers,
            timeout=_WAIT_S,
            allow_redirects=False,
            stream=True,
            verify=str(settings.ca_file) if settings.ca_file else True,
        ) as answer:
            status = answer.status_code
    except OSError as error:  # its text would give away the address, which is a secret
        raise ConnectionError(f"The webhook cannot be reached: {type(error).__name__}.") from None
    if status >= 300:
        raise ConnectionError(f"The webhook answers with status {status}.")
