"""Making a node's contents old."""

from datetime import timedelta

from sqlalchemy import update

from isowatch_services.core.tables import Job, JobState, Series, StoredObject, now

RETENTION = {"pixel_days": 30}


def set_all(node, table, **values):
    with node.database.write() as db:
        db.execute(update(table).values(values))


def grow_old(node):
    for table in (Series, StoredObject):
        set_all(node, table, received_at=now() - timedelta(500))
    set_all(node, Job, state=JobState.DONE)
