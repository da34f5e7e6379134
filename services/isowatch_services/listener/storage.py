"""The DICOM ports: who may call, and what they are offered."""

import logging
import ssl
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from socketserver import BaseServer
from typing import Any

from pynetdicom import AE, evt
from pynetdicom.events import Event
from pynetdicom.sop_class import (  # type: ignore[attr-defined]
    StorageCommitmentPushModel,
    Verification,
)
from pynetdicom.transport import ThreadedAssociationServer

from isowatch.errors import InputError
from isowatch_services.core.node import Node
from isowatch_services.core.peers.callers import find_caller
from isowatch_services.core.peers.network import (
    PLAIN_SYNTAXES,
    TUNED,
    application_entity,
    tls_context,
)
from isowatch_services.core.peers.receiving import Receiver, receiving
from isowatch_services.listener import latency
from isowatch_services.listener.commitment import Committer

SERVICES = {Verification: None, StorageCommitmentPushModel: PLAIN_SYNTAXES}  # beside storage
REQUEST_TIMEOUT_S = 10  # for the TLS handshake, and again for the association request
IDLE_TIMEOUT_S = 300
_UNKNOWN_CALLER = (0x01, 0x01, 0x03)  # permanent, by the service user, calling AE title

log = logging.getLogger(__name__)


class PortTakenError(InputError):
    """Another program has the port, or this machine lacks the address."""


class _Server(ThreadedAssociationServer):
    request_queue_size = 128  # a burst of callers gets an answer, not a silent wait
    tls: ssl.SSLContext | None = None

    def finish_request(self, request: Any, client_address: Any) -> None:
        """pynetdicom shakes hands in the accepting thread, where one slow caller stops all."""
        if self.tls:
            request.settimeout(REQUEST_TIMEOUT_S)
            try:
                request = self.tls.wrap_socket(request, server_side=True)
            except OSError as error:
                log.warning("TLS with %s failed: %s", client_address[0], error)
                return
        super().finish_request(request, client_address)


@contextmanager
def listening(node: Node) -> Iterator[None]:
    settings = node.settings.listener
    entity = application_entity(settings.ae_title)
    entity.maximum_associations = settings.max_associations
    entity.require_calling_aet = [caller.ae_title for caller in settings.callers]
    entity.acse_timeout, entity.network_timeout = REQUEST_TIMEOUT_S, IDLE_TIMEOUT_S
    for service, syntaxes in SERVICES.items():
        entity.add_supported_context(service, syntaxes)
    ports: dict[int, ssl.SSLContext | None] = {} if settings.tls_only else {settings.port: None}
    if settings.tls_port:
        ports[settings.tls_port] = tls_context(node.settings.tls, is_server=True)
    with receiving(node) as receiver, ExitStack() as servers:
        handlers = [
            TUNED,
            *latency.HANDLERS,
            *receiver.handlers,
            *Committer(node).handlers,
            (evt.EVT_REQUESTED, _admit, [node, receiver]),
            (evt.EVT_REJECTED, _log_overload),
            (evt.EVT_RELEASED, lambda event: receiver.start_work(event.assoc)),
        ]
        servers.callback(entity.shutdown)
        for port, tls in ports.items():
            servers.enter_context(_serving(entity, (settings.host, port), tls, handlers))
        yield


@contextmanager
def _serving(
    entity: AE, address: tuple[str, int], tls: ssl.SSLContext | None, handlers: list[Any]
) -> Iterator[None]:
    where = "{}:{}".format(*address)
    try:
        server = entity.make_server(address, evt_handlers=handlers, server_class=_Server)
    except OSError as error:
        raise PortTakenError(f"The listener cannot use {where}: {error}") from error
    assert isinstance(server, _Server)
    server.tls = tls
    threading.Thread(target=server.serve_forever, args=[0.2], daemon=True).start()
    log.info("Listening as %s on %s%s.", entity.ae_title, where, " with TLS" if tls else "")
    try:
        yield
    finally:
        BaseServer.shutdown(server)  # pynetdicom's own is for the servers that it started
        server.server_close()


def _admit(event: Event, node: Node, receiver: Receiver) -> None:
    receiver.write_to_disk_if_there_is_room()
    requestor, callers = event.assoc.requestor, node.settings.listener.callers
    if not callers:  # the settings allow that on loopback alone
        return
    title = requestor.primitive.calling_ae_title  # type: ignore[union-attr]
    caller = find_caller(callers, title, requestor.address)
    is_encrypted = isinstance(event.assoc.dul.socket.socket, ssl.SSLSocket)  # type: ignore[union-attr]
    if caller is None or (caller.tls and not is_encrypted):
        cause = "it must use TLS" if caller else "it is not a listed caller"
        log.warning("Refused %r at %s: %s.", title, requestor.address, cause)
        event.assoc.acse.send_reject(*_UNKNOWN_CALLER)
        event.assoc.kill()


def _log_overload(event: Event) -> None:
    """Unknown callers never get as far as pynetdicom's own rejection."""
    log.warning("Refused %r: listener.max_associations is reached.", event.assoc.requestor.ae_title)
