"""Recording results. A run supersedes the whole run before it, and changes none of it."""

from collections.abc import Sequence
from datetime import date
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.chart.clinic import Clinic
from isowatch.geometry.anatomy import NO_PATIENT_REASON
from isowatch.keys import key_of
from isowatch.pipeline.run import Document, Status
from isowatch_services.core.charting import charts
from isowatch_services.core.review.reviews import NOT_A_PATIENT, standing_review
from isowatch_services.core.tables import Fraction, Output, Result, Series, now


def current_results(db: Session, series_id: int, analysis: str) -> Sequence[Result]:
    query = select(Result).filter_by(series_id=series_id, analysis=analysis, superseded_at=None)
    return db.scalars(query.order_by(Result.id)).all()


def as_reviewed(result: Result) -> dict[str, Any]:
    """A region result's body, with a reviewer's correction in place of the model's label."""
    review = standing_review(result)
    if not (review and review.corrected_region):
        return result.body
    label = {"status": Status.OK, "reason": None, "region": review.corrected_region}
    if review.corrected_region == NOT_A_PATIENT:
        label = {"status": Status.UNCERTAIN, "reason": NO_PATIENT_REASON, "region": None}
    fingerprint = key_of(result.body.get("fingerprint"), review.corrected_region)
    return result.body | label | {"also_shows": [], "fingerprint": fingerprint}


def latest_reports(db: Session, series_id: int, analysis: str) -> dict[str, str]:
    """The digests of the last run's SRs, by part."""
    rows = db.execute(
        select(Result.part, Output.digest, Result.superseded_at)
        .filter_by(series_id=series_id, analysis=analysis)
        .outerjoin(Output, (Output.result_id == Result.id) & (Output.document == Document.SR))
        .order_by(Result.id)
    ).all()
    # A run's results are superseded at one moment; those of a withdrawn series all are.
    return {part: digest for part, digest, at in rows if digest and at == rows[-1].superseded_at}


def record_run(
    db: Session, series: Series, analysis: str, results: Sequence[Result], clinic: Clinic
) -> None:
    earlier = {result.part: result for result in current_results(db, series.id, analysis)}
    moment = now()
    for result in earlier.values():
        result.superseded_at = moment
    header = series.header
    day = (header.acquired_at or series.received_at.astimezone(clinic.time_zone)).date()
    for result in results:
        result.series_id, result.analysis = series.id, analysis
        result.superseded_at = moment if series.withdrawn_at else None
        make_searchable(result, series.patient_key, clinic.machine_name(header.machine), day)
        if predecessor := earlier.get(result.part) or next(iter(earlier.values()), None):
            result.predecessor_id = predecessor.id
    db.add_all(results)
    db.flush()


def record_checks(db: Session, fraction: Fraction, results: Sequence[Result]) -> None:
    """Each supersedes the fraction's result of the same part. The others stand."""
    own = select(Result).filter_by(fraction_id=fraction.id, analysis=charts.TASK)
    latest = {result.part: result for result in db.scalars(own.order_by(Result.id))}
    patient_key = fraction.chart.patient_key if fraction.chart else None
    for result in results:
        result.analysis = charts.TASK
        if predecessor := latest.get(result.part):
            predecessor.superseded_at = predecessor.superseded_at or now()
            result.predecessor_id = predecessor.id
        latest[result.part] = result
    for result in latest.values():
        make_searchable(result, patient_key, fraction.machine, fraction.day)
    for result in results:
        db.add(result)
        result.fraction = fraction
    db.flush()


def make_searchable(result: Result, patient_key: str | None, machine: str, day: date) -> None:
    body = result.body
    result.patient_key, result.machine, result.day = (
        patient_key,
        body.get("machine") or machine,
        day,
    )
    result.check_name, result.verdict = body.get("check"), body.get("verdict")
    result.model_version = (body.get("model") or {}).get("version")
