"""What DICOM associations have in common, in and out."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from pydicom import uid
from pynetdicom import AE, _config, evt
from pynetdicom.events import Event

from isowatch.errors import InputError
from isowatch_services.core.settings.peers import Tls

MAX_PDU_BYTES = 2**20  # what we ask of peers
TOLERATED_PDU_BYTES = 2**26  # some ignore that
PLAIN_SYNTAXES: list[str] = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
OLDEST_TLS = ssl.TLSVersion.TLSv1_2
TLS_1_2_CIPHERS = "ECDHE+AESGCM:ECDHE+CHACHA20"  # forward secrecy and authenticated encryption


def application_entity(ae_title: str) -> AE:
    # It formats each message, logged or not.
    _config.LOG_HANDLER_LEVEL = "none"
    _config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
    entity = AE(ae_title)
    entity.maximum_pdu_size = MAX_PDU_BYTES
    return entity


def _read(connection: socket.socket, count: int) -> bytearray:
    """pynetdicom reads 4 KiB at a time, and as much as a peer announces."""
    if count > TOLERATED_PDU_BYTES:
        raise ConnectionAbortedError("The PDU is too long.")
    received = bytearray()
    while len(received) < count and (part := connection.recv(min(count - len(received), 2**17))):
        received += part
    return received


def _tune_connection(event: Event) -> None:
    transport: Any = event.assoc.dul.socket
    # With Nagle's algorithm each object waits 40 ms for a delayed acknowledgement.
    transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A peer that stalls within a PDU would otherwise hold its thread for ever.
    transport.socket.settimeout(event.assoc.network_timeout)
    transport.recv = partial(_read, transport.socket)


TUNED = (evt.EVT_CONN_OPEN, _tune_connection)


def tls_context(tls: Tls, *, is_server: bool) -> ssl.SSLContext:
    """Both ways the other side must show a certificate that `tls.ca` signed."""
    purpose = ssl.Purpose.CLIENT_AUTH if is_server else ssl.Purpose.SERVER_AUTH
    with _naming(f"tls.ca, {tls.ca},"):
        context = ssl.create_default_context(purpose, cafile=tls.ca)
    context.verify_mode = ssl.CERT_REQUIRED
    context.minimum_version = OLDEST_TLS
    context.set_ciphers(TLS_1_2_CIPHERS)
    if tls.certificate:
        with _naming(f"tls.certificate and tls.key, {tls.certificate} and {tls.key},"):
            context.load_cert_chain(tls.certificate, tls.key, password="")  # never prompt for one
    return context


@contextmanager
def _naming(files: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError as error:
        raise InputError(
            f"{files} cannot be used: give PEM files, and the certificate's own key without a"
            f" passphrase. ({error.reason or error})"
        ) from error
    except OSError as error:
        raise InputError(f"{files} cannot be read: {error.strerror}.") from error
