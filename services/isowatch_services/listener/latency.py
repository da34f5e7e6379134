"""Handlers that spare each slice pynetdicom's pauses. Without them all works, only slower.

Its two threads poll each other and the socket once a millisecond. These make them wait for the very
thing that comes next, and write the usual answer without its data set machinery.
"""

from contextlib import suppress
from queue import Queue
from select import POLLIN, poll
from ssl import SSLSocket
from struct import pack
from typing import Any

from pynetdicom import evt
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import P_DATA

from isowatch_services.core.peers.receiving import STORED

_SENT_DATA, _RECEIVED_DATA = "DT-1", "DT-2"  # actions of the state machine in PS3.8
_WAIT_MS = 5
_ANSWER_WAIT_MS = 50
_WHOLE_COMMAND = b"\x03"  # a fragment's first byte
_FRAGMENT_HEAD_BYTES = 6


def _wait_for_item(queue: Queue[Any], wait_ms: int) -> None:
    with queue.not_empty:
        queue.not_empty.wait_for(lambda: queue.queue, wait_ms / 1000)


def _wait_for_answer_or_data(event: Event) -> None:
    dul = event.assoc.dul
    if event.action == _RECEIVED_DATA and event.assoc.dimse.message is None:  # a whole request
        _wait_for_item(dul.to_provider_queue, _ANSWER_WAIT_MS)
    elif event.action in (_SENT_DATA, _RECEIVED_DATA) and dul.to_provider_queue.empty():
        connection = dul.socket and dul.socket.socket
        if isinstance(connection, SSLSocket) and connection.pending():
            return
        with suppress(TypeError, ValueError):  # closed meanwhile
            incoming = poll()
            incoming.register(connection, POLLIN)  # type: ignore[arg-type]
            incoming.poll(_WAIT_MS)


def _replace_polling(event: Event) -> None:
    messages: Any = event.assoc.dimse
    get_message = messages.get_msg

    def get_awaited_message(block: bool = False) -> Any:
        _wait_for_item(messages.msg_queue, _WAIT_MS)
        return get_message(block)

    messages.get_msg = get_awaited_message


def stored_answer(answer: C_STORE) -> bytes:
    """The command set of PS3.7 table 9.3-2. Building it as a data set is a tenth of a C-STORE."""
    elements = b"".join(
        pack("<HHI", 0, element, len(value)) + value
        for element, value in (
            (0x0002, _padded(answer.AffectedSOPClassUID)),
            (0x0100, pack("<H", 0x8001)),  # C-STORE-RSP
            (0x0120, pack("<H", answer.MessageIDBeingRespondedTo)),
            (0x0800, pack("<H", 0x0101)),  # no data set
            (0x0900, pack("<H", answer.Status)),
            (0x1000, _padded(answer.AffectedSOPInstanceUID)),
        )
    )
    return pack("<HHII", 0, 0, 4, len(elements)) + elements


def _padded(uid: str | None) -> bytes:
    text = (uid or "").encode("latin-1")
    return text + b"\0" * (len(text) % 2)


def _answer_directly(event: Event) -> None:
    messages: Any = event.assoc.dimse
    send_message = messages.send_msg

    def send(message: object, context_id: int) -> None:
        if isinstance(message, C_STORE) and message.Status == STORED:
            command = stored_answer(message)
            if not 0 < messages.maximum_pdu_size < _FRAGMENT_HEAD_BYTES + len(command):
                data = P_DATA()
                data.presentation_data_value_list.append((context_id, _WHOLE_COMMAND + command))
                event.assoc.dul.send_pdu(data)
                return
        send_message(message, context_id)

    messages.send_msg = send


HANDLERS = [
    (evt.EVT_FSM_TRANSITION, _wait_for_answer_or_data),
    (evt.EVT_CONN_OPEN, _replace_polling),
    (evt.EVT_CONN_OPEN, _answer_directly),
]
