"""Merging patients, and moving series to their right patient.

What was received is never changed. A corrected copy of each series enters the target's chart in the
transaction that withdraws the original, so a series is never in both charts or in neither.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from pydicom import uid
from sqlalchemy import Select, or_, select, update
from sqlalchemy.orm import Session
from tqdm import tqdm

from isowatch.errors import InputError
from isowatch.formats.correction import patient_of, save_corrected
from isowatch.formats.dicom import content_digest
from isowatch.formats.header import Header, read_header
from isowatch.formats.inventory import DicomFile, series_identity
from isowatch.keys import key_of
from isowatch_services.core import intake
from isowatch_services.core.charting import patients
from isowatch_services.core.charting.charts import request_chart
from isowatch_services.core.database import lock
from isowatch_services.core.node import Node
from isowatch_services.core.objects import series_files
from isowatch_services.core.review.acknowledgements import required_reason
from isowatch_services.core.tables import Chart, Series, StoredObject, now
from isowatch_services.core.tables.courses import MovedSeries, Reassignment
from isowatch_services.core.trail import audit

_TELLING = {"PatientBirthDate": "birth dates", "PatientSex": "sexes"}


def of_chart(db: Session, chart_id: int) -> Sequence[Reassignment]:
    involved = or_(Reassignment.source_id == chart_id, Reassignment.target_id == chart_id)
    return db.scalars(select(Reassignment).where(involved).order_by(Reassignment.id)).all()


def merge_of(db: Session, chart_id: int) -> Reassignment | None:
    """The merge that took this patient into another."""
    query = select(Reassignment).filter_by(source_id=chart_id, is_merge=True, undone_at=None)
    return db.scalar(query)


def identity_of(db: Session, node: Node, chart: Chart) -> dict[str, str]:
    described = patients.describing(db, node.store, chart, patients.series_of(db, chart))
    return patient_of(described) | {"IssuerOfPatientID": chart.issuer}


def differences(source: dict[str, str], target: dict[str, str]) -> list[str]:
    """What speaks against two identities being one person. Names change, so they do not count."""
    return [
        f"Their {words} differ: {source[keyword]} and {target[keyword]}."
        for keyword, words in _TELLING.items()
        if source[keyword] and target[keyword] and source[keyword] != target[keyword]
    ]


def require_pair(db: Session, source: Chart, target: Chart) -> None:
    if source.id == target.id:
        raise InputError("That is the same patient.")
    if not target.patient_id:
        raise InputError("The right patient must have an ID.")
    for chart in (source, target):
        if merged := merge_of(db, chart.id):
            raise InputError(
                f"{patients.label(chart)} is merged into {patients.label(merged.target)}."
            )
        if any(change.state == "waiting" for change in of_chart(db, chart.id)):
            raise InputError(
                f"An earlier correction of {patients.label(chart)} is still under way."
            )


def merge(
    db: Session,
    node: Node,
    source: Chart,
    target: Chart,
    *,
    actor: str,
    reason: str,
    despite_differences: bool = False,
) -> Reassignment:
    """All that `source` has, and all that comes for it later, goes to `target`."""
    if not source.patient_id:
        raise InputError("Series without an ID may be anyone's. Move them one by one.")
    doubts = differences(identity_of(db, node, source), identity_of(db, node, target))
    if doubts and not despite_differences:
        raise InputError(f"{' '.join(doubts)} Confirm that they are one person to merge them.")
    return _begin(db, node, source, target, None, actor, reason)


def move(
    db: Session,
    node: Node,
    source: Chart,
    target: Chart,
    series_ids: Sequence[int],
    *,
    actor: str,
    reason: str,
) -> Reassignment:
    if not series_ids:
        raise InputError("Choose at least one series.")
    return _begin(db, node, source, target, series_ids, actor, reason)


def follow(node: Node, chart_id: int) -> None:
    """Carry out the merge and moves out of a chart, for late objects too. Safe to repeat."""
    with node.database.read() as db:
        merged = merge_of(db, chart_id)
        has_new_series = merged and _not_moved(db, merged.source, merged.target)
        merge_id = merged and merged.id
    if has_new_series:
        with node.database.write() as db:
            merged = _locked(db, db.get_one(Reassignment, merge_id))
            if not merged.undone_at:
                merged.moves += [
                    MovedSeries(series=s) for s in _not_moved(db, merged.source, merged.target)
                ]
    with node.database.read() as db:
        moves = db.scalars(_in_force().where(Reassignment.source_id == chart_id)).all()
        move_ids = [moved.id for moved in moves]
    for move_id in tqdm(move_ids, "Moving", unit=" series", delay=2, leave=False, disable=None):
        _carry_out(node, move_id)


def undo(db: Session, node: Node, change: Reassignment, actor: str) -> None:
    if _locked(db, change).undone_at:
        raise InputError(f"{change.undone_by} has already undone that.")
    copy_ids = [moved.copy_id for moved in change.moves if moved.copies]
    if onward := db.scalar(_in_force().where(MovedSeries.series_id.in_(copy_ids)).limit(1)):
        raise InputError(
            f"Some of it was moved on by correction {onward.reassignment_id}. Undo that first."
        )
    change.undone_at, change.undone_by = now(), actor
    for moved in change.moves:
        if moved.copy and moved.copies:
            _retire(db, node, moved, moved.copy)
        if moved.series.withdrawn_at:
            intake.set_withdrawn(db, node, moved.series, False)
    _audit(db, actor, "merge undone" if change.is_merge else "move undone", change)


def _begin(
    db: Session,
    node: Node,
    source: Chart,
    target: Chart,
    series_ids: Sequence[int] | None,
    actor: str,
    reason: str,
) -> Reassignment:
    reason = required_reason(reason)
    _lock_both(db, source, target)
    require_pair(db, source, target)
    series = [s for s in _not_moved(db, source, target) if series_ids is None or s.id in series_ids]
    if series_ids is not None and len(series) < len(set(series_ids)):
        raise InputError(f"Not all of those series are {patients.label(source)}'s.")
    for one in series:
        there = _counterpart(db, one, target)
        if there and (earlier := db.scalar(_in_force().where(MovedSeries.series_id == there.id))):
            raise InputError(
                f"Correction {earlier.reassignment_id} took series {one.id} away from"
                f" {patients.label(target)}. Undo that instead."
            )
    change = Reassignment(
        source=source,
        target=target,
        is_merge=series_ids is None,
        patient=identity_of(db, node, target),
        reason=reason,
        actor=actor,
        moves=[MovedSeries(series=one) for one in series],
    )
    db.add(change)
    db.flush()
    request_chart(db, source.id)  # its job follows, so a crash from here on loses nothing
    _audit(db, actor, "patients merged" if change.is_merge else "series moved", change)
    return change


def _carry_out(node: Node, move_id: int) -> None:
    with node.database.read() as db:
        moved = db.get_one(MovedSeries, move_id)
        files = series_files(db, node.store, moved.series_id)
        followed = set(moved.originals)
        has_ended = moved.copy and moved.copy.unfinished and not moved.series.unfinished
        if all(file.digest in followed for file in files) and not has_ended:
            return
        change = db.get_one(Reassignment, moved.reassignment_id)
        # The sender may have corrected its mistake itself, and then its own objects stand.
        there = _counterpart(db, moved.series, change.target)
        theirs = series_files(db, node.store, there.id) if there else []
        sent = {file.header.sop_uid for file in theirs if file.digest not in moved.copies}
        wanted = [f for f in files if f.digest not in followed and f.header.sop_uid not in sent]
        values, at = _corrections(db, change, moved.series.header), change.created_at
    fault, copies = None, []
    try:
        copies = [_copy(node, file, values, at) for file in wanted]
    except FileNotFoundError:
        fault = "Its files are no longer kept."
    except InputError as error:
        fault = str(error)
    with node.database.write() as db:
        moved = db.get_one(MovedSeries, move_id)
        if _locked(db, db.get_one(Reassignment, moved.reassignment_id)).undone_at:
            return
        db.refresh(moved)
        moved.fault = fault
        if fault:
            return
        for header, digest in copies:
            moved.copy_id = intake.index(db, node, header, digest, moved.series.sender).series_id
        if moved.copy_id and not sent:
            copy = db.get_one(Series, moved.copy_id)
            copy.received_at, copy.unfinished = moved.series.received_at, moved.series.unfinished
        moved.copies = sorted({*moved.copies, *(digest for _, digest in copies)})
        moved.originals = [file.digest for file in files]
        if not moved.series.withdrawn_at:
            intake.set_withdrawn(db, node, moved.series, True)


def _corrections(db: Session, change: Reassignment, header: Header) -> dict[str, str]:
    if change.is_merge:
        return change.patient
    if any(s.header.study_uid == header.study_uid for s in patients.series_of(db, change.target)):
        return change.patient
    # An archive files by study, and would put the new results under the old patient again.
    study_uid = uid.generate_uid(entropy_srcs=[header.study_uid, change.target.key])
    return change.patient | {"StudyInstanceUID": study_uid, "StudyID": "", "AccessionNumber": ""}


def _copy(node: Node, file: DicomFile, values: dict[str, str], at: datetime) -> tuple[Header, str]:
    node.store.require_room()
    with node.store.new_file() as path:
        save_corrected(file.path, path, values, at)
        header, digest = read_header(path), content_digest(path)
        node.store.keep(path, digest)
    return header, digest


def _retire(db: Session, node: Node, moved: MovedSeries, copy: Series) -> None:
    """Under a key of its own, so that what the target is sent later does not land in it."""
    key = key_of("undone", moved.id)
    digests = db.scalars(select(StoredObject.digest).filter_by(series_id=copy.id))
    has_own_objects = bool(set(digests) - set(moved.copies))
    intake.set_withdrawn(db, node, copy, True)
    if not has_own_objects:
        copy.key = key
        return
    moved.copy = Series(
        key=key,
        patient_key=copy.patient_key,
        role=copy.role,
        header=copy.header,
        sender=copy.sender,
        withdrawn_at=now(),
    )
    db.flush()
    ours = StoredObject.digest.in_(moved.copies)
    db.execute(update(StoredObject).where(ours).values(series_id=moved.copy.id))
    intake.set_withdrawn(db, node, copy, False)


def _in_force() -> Select[MovedSeries]:
    query = select(MovedSeries).join(Reassignment).where(Reassignment.undone_at.is_(None))
    return query.order_by(MovedSeries.id)


def _not_moved(db: Session, source: Chart, target: Chart) -> list[Series]:
    moves = db.scalars(_in_force().where(Reassignment.source_id == source.id))
    moved_ids = {moved.series_id for moved in moves}
    return [
        series
        for series in patients.series_of(db, source)
        # One that gives no issuer can be the target's as it stands, and would be its own copy.
        if (series.header.issuer, series.header.patient_id) != (target.issuer, target.patient_id)
        if series.id not in moved_ids
    ]


def _counterpart(db: Session, series: Series, target: Chart) -> Series | None:
    header = replace(series.header, patient_id=target.patient_id, issuer=target.issuer)
    return db.scalar(select(Series).filter_by(key=key_of(*series_identity(header))))


def _lock_both(db: Session, source: Chart, target: Chart) -> None:
    for patient_id in sorted({source.patient_id, target.patient_id}):
        lock(db, "patient", patient_id)


def _locked(db: Session, change: Reassignment) -> Reassignment:
    _lock_both(db, change.source, change.target)
    db.refresh(change)
    return change


def _audit(db: Session, actor: str, action: str, change: Reassignment) -> None:
    """Once for each patient, so that an audit of either finds it."""
    for chart in (change.source, change.target):
        audit.record(
            db,
            actor,
            action,
            patient_id=chart.patient_id,
            correction=change.id,
            source=patients.label(change.source),
            target=patients.label(change.target),
            series=[moved.series_id for moved in change.moves],
            reason=change.reason,
        )
