"""Forwarding the trail to an audit repository, as RFC 5424 syslog."""

import os
import socket
import ssl
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import select

from isowatch_services.core.node import Node
from isowatch_services.core.peers.network import tls_context
from isowatch_services.core.settings import Settings
from isowatch_services.core.tables import AuditEvent, now
from isowatch_services.core.trail import forwarding
from isowatch_services.core.work import jobs
from isowatch_services.exchange.audit_messages import audit_message

_BATCH = 500
_WAIT_S = 10
_FAREWELL_S = 2
_PORTS = {"tls": 6514, "tcp": 601, "udp": 514}


def forward(node: Node, lease: jobs.Lease) -> None:
    """In order and at least once: the bookmark moves only after a batch has gone."""
    entries: Sequence[AuditEvent] = ()
    if host := node.settings.audit.syslog_host:
        with node.database.read() as db:
            unsent = select(AuditEvent).where(AuditEvent.id > forwarding.last_forwarded(db))
            entries = db.scalars(unsent.order_by(AuditEvent.id).limit(_BATCH)).all()
    if host and entries:
        messages = [_message(entry, node.settings.listener.ae_title) for entry in entries]
        try:
            send(node.settings, host, messages)
        except OSError as error:
            raise ConnectionError(f"The audit repository {host} takes nothing: {error}") from None
    with node.database.write() as db:
        if entries:
            forwarding.mark_forwarded(db, entries[-1].id)
        jobs.finish(db, lease, now() if len(entries) == _BATCH else None)


def _message(entry: AuditEvent, ae_title: str) -> bytes:
    host, at = socket.gethostname(), entry.at.isoformat(timespec="milliseconds")
    header = f"<85>1 {at} {host} isowatch {os.getpid()} DICOM+RFC3881 - \ufeff"
    return header.encode() + audit_message(entry, ae_title, host)


def send(settings: Settings, host: str, messages: Sequence[bytes]) -> None:
    transport = settings.audit.syslog_transport
    address = host, settings.audit.syslog_port or _PORTS[transport]
    if transport == "udp":
        family, *_, target = socket.getaddrinfo(*address, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as datagrams:
            for message in messages:
                datagrams.sendto(message, target)
        return
    framed = b"".join(b"%d %b" % (len(message), message) for message in messages)
    # Syslog has no acknowledgement. Waiting for the close at least shows a refusal or a reset.
    with socket.create_connection(address, _WAIT_S) as plain:
        if transport == "tcp":
            plain.sendall(framed)
            plain.shutdown(socket.SHUT_WR)
            plain.settimeout(_FAREWELL_S)
            with suppress(TimeoutError):
                plain.recv(1)
            return
        context = tls_context(settings.tls, is_server=False)
        with context.wrap_socket(plain, server_hostname=host) as secure:
            secure.sendall(framed)
            # Under TLS 1.3 a refusal of our certificate comes only now.
            secure.settimeout(_FAREWELL_S / 4)
            with suppress(TimeoutError):
                secure.recv(1)
                raise ConnectionError("It closed the connection early.")
            with suppress(TimeoutError, ssl.SSLEOFError):
                secure.unwrap()
