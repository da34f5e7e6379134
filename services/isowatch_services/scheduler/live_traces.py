"""Dropping the points of provisional traces, which the final results have long replaced."""

from datetime import timedelta

from sqlalchemy import delete, select

from isowatch_services.core.node import Node
from isowatch_services.core.tables import now
from isowatch_services.core.tables.tracking import LivePoint, LiveTrace

EVERY_S = 600
KEPT_FOR = timedelta(days=1)


def tick(node: Node) -> None:
    with node.database.write() as db:
        stale = select(LiveTrace.id).where(LiveTrace.updated_at < now() - KEPT_FOR)
        trace_ids = db.scalars(stale.limit(50)).all()
        db.execute(delete(LivePoint).where(LivePoint.trace_id.in_(trace_ids)))
        db.execute(delete(LiveTrace).where(LiveTrace.id.in_(trace_ids)))
