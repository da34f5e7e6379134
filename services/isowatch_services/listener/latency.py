"""Handlers that spare each slice pynetdicom's pauses.

Its two threads poll each other and the socket once a millisecond. These make them wait for the very
thing that comes next. Without them all works, only slower.
"""

from contextlib import suppress
from queue import Queue
from select import POLLIN, poll
from ssl import SSLSocket
from typing import Any

from pynetdicom import evt
from pynetdicom.events import Event

_SENT_DATA, _RECEIVED_DATA = "DT-1", "DT-2"  # actions of the state machine in PS3.8
_WAIT_MS = 5


def _wait_for_item(queue: Queue[Any]) -> None:
    with queue.not_empty:
        queue.not_empty.wait_for(lambda: queue.queue, _WAIT_MS / 1000)


def _wait_for_answer_or_data(event: Event) -> None:
    dul = event.assoc.dul
    if event.action == _RECEIVED_DATA and event.assoc.dimse.message is None:  # a whole request
        _wait_for_item(dul.to_provider_queue)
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
        _wait_for_item(messages.msg_queue)
        return get_message(block)

    messages.get_msg = get_awaited_message


HANDLERS = [
    (evt.EVT_FSM_TRANSITION, _wait_for_answer_or_data),
    (evt.EVT_CONN_OPEN, _replace_polling),
]
