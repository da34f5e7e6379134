"""What DICOM associations have in common, in and out."""

import socket

from pynetdicom import AE, _config, evt
from pynetdicom.events import Event

MAX_PDU_BYTES = 2**20


def application_entity(ae_title: str) -> AE:
    _config.LOG_HANDLER_LEVEL = "none"  # it formats each message, logged or not
    entity = AE(ae_title)
    entity.maximum_pdu_size = MAX_PDU_BYTES
    return entity


def _send_at_once(event: Event) -> None:
    """With Nagle's algorithm each object waits 40 ms for a delayed acknowledgement."""
    connection = event.assoc.dul.socket
    if connection and connection.socket:
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


NO_DELAY = (evt.EVT_CONN_OPEN, _send_at_once)
