"""What DICOM associations have in common, in and out."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import ceil
from struct import pack
from typing import Any

from pydicom import uid
from pynetdicom import AE, _config, evt
from pynetdicom.events import Event

from isowatch import __version__
from isowatch.errors import InputError
from isowatch_services.core.settings.peers import Tls

IMPLEMENTATION_UID = uid.UID("2.25.253657106386417398015377895401185905698")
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
    entity.implementation_class_uid = IMPLEMENTATION_UID
    entity.implementation_version_name = f"ISOWATCH_{__version__}"[:16]
    return entity


def _read(connection: socket.socket, count: int) -> memoryview:
    """pynetdicom reads 4 KiB at a time, and as much as a peer announces."""
    if count > TOLERATED_PDU_BYTES:
        raise ConnectionAbortedError("The PDU is too long.")
    # One call, and one wait for the GIL, where the kernel can gather the parts.
    flags = 0 if isinstance(connection, ssl.SSLSocket) else socket.MSG_WAITALL
    received, filled = memoryview(bytearray(count)), 0
    while filled < count and (part := connection.recv_into(received[filled:], 0, flags)):
        filled += part
    return received[:filled]


def _tune_connection(event: Event) -> None:
    transport: Any = event.assoc.dul.socket
    # With Nagle's algorithm each object waits 40 ms for a delayed acknowledgement.
    transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A peer that stalls within a PDU would otherwise hold its thread for ever.
    timeout_s = event.assoc.network_timeout
    if isinstance(transport.socket, ssl.SSLSocket):
        transport.socket.settimeout(timeout_s)
    elif timeout_s:  # the kernel's own, since Python's costs each read a poll
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            transport.socket.setsockopt(socket.SOL_SOCKET, option, pack("ll", ceil(timeout_s), 0))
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
