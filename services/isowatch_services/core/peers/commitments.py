"""Storage commitment: the node's word that it holds objects, after which a machine deletes them."""

from pydicom import Dataset
from sqlalchemy import delete

from isowatch_services.core.node import Node
from isowatch_services.core.peers.holdings import held
from isowatch_services.core.store import is_intact
from isowatch_services.core.tables import StoredObject
from isowatch_services.core.tables.exchange import Commitment
from isowatch_services.core.upkeep.removals import is_going

ALL_COMMITTED, SOME_FAILED = 1, 2  # event types
DAMAGED, MISSING, CLASS_CONFLICT = 0x0110, 0x0112, 0x0119  # failure reasons
MAX_OBJECTS = 100_000  # in one request


def report_on(node: Node, commitment: Commitment) -> tuple[int, Dataset]:
    """The event type and information. Each file is read back, and compared with its digest."""
    stored = held(node, (sop_uid for _, sop_uid in commitment.objects))
    with node.database.read() as db:
        going = {id_ for id_ in {s.series_id for s in stored.values()} if is_going(db, id_)}
    stored = {sop_uid: one for sop_uid, one in stored.items() if one.series_id not in going}
    committed: list[Dataset] = []
    failed: list[Dataset] = []
    for sop_class_uid, sop_uid in commitment.objects:
        item = Dataset()
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = sop_class_uid, sop_uid
        if reason := _why_not(node, stored.get(sop_uid), sop_class_uid):
            item.FailureReason = reason
        (failed if reason else committed).append(item)
    report = Dataset()
    report.TransactionUID = commitment.transaction_uid
    if committed:
        report.ReferencedSOPSequence = committed
    if failed:
        report.FailedSOPSequence = failed
    return SOME_FAILED if failed else ALL_COMMITTED, report


def forget(node: Node, commitment_id: int) -> None:
    with node.database.write() as db:
        db.execute(delete(Commitment).filter_by(id=commitment_id))


def _why_not(node: Node, stored: StoredObject | None, sop_class_uid: str) -> int | None:
    if stored is None:
        return MISSING
    if stored.header.sop_class_uid != sop_class_uid:
        return CLASS_CONFLICT
    path = node.store.path(stored.digest)
    if is_intact(path):
        return None
    return DAMAGED if path.exists() else MISSING
