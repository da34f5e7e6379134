"""What both prompt-gamma analyses share: finding a usable reference, and the documents."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydicom import Dataset

from isowatch.checks.proton_range import Shift
from isowatch.checks.verdict import Judgement, Verdict
from isowatch.errors import InputError
from isowatch.formats.capture import write_capture
from isowatch.formats.dicom import read_dicom
from isowatch.formats.inventory import DicomFile
from isowatch.formats.list_mode import unwrap
from isowatch.formats.outputs import Provenance, encode
from isowatch.formats.range_report import range_report
from isowatch.formats.report import Quantity
from isowatch.models import StoredModel
from isowatch.pipeline.delivery_context import plan_of, references_of
from isowatch.pipeline.provenance import provenance_of
from isowatch.pipeline.range_check import RESEARCH, delivery_keys, is_research, range_check
from isowatch.pipeline.run import Document, Finding, Run, Status
from isowatch.pipeline.wording import sentence

_SAME_EVENTS_MM = 1e-6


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
    shifts: Sequence[Shift]
    picture: Callable[[], bytes]
    quantities: Sequence[Quantity] = ()
    detectable_mm: float = 0
    no_proof: str | None = None  # why shifts within the tolerance would still be no pass
    # Given the provenance and the object whose patient and study it joins.
    image: Callable[[Provenance, Dataset], Dataset] | None = None


Measure = Callable[[Inputs], Measured]


def findings(run: Run, measure: Measure) -> list[Finding]:
    """The measurement, and for a patient's delivery its `range` check."""
    measured, reference, faults = _with_usable_reference(run, measure)
    doubt = measured.doubt or (_no_proof(measured) if reference else None)
    checks = range_check(run, doubt, reference, measured.shifts, measured.detectable_mm)
    notes = [*measured.details.get("notes", []), *faults, *[RESEARCH] * is_research(run)]
    details = {**measured.details, **delivery_keys(run, reference), "notes": notes}
    documents = {}
    if run.with_documents:
        said = sentence({"reason": measured.doubt, **details})
        documents = _documents(run, measured, reference, said, checks[0] if checks else None)
    status = Status.UNCERTAIN if measured.doubt else Status.OK
    return [Finding(status, measured.doubt, details, documents=documents), *checks]


def _no_proof(measured: Measured) -> str | None:
    """A stale export that was saved anew has another digest, but no counting noise."""
    if measured.shifts and all(abs(shift.shift_mm) < _SAME_EVENTS_MM for shift in measured.shifts):
        return "Its events are those of the reference, so they were not measured this time."
    return measured.no_proof


def _with_usable_reference(
    run: Run, measure: Measure
) -> tuple[Measured, DicomFile | None, list[str]]:
    """One damaged first fraction must not leave the whole course unchecked."""
    faults: list[str] = []
    for reference in references_of(run.header, run.related):
        try:
            return _measure(run, measure, reference), reference, faults
        except InputError as error:
            faults.append(f"Fraction {reference.header.fraction} is no usable reference. {error}")
    return _measure(run, measure, None), None, faults  # if this fails too, the fault is its own


def _measure(run: Run, measure: Measure, reference: DicomFile | None) -> Measured:
    if run.model is None:
        kind = run.route.kind
        raise InputError(f"No {kind} model is active. See `isowatch model activate {kind}`.")
    plan = plan_of(run.header, run.related)
    with TemporaryDirectory() as scratch:
        inputs = Inputs(
            run.model,
            unwrap(run.series[0].path, Path(scratch, "delivery")),
            unwrap(reference.path, Path(scratch, "reference")) if reference else None,
            plan.path if plan else None,
            run.header.beam,
        )
        return measure(inputs)


def _documents(
    run: Run, measured: Measured, reference: DicomFile | None, said: str, check: Finding | None
) -> dict[Document, bytes]:
    provenance, predecessors = provenance_of(run)
    # The plan first, so that the results join its study.
    files = filter(None, [plan_of(run.header, run.related), run.series[0], reference])
    sources = [read_dicom(file.path, pixels=False) for file in files]
    judgement = Judgement(Verdict(check.details["verdict"]), check.reason or "") if check else None
    description = "proton range" + " (research)" * is_research(run)
    report = range_report(
        measured.quantities,
        measured.shifts if reference else (),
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
