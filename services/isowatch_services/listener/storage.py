"""C-ECHO and C-STORE."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ipaddress import IPv6Address, ip_address
from weakref import WeakKeyDictionary

from pynetdicom import _config, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from sqlalchemy.exc import SQLAlchemyError

from isowatch.errors import InputError
from isowatch.formats.header import Header, Role
from isowatch.formats.inventory import looks_whole
from isowatch_services.core import jobs
from isowatch_services.core.intake import mark_transfer, take_in
from isowatch_services.core.network import NO_DELAY, application_entity
from isowatch_services.core.node import Node
from isowatch_services.core.settings import Caller
from isowatch_services.listener import latency

STORED = 0x0000
OUT_OF_RESOURCES = 0xA700  # the one failure that senders retry
_UNKNOWN_CALLER = (0x01, 0x01, 0x03)  # permanent, by the service user, calling AE title

log = logging.getLogger(__name__)


@contextmanager
def listening(node: Node) -> Iterator[None]:
    # Any storage class in any syntax: a refused private plan can cost the slices behind it.
    _config.UNRESTRICTED_STORAGE_SERVICE = True
    tempfile.tempdir = str(node.store.incoming)  # pynetdicom's files, for the store to link to

    settings = node.settings.listener
    entity = application_entity(settings.ae_title)
    entity.maximum_associations = settings.max_associations
    entity.require_calling_aet = [caller.ae_title for caller in settings.callers]
    entity.network_timeout = 300
    entity.add_supported_context(Verification)
    receiver = Receiver(node)
    handlers = [
        NO_DELAY,
        *latency.HANDLERS,
        (evt.EVT_REQUESTED, receiver.admit),
        (evt.EVT_C_STORE, receiver.store),
        (evt.EVT_RELEASED, receiver.start_work),
    ]
    try:
        entity.start_server((settings.host, settings.port), block=False, evt_handlers=handlers)  # type: ignore[arg-type]
    except OSError as error:
        raise InputError(
            f"The listener cannot use {settings.host}:{settings.port}: {error}"
        ) from error
    log.info("Listening as %s on %s:%d.", settings.ae_title, settings.host, settings.port)
    try:
        yield
    finally:
        entity.shutdown()


class Receiver:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._carried: WeakKeyDictionary[Association, dict[int, list[Header]]] = WeakKeyDictionary()

    def admit(self, event: Event) -> None:
        requestor = event.assoc.requestor
        title = requestor.primitive.calling_ae_title  # type: ignore[union-attr]
        callers = self._node.settings.listener.callers
        # The settings allow an empty list on loopback alone.
        if callers and not is_listed(callers, title, requestor.address):
            log.warning("Refused %r at %s: it is not a listed caller.", title, requestor.address)
            event.assoc.acse.send_reject(*_UNKNOWN_CALLER)
            event.assoc.kill()
        self._receive_to_disk_if_there_is_room()

    def _receive_to_disk_if_there_is_room(self) -> None:
        """On a full disk pynetdicom's own write would end the association before we can answer."""
        _config.STORE_RECV_CHUNKED_DATASET = self._node.store.has_room()

    def store(self, event: Event) -> int:
        self._receive_to_disk_if_there_is_room()
        if not event.dataset_path:
            log.error("An object is refused: the disk is full.")
            return OUT_OF_RESOURCES
        carried = self._carried.setdefault(event.assoc, defaultdict(list))
        try:
            receipt = take_in(self._node, event.dataset_path, event.assoc.requestor.ae_title)
            if receipt.series_id not in carried and receipt.header.role is Role.CBCT:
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
        carried[receipt.series_id].append(receipt.header)
        return STORED

    def start_work(self, event: Event) -> None:
        carried = self._carried.pop(event.assoc, {})
        mark_transfer(self._node, carried, unfinished=False)
        whole = [series_id for series_id, headers in carried.items() if looks_whole(headers)]
        for series_id in whole:
            jobs.start_now(self._node, series_id)
        if whole:
            jobs.publish_due(self._node)
            count = sum(map(len, carried.values()))
            log.info("Stored %d objects from %r.", count, event.assoc.requestor.ae_title)


def is_listed(callers: Sequence[Caller], title: str, address: str) -> bool:
    host = ip_address(address)
    if isinstance(host, IPv6Address):
        host = host.ipv4_mapped or host
    return any(c.ae_title == title.strip() and (not c.host or host in c.host) for c in callers)
