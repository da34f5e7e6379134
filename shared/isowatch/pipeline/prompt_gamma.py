"""What both prompt-gamma analyses share: plan and reference, the `range` check, and the SR."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydicom import Dataset

from isowatch.checks.proton_range import DEFAULT_TOLERANCE_MM, Shift, judge_range
from isowatch.checks.verdict import Judgement, Verdict
from isowatch.errors import InputError
from isowatch.formats.capture import write_capture
from isowatch.formats.dicom import read_dicom
from isowatch.formats.header import Header, Role
from isowatch.formats.inventory import DicomFile
from isowatch.formats.ion_plan import read_ion_plan
from isowatch.formats.list_mode import unwrap
from isowatch.formats.outputs import Provenance, encode
from isowatch.formats.range_report import range_report
from isowatch.formats.report import Quantity
from isowatch.models import StoredModel
from isowatch.pipeline.provenance import provenance_of
from isowatch.pipeline.run import Document, Finding, Run, Status
from isowatch.pipeline.wording import sentence

RESEARCH = "Research only: the detector is not recorded as commissioned."


@dataclass(frozen=True)
class Inputs:
    model: StoredModel
    tables: Mapping[str, Path]
    reference: Mapping[str, Path] | None
    plan: Path | None
    beam: int | None


@dataclass(frozen=True)
class Measured:
    doubt: str | None  # why it is uncertain
    details: Mapping[str, Any]
    shifts: Sequence[Shift]  # from the reference
    picture: Callable[[], bytes]
    quantities: Sequence[Quantity] = ()
    detectable_mm: float = 0
    # Given the provenance and the object whose patient and study it joins.
    image: Callable[[Provenance, Dataset], Dataset] | None = None


def findings(run: Run, measure: Callable[[Inputs], Measured]) -> list[Finding]:
    """The measurement, and for a patient's delivery its `range` check, even if nothing worked."""
    try:
        measured, lacking = _measure(run, measure)
    except InputError as error:
        unchecked = Judgement(Verdict.NOT_CHECKED, f"The delivery could not be analysed. {error}")
        return [Finding(Status.FAILED, str(error), _context(run)), *_check(run, unchecked, ())]

    shifts = measured.shifts if _related(run, run.series[0].header.role) else ()
    judgement = judge_range(
        shifts,
        run.settings.get("tolerance_mm", DEFAULT_TOLERANCE_MM),
        detectable_mm=measured.detectable_mm,
        doubt=" ".join(filter(None, [lacking, measured.doubt])),
    )
    checks = _check(run, judgement, shifts)
    context = _context(run)
    notes = [*measured.details.get("notes", []), *context["notes"]]
    details = {**measured.details, **context, "notes": notes}
    documents = {}
    if run.with_documents:
        said = sentence({"reason": measured.doubt, **details})
        documents = _documents(run, measured, said, checks[0] if checks else None)
    status = Status.UNCERTAIN if measured.doubt else Status.OK
    return [Finding(status, measured.doubt, details, documents=documents), *checks]


def _related(run: Run, role: Role) -> DicomFile | None:
    return next((file for file in run.related if file.header.role is role), None)


def _measure(run: Run, measure: Callable[[Inputs], Measured]) -> tuple[Measured, str]:
    """Also says what the check lacks, if anything."""
    delivery = run.series[0]
    header = delivery.header
    if run.model is None:
        kind = run.route.kind
        raise InputError(f"No {kind} model is active. See `isowatch model activate {kind}`.")
    plan, reference = _related(run, Role.PLAN), _related(run, header.role)
    lacking = _lacking(header, plan, reference)
    with TemporaryDirectory() as scratch:
        inputs = Inputs(
            run.model,
            unwrap(delivery.path, Path(scratch, "delivery")),
            unwrap(reference.path, Path(scratch, "reference")) if reference else None,
            plan.path if plan else None,
            header.beam,
        )
        return measure(inputs), lacking


def _lacking(header: Header, plan: DicomFile | None, reference: DicomFile | None) -> str:
    if not header.plan_uid:
        return "The delivery names no plan."
    if plan is None:
        return "The plan that the delivery names has not come for this patient."
    if reference is None and header.reference_uid:
        return "The reference that it names has not come for this plan, beam and detector."
    if reference is None:
        return "No earlier fraction of this beam was measured, so there is nothing to compare with."
    return ""


def _context(run: Run) -> dict[str, Any]:
    header = run.series[0].header
    reference = _related(run, header.role)
    is_research = not run.settings.get("commissioned_on")
    return {
        "delivery_uid": header.sop_uid,
        "detector": header.machine or None,
        "plan_uid": header.plan_uid or None,
        "beam": header.beam,
        "fraction": header.fraction,
        "reference_uid": reference and reference.header.sop_uid,
        "research": is_research,
        "notes": [RESEARCH] * is_research,
    }


def _check(run: Run, judgement: Judgement, shifts: Sequence[Shift]) -> list[Finding]:
    header, context = run.series[0].header, _context(run)
    if not header.patient_id:
        return []
    plan = _related(run, Role.PLAN)
    details = {
        **context,
        "kind": "check",
        "check": "range",
        "verdict": (Verdict.NOT_CHECKED if context["research"] else judgement.verdict).value,
        "research_verdict": judgement.verdict.value if context["research"] else None,
        "fraction_id": f"{header.plan_uid}/{header.fraction}" if header.plan_uid else None,
        "machine": _treatment_machine(plan, header.beam) or context["detector"],
        "tolerance_mm": run.settings.get("tolerance_mm", DEFAULT_TOLERANCE_MM),
        "shifts": [asdict(shift) for shift in shifts],
    }
    return [Finding(Status.OK, judgement.reason, details, part="range")]


def _treatment_machine(plan: DicomFile | None, beam: int | None) -> str:
    try:
        return read_ion_plan(plan.path).beam(beam).machine if plan else ""
    except InputError:  # the measurement has failed with the same cause
        return ""


def _documents(
    run: Run, measured: Measured, said: str, check: Finding | None
) -> dict[Document, bytes]:
    provenance, predecessors = provenance_of(run)
    # The plan first, so that the results join its study.
    files = sorted([*run.series, *run.related], key=lambda file: file.header.role is not Role.PLAN)
    sources = [read_dicom(file.path, pixels=False) for file in files]
    is_research = _context(run)["research"]
    judgement = Judgement(Verdict(check.details["verdict"]), check.reason or "") if check else None
    description = "proton range" + " (research)" * is_research
    report = range_report(
        measured.quantities,
        measured.shifts,
        judgement,
        comment=said,
        description=description,
        sources=sources,
        provenance=provenance,
        predecessors=predecessors,
    )
    picture = measured.picture()
    documents = {Document.SR: encode(report), Document.PICTURE: picture}
    if measured.image:
        documents[Document.IMAGE] = encode(measured.image(provenance, sources[0]))
    if run.with_capture:
        lines = [said, judgement.reason if judgement else ""]
        capture = write_capture(
            picture, lines, description=description, source=sources[0], provenance=provenance
        )
        documents[Document.CAPTURE] = encode(capture)
    return documents
