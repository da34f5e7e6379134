"""A fraction's checks as results, with their pictures and their report."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from isowatch import __version__
from isowatch.checks.verdict import Check, Verdict, worst_verdict
from isowatch.errors import InputError
from isowatch.formats.dicom import read_dicom
from isowatch.formats.fraction_report import fraction_report
from isowatch.formats.inventory import DicomFile
from isowatch.formats.outputs import Provenance, encode
from isowatch.keys import key_of
from isowatch.pipeline.fraction_checks import FractionChecks
from isowatch.pipeline.image_checks import IMAGE_CHECKS, Outcome
from isowatch.pipeline.run import Document, Status

FRACTION = "fraction"  # the kind, and the part, of the result that holds the report

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FractionResult:
    part: str
    body: dict[str, Any]
    inputs: list[str]
    draw: Callable[[], bytes] | None = None

    def picture(self) -> dict[Document, bytes]:
        try:
            return {Document.PICTURE: self.draw()} if self.draw else {}
        except (InputError, FileNotFoundError):  # measured earlier, and its images are gone
            return {}
        except OSError:
            raise
        except Exception:  # the verdict matters more than its picture
            log.exception("The picture of the %s check cannot be drawn.", self.part)
            return {}


def results_of(checks: FractionChecks) -> list[FractionResult]:
    """One for each check, then the fraction's own."""
    fraction, context = checks.fraction, checks.context
    header = checks.first_source.header
    scan = next((setup.scan for setup in fraction.setups), next(iter(fraction.scans), None))
    shared = {
        "patient_id": header.patient_id or None,
        "series_uid": scan and scan.series_uid,
        "status": Status.OK,
        "fraction_id": fraction.name,
        "machine": fraction.machine or None,
        "plan_uid": fraction.plan_uid or None,
        "clinical": checks.is_clinical,
        "commissioned": context.is_commissioned(fraction.machine),
        "protocol": asdict(checks.protocol),
        "model": context.comparer.model_description,
        "version": __version__,
    }
    results = [
        _check_result(checks, check, outcome, shared) for check, outcome in checks.outcomes()
    ]
    bodies = [result.body for result in results]
    verdict = worst_verdict([body["verdict"] for body in bodies])
    body = {
        "kind": FRACTION,
        **shared,
        "verdict": verdict,
        "reason": _summary(verdict, bodies),
        "number": fraction.number,
        "planned_fractions": fraction.planned_fractions,
        "plan_label": fraction.plan_label or None,
        "at": fraction.at,
        "treated": bool(fraction.beams),
        "imaged": fraction.is_imaged,
        "scans": [{"series_uid": s.series_uid, "purpose": p} for s, p in fraction.scans.items()],
    }
    inputs = [file.digest for file in input_files(checks)]
    fingerprints = [body["fingerprint"] for body in bodies]
    return [*results, FractionResult(FRACTION, _sealed(body, fingerprints, inputs), inputs)]


def input_files(checks: FractionChecks) -> list[DicomFile]:
    """Every slice of its scans and planning CT, and one object for any other series."""
    scans = [*checks.fraction.scans, *([checks.plan_image.ct] if checks.plan_image else [])]
    files = [file for scan in scans for file in scan.files]
    files += [origin.file for origin in (*checks.fraction.origins(), *checks.reference_origins)]
    return sorted(set(files), key=lambda file: file.digest)


def report_of(
    checks: FractionChecks, results: Sequence[FractionResult], earlier: Path | None = None
) -> dict[Document, bytes]:
    """A scan with no plan and no record gets none: it would say that nothing is known."""
    fraction = checks.fraction
    if not (fraction.plan or fraction.beams or earlier):
        return {}
    *bodies, summary = (result.body for result in results)
    # The first decides the study. A record that was made from a table has no real one.
    origins = [
        *(scan.origin for scan in fraction.scans),
        *checks.reference_origins[:1],
        *fraction.origins(),
    ]
    files = dict.fromkeys(origin.file for origin in origins)
    named = [file for file in files if file.header.study_uid and file.header.series_uid]
    sources = [read_dicom(file.path, pixels=False) for file in named if file.path.exists()]
    if not sources:
        return {}
    predecessors = [read_dicom(earlier)] if earlier else []
    seed = " ".join([summary["fingerprint"], *(report.SOPInstanceUID for report in predecessors)])
    model_version = (summary["model"] or {}).get("version", "none")
    provenance = Provenance(seed, "isowatch chart checks", model_version)
    try:
        report = fraction_report(
            summary, bodies, sources=sources, provenance=provenance, predecessors=predecessors
        )
        return {Document.SR: encode(report)}
    except (ValueError, TypeError, InputError):  # a sender's value that no valid object can hold
        log.exception("The report of a fraction cannot be written.")
        return {}


def _check_result(
    checks: FractionChecks, check: Check, outcome: Outcome, shared: Mapping[str, Any]
) -> FractionResult:
    body = {"kind": "check", "check": check, **shared, **asdict(outcome.judgement)}
    if outcome.scan:
        body["series_uid"] = outcome.scan.series_uid
    # The fraction's own result lists the slices; eight copies of that list would fill the database.
    origins = [*checks.reference_origins, *checks.fraction.origins()]
    inputs = sorted({origin.file.digest for origin in origins})
    pixels = (
        [f.digest for f in outcome.scan.files] if outcome.scan and check in IMAGE_CHECKS else []
    )
    return FractionResult(check.value, _sealed(body, pixels), inputs, outcome.draw)


def _sealed(body: Mapping[str, Any], *inputs: object) -> dict[str, Any]:
    plain: dict[str, Any] = to_jsonable_python(
        body, inf_nan_mode="null", fallback=lambda value: value.tolist()
    )
    return plain | {"fingerprint": key_of(plain, inputs)}


def _summary(verdict: Verdict, checks: Sequence[Mapping[str, Any]]) -> str:
    names = ", ".join(check["check"] for check in checks if check["verdict"] == verdict)
    return {
        Verdict.FLAG: f"Flagged: {names}.",
        Verdict.NOT_CHECKED: f"Nothing is flagged, but not everything was checked: {names}.",
        Verdict.PASS: "Every check that applies has passed.",
        Verdict.NOT_APPLICABLE: "No check applies.",
    }[verdict]
