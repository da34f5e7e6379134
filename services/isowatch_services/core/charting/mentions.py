"""Finding an object that was sent under another patient's ID, by the UIDs that it refers to."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.chart.people import Token
from isowatch.keys import key_of
from isowatch_services.core.charting.charts import request_chart
from isowatch_services.core.tables import Mention


def held_by_others(db: Session, chart_id: int, lacking: Collection[Token]) -> set[Token]:
    by_key = {key_of(*token): token for token in lacking}
    held = select(Mention.key).filter_by(is_held=True).where(Mention.chart_id != chart_id)
    return {by_key[key] for key in db.scalars(held.where(Mention.key.in_(by_key)))}


def record(db: Session, chart_id: int, held: Collection[Token], lacking: Collection[Token]) -> None:
    """Whoever lacks what this chart gained or lost is checked again. Hold the "mentions" lock."""
    wanted = {(key_of(*token), True) for token in held} | {(key_of(*t), False) for t in lacking}
    rows = {(m.key, m.is_held): m for m in db.scalars(select(Mention).filter_by(chart_id=chart_id))}
    for gone in rows.keys() - wanted:
        db.delete(rows[gone])
    db.add_all(
        Mention(chart_id=chart_id, key=k, is_held=is_held) for k, is_held in wanted - rows.keys()
    )
    changed = [key for key, is_held in wanted ^ rows.keys() if is_held]
    others = select(Mention.chart_id).filter_by(is_held=False).where(Mention.key.in_(changed))
    for other_id in sorted(set(db.scalars(others)) - {chart_id}):
        request_chart(db, other_id)
