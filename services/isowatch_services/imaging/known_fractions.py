"""Knowing a fraction again. Its name, plan and parts can all change as late objects come."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.pipeline.fraction_checks import FractionChecks
from isowatch.pipeline.fraction_results import FRACTION
from isowatch.pipeline.fraction_summary import anchors_of
from isowatch.pipeline.run import Document
from isowatch_services.core.charting import charts
from isowatch_services.core.tables import Fraction, Output, Result
from isowatch_services.core.upkeep.removals import frozen_fractions


@dataclass(frozen=True, eq=False)
class Known:
    """A fraction's row, as it stood when the job began."""

    id: int
    name: str
    plan_uid: str
    anchors: frozenset[str]
    basis: str | None
    is_withdrawn: bool
    fingerprints: Mapping[str, str]  # of its current results, by part
    report_digest: str | None  # of its last SR
    is_frozen: bool  # retention has removed pixels that it was checked on


def known_fractions(db: Session, chart_id: int) -> list[Known]:
    rows = db.scalars(select(Fraction).filter_by(chart_id=chart_id).order_by(Fraction.id)).all()
    own = Result.fraction_id.in_([row.id for row in rows]), Result.analysis == charts.TASK
    fingerprints: dict[int | None, dict[str, str]] = {row.id: {} for row in rows}
    current = select(Result.fraction_id, Result.part, Result.body["fingerprint"].as_string())
    for row_id, part, fingerprint in db.execute(current.filter_by(superseded_at=None).where(*own)):
        fingerprints[row_id][part] = fingerprint
    reports = select(Result.fraction_id, Output.digest).join(Output).order_by(Result.id)
    reports = reports.where(*own, Result.part == FRACTION, Output.document == Document.SR)
    digests = dict(db.execute(reports).all())
    frozen = set(db.scalars(frozen_fractions([row.id for row in rows])))
    return [
        Known(
            row.id,
            row.name,
            row.plan_uid,
            frozenset(row.details.get("anchors", ())),
            None if row.withdrawn_at else row.details.get("basis"),
            row.withdrawn_at is not None,
            fingerprints[row.id],
            digests.get(row.id),
            row.id in frozen and not row.withdrawn_at,
        )
        for row in rows
    ]


def pair_up(
    fractions: Sequence[FractionChecks], known: Sequence[Known]
) -> dict[FractionChecks, Known]:
    """Each row goes to the fraction that shares most with it. One scan can serve two plans."""
    candidates = []
    for checks in fractions:
        anchors, fraction = set(anchors_of(checks)), checks.fraction
        for row in known:
            if shared := len(anchors & row.anchors):
                likeness = (
                    row.plan_uid == fraction.plan_uid,
                    not row.is_withdrawn,
                    shared,
                    row.name == fraction.name,
                )
                candidates.append((likeness, checks, row))
    pairs: dict[FractionChecks, Known] = {}
    taken = set()
    for _, checks, row in sorted(candidates, key=lambda candidate: candidate[0], reverse=True):
        if checks not in pairs and row not in taken:
            pairs[checks] = row
            taken.add(row)
    return pairs
