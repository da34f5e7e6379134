"""Opening an association, and saying why where that fails."""

import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from isowatch_services.core.peers.network import TUNED, application_entity, tls_context
from isowatch_services.core.settings import Peer, Settings

CONNECT_TIMEOUT_S = 5
ANSWER_TIMEOUT_S = 30
_TRANSIENT = 0x02  # of a rejection


def open_association(
    settings: Settings,
    peer: Peer,
    contexts: Sequence[PresentationContext],
    *,
    roles: Sequence[Any] = (),
    handlers: Sequence[Any] = (),
    timeout_s: float = ANSWER_TIMEOUT_S,
    own_title: str | None = None,
) -> Association:
    """Raises ConnectionError. One that accepts no context comes back, and is not established."""
    own_title = own_title or settings.listener.ae_title
    entity = application_entity(own_title)
    entity.connection_timeout = entity.acse_timeout = CONNECT_TIMEOUT_S
    entity.dimse_timeout = entity.network_timeout = timeout_s
    tls = tls_context(settings.tls, is_server=False) if peer.tls else None
    try:
        association = entity.associate(
            peer.host,
            peer.port,
            list(contexts),
            peer.ae_title,
            ext_neg=list(roles),
            tls_args=(tls, peer.host) if tls else None,
            evt_handlers=[TUNED, (evt.EVT_CONN_OPEN, _keep_answers_for_the_asker), *handlers],
        )
    except (OSError, UnicodeError) as error:
        raise ConnectionError(f"{peer.label} cannot be found: {error}.") from error
    if association.is_rejected:
        is_busy = getattr(association.acceptor.primitive, "result", None) == _TRANSIENT
        raise ConnectionRefusedError(
            f"{peer.label} is too busy for another association."
            if is_busy
            else f"{peer.label} rejects the caller {own_title}. Check both AE titles."
        )
    if not (association.is_established or association.rejected_contexts):
        fault = _tls_fault(peer, tls) if tls else None
        raise ConnectionError(f"{peer.label} {fault or 'does not answer.'}")
    return association


@contextmanager
def released(association: Association) -> Iterator[Association]:
    try:
        yield association
    finally:
        association.release()


def accepts(association: Association, sop_class: str) -> bool:
    return any(context.abstract_syntax == sop_class for context in association.accepted_contexts)


def echo(settings: Settings, peer: Peer) -> None:
    """Raises ConnectionError."""
    with released(open_association(settings, peer, [build_context(Verification)])) as association:
        # One that only refuses C-ECHO has shown that it is there, and knows us.
        if association.is_established and association.send_c_echo().get("Status") != 0:
            raise ConnectionError(f"{peer.label} does not answer a C-ECHO.")


def _keep_answers_for_the_asker(event: Event) -> None:
    """On a busy machine pynetdicom's idle thread can take an answer, and drop it unseen."""
    messages: Any = event.assoc.dimse
    get_message = messages.get_msg
    messages.get_msg = lambda block=False: get_message(True) if block else (None, None)


def _tls_fault(peer: Peer, tls: ssl.SSLContext) -> str | None:
    """pynetdicom keeps the cause to itself, so shake hands once more."""
    try:
        with (
            socket.create_connection((peer.host, peer.port), CONNECT_TIMEOUT_S) as plain,
            tls.wrap_socket(plain, server_hostname=peer.host) as connection,
        ):
            connection.settimeout(1)
            # Under TLS 1.3 the verdict on our own certificate comes after the handshake.
            if not connection.recv(1):
                raise ssl.SSLEOFError
    except ssl.SSLCertVerificationError as error:
        return f"has a certificate that is not trusted: {error.verify_message}"
    except (ssl.SSLError, ConnectionResetError):
        return "ends the TLS handshake. It must speak TLS 1.2 or later, and trust tls.certificate."
    except OSError:
        pass
    return None
