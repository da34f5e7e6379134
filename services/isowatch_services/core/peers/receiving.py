"""The C-STOREs that a sender pushes to the listener, or that answer a C-GET."""

import logging
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from pydicom import Dataset
from pynetdicom import _config, evt
from pynetdicom.association import Association
from pynetdicom.dimse_messages import C_STORE_RQ, DIMSEMessage
from pynetdicom.events import Event
from pynetdicom.pdu import P_DATA_TF
from sqlalchemy.exc import SQLAlchemyError

from isowatch.formats.header import Header, Role
from isowatch_services.core.intake import end_transfer, mark_transfer, take_in
from isowatch_services.core.node import Node

STORED = 0x0000
OUT_OF_RESOURCES = 0xA700  # the one failure that senders retry
TOO_LARGE = 0xC001  # no retry can help
MAX_IN_MEMORY_BYTES = 2**26  # of a message that is not written to disk as it comes
_CHECK_ROOM_EVERY_BYTES = 2**24
_DATABASE_OUTAGE_S = 120
_IS_COMMAND = 0b01  # in a fragment's first byte

log = logging.getLogger(__name__)


@dataclass
class _Transfer:
    carried: dict[int, list[Header]] = field(default_factory=lambda: defaultdict(list))
    # Of the message that is coming in:
    size_bytes: int = 0
    refusal: int | None = None


@contextmanager
def receiving(node: Node) -> Iterator["Receiver"]:
    """pynetdicom's switches hold for the whole process, so they are put back afterwards."""
    before = (
        _config.UNRESTRICTED_STORAGE_SERVICE,
        _config.STORE_RECV_CHUNKED_DATASET,
        tempfile.tempdir,
    )
    # Any storage class in any syntax: a refused private plan can cost the slices behind it.
    _config.UNRESTRICTED_STORAGE_SERVICE = True
    tempfile.tempdir = str(node.store.incoming)  # pynetdicom's files, for the store to link to
    receiver = Receiver(node)
    receiver.write_to_disk_if_there_is_room()
    try:
        yield receiver
    finally:
        (
            _config.UNRESTRICTED_STORAGE_SERVICE,
            _config.STORE_RECV_CHUNKED_DATASET,
            tempfile.tempdir,
        ) = before


class Receiver:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._max_bytes = node.settings.listener.max_object_mb * 2**20
        self._transfers: WeakKeyDictionary[Association, _Transfer] = WeakKeyDictionary()
        self.handlers: list[Any] = [
            (evt.EVT_PDU_RECV, self._watch_size),
            (evt.EVT_C_STORE, self._store),
        ]

    def write_to_disk_if_there_is_room(self) -> None:
        """On a full disk pynetdicom's own write would end the association before we can answer."""
        _config.STORE_RECV_CHUNKED_DATASET = self._node.store.has_room()

    def start_work(self, association: Association) -> None:
        """The peer has sent all that it meant to."""
        carried = self._transfers.pop(association, _Transfer()).carried
        if not carried:
            return
        # The sender has its successes and will not come again, so outwait a database's restart.
        give_up_at_s = time.monotonic() + _DATABASE_OUTAGE_S
        while True:
            try:
                end_transfer(self._node, carried)
                break
            except SQLAlchemyError as error:  # pynetdicom would drop it unseen
                if time.monotonic() > give_up_at_s:
                    log.error("A transfer's end cannot be recorded: %s", type(error).__name__)
                    break
                time.sleep(0.5)
        if (count := sum(map(len, carried.values()))) > 1:  # some open one for each slice
            log.info("Stored %d objects from %r.", count, association.remote["ae_title"])

    def _transfer(self, association: Association) -> _Transfer:
        return self._transfers.get(association) or self._transfers.setdefault(
            association, _Transfer()
        )

    def _watch_size(self, event: Event) -> None:
        """Drop the rest of an object that is to be refused, so that those behind it get through."""
        if not isinstance(event.pdu, P_DATA_TF):
            return
        transfer, message = self._transfer(event.assoc), event.assoc.dimse.message
        is_object = isinstance(message, C_STORE_RQ)
        if message is None:
            transfer.size_bytes, transfer.refusal = 0, None
        elif _bytes_in_memory(message) > MAX_IN_MEMORY_BYTES:
            transfer.refusal = OUT_OF_RESOURCES
            if not is_object:
                event.assoc.dul.socket.close()  # type: ignore[union-attr]
        for item in event.pdu.presentation_data_value_items:
            fragment = item.presentation_data_value or b"\0"
            if fragment[0] & _IS_COMMAND:
                continue
            checks_before = transfer.size_bytes // _CHECK_ROOM_EVERY_BYTES
            transfer.size_bytes += len(fragment) - 1
            if transfer.size_bytes > self._max_bytes:
                transfer.refusal = TOO_LARGE
            elif (
                transfer.size_bytes // _CHECK_ROOM_EVERY_BYTES > checks_before
                and not self._node.store.has_room()
            ):
                transfer.refusal = OUT_OF_RESOURCES
            if transfer.refusal and is_object:
                item.presentation_data_value = fragment[:1]

    def _store(self, event: Event) -> int | Dataset:
        transfer = self._transfer(event.assoc)
        try:
            if transfer.refusal == TOO_LARGE:
                limit_mb = self._node.settings.listener.max_object_mb
                return _refuse(TOO_LARGE, f"Larger than listener.max_object_mb, {limit_mb} MB")
            if transfer.refusal or not event.dataset_path:
                return _refuse(OUT_OF_RESOURCES, "The disk is full")
            return self._take_in(event, transfer)
        finally:
            if transfer.refusal and event.dataset_path:
                os.truncate(event.dataset_path, 0)  # its room must count for the next object
            self.write_to_disk_if_there_is_room()
            if event.assoc.is_requestor and event.dataset_path:  # pynetdicom leaves a C-GET's
                event.dataset_path.unlink(missing_ok=True)

    def _take_in(self, event: Event, transfer: _Transfer) -> int:
        try:
            receipt = take_in(self._node, event.dataset_path, event.assoc.remote["ae_title"])
            if receipt.series_id not in transfer.carried and receipt.header.role is Role.CBCT:
                mark_transfer(self._node, [receipt.series_id], unfinished=True)
        except OSError as error:
            log.error("An object cannot be stored: %s", error)
            return OUT_OF_RESOURCES
        except SQLAlchemyError as error:
            log.error("An object cannot be indexed: %s", type(error).__name__)
            return OUT_OF_RESOURCES
        except Exception:
            log.exception("An object cannot be taken in.")  # pynetdicom's own log is off
            raise
        transfer.carried[receipt.series_id].append(receipt.header)
        return STORED


def _bytes_in_memory(message: DIMSEMessage) -> int:
    return message.encoded_command_set.tell() + (message.data_set.tell() if message.data_set else 0)


def _refuse(status: int, cause: str) -> Dataset:
    log.error("An object is refused. %s.", cause)
    answer = Dataset()
    answer.Status, answer.ErrorComment = status, cause
    return answer
