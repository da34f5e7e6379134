"""Which objects the node holds, by SOP Instance UID."""

from collections.abc import Iterable

from sqlalchemy import select

from isowatch.formats.header import Role
from isowatch.keys import key_of
from isowatch_services.core.node import Node
from isowatch_services.core.tables import Series, StoredObject
from isowatch_services.core.tables.upkeep import Removal

_BATCH = 1000


def held(node: Node, sop_uids: Iterable[str]) -> dict[str, StoredObject]:
    """The newest version of each. One that was moved to another patient still counts.

    So does one that retention removed, or every pull would fetch it again; but not a planning CT,
    which is pulled only for a plan that is in use.
    """
    _key_older_objects(node)
    keys = [key_of(sop_uid) for sop_uid in sop_uids]
    is_removed_ct = (Series.role == Role.PLANNING_CT) & Removal.id.is_not(None)
    oldest_first = (
        select(StoredObject, is_removed_ct)
        .join(Series, Series.id == StoredObject.series_id)
        .outerjoin(Removal, Removal.series_id == Series.id)
        .order_by(StoredObject.received_at, StoredObject.id)
    )
    with node.database.read() as db:
        return {
            stored.header.sop_uid: stored
            for start in range(0, len(keys), _BATCH)
            for stored, may_be_gone in db.execute(
                oldest_first.where(StoredObject.sop_key.in_(keys[start : start + _BATCH]))
            )
            if not may_be_gone or node.store.path(stored.digest).exists()
        }


def _key_older_objects(node: Node) -> None:
    """Version 0.1.0 stored no key. In batches, so that the listener can write in between."""
    unkeyed = select(StoredObject).where(StoredObject.sop_key.is_(None))
    while True:
        with node.database.read() as db:
            if db.scalar(unkeyed.limit(1)) is None:
                return
        with node.database.write() as db:
            for stored in db.scalars(unkeyed.limit(_BATCH)).all():
                stored.sop_key = key_of(stored.header.sop_uid)
