"""TID 1500 measurement reports."""

from collections.abc import Sequence
from dataclasses import dataclass

from highdicom import sr
from pydicom import Dataset, uid
from pydicom.sr.coding import Code

from isowatch.formats.header import MANUFACTURER
from isowatch.formats.outputs import PRIVATE_SCHEME, Provenance, patient_and_study, reference_to

MILLIMETRE = Code("mm", "UCUM", "mm")
NO_UNITS = Code("1", "UCUM", "no units")
PROBABILITY = Code("122157", "DCM", "Probability")
UNCERTAIN = Code("UNCERTAIN", PRIVATE_SCHEME, "Uncertain")

_COMMENT = Code("121106", "DCM", "Comment")
_OUTCOME = Code("OUTCOME", PRIVATE_SCHEME, "Outcome")
_FAILED = Code("FAILED", PRIVATE_SCHEME, "Not analysed")
_DEVICE = sr.CodedConcept("121007", "DCM", "Device")
_DEVICE_UID = uid.generate_uid(entropy_srcs=[MANUFACTURER])


def own_code(value: str, meaning: str) -> Code:
    """A concept that no standard scheme has."""
    return Code(value, PRIVATE_SCHEME, meaning)


def verdict_of(verdict: str) -> tuple[Code, Code]:
    """A check's verdict as an evaluation."""
    return own_code("VERDICT", "Verdict"), own_code(verdict.upper(), verdict.replace("_", " "))


@dataclass(frozen=True)
class Quantity:
    name: Code
    value: float
    unit: Code
    site: Code | None = None


@dataclass(frozen=True)
class Group:
    """One measurement group (TID 1501)."""

    name: str
    site: Code | None = None
    evaluations: Sequence[tuple[Code, Code]] = ()
    quantities: Sequence[Quantity] = ()
    comment: str = ""


def write_report(
    groups: Sequence[Group],
    *,
    description: str,
    procedure: Code,
    sources: Sequence[Dataset],
    provenance: Provenance,
    predecessors: Sequence[Dataset] = (),
) -> Dataset:
    """An unverified, preliminary Comprehensive SR in the study of its first source."""
    observer = sr.ObserverContext(
        _DEVICE, sr.DeviceObserverIdentifyingAttributes(_DEVICE_UID, name=MANUFACTURER)
    )
    content = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=observer),
        procedure,
        [_measurement_group(group, provenance) for group in groups],
    )
    report = sr.ComprehensiveSR(
        evidence=[patient_and_study(sources[0]), *map(reference_to, sources[1:])],
        content=content,
        is_complete=True,
        previous_versions=list(predecessors) or None,
        **provenance.identity("sr", 9001, description),
    )
    scheme = Dataset()
    scheme.CodingSchemeDesignator = PRIVATE_SCHEME
    scheme.CodingSchemeName = "isowatch codes"
    report.CodingSchemeIdentificationSequence = [scheme]
    return report


def withdrawal(reason: str, provenance: Provenance, predecessors: Sequence[Dataset]) -> Dataset:
    """Supersedes reports whose data, as it now stands, cannot be analysed."""
    return write_report(
        [Group("Withdrawn", evaluations=[(_OUTCOME, _FAILED)], comment=reason)],
        description="result withdrawn: not analysed",
        procedure=own_code("ANALYSIS", "Automatic analysis"),
        sources=predecessors[:1],
        provenance=provenance,
        predecessors=predecessors,
    )


def _measurement_group(
    group: Group, provenance: Provenance
) -> sr.MeasurementsAndQualitativeEvaluations:
    template = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(provenance.uid("group", group.name), group.name),
        algorithm_id=sr.AlgorithmIdentification(provenance.algorithm, provenance.version),
        finding_sites=_sites(group.site),
        measurements=[
            sr.Measurement(q.name, round(q.value, 6), q.unit, finding_sites=_sites(q.site))
            for q in group.quantities
        ],
        qualitative_evaluations=[sr.QualitativeEvaluation(*pair) for pair in group.evaluations],
    )
    if group.comment:
        template[0].ContentSequence.append(
            sr.TextContentItem(_COMMENT, group.comment, sr.RelationshipTypeValues.CONTAINS)
        )
    return template


def _sites(site: Code | None) -> list[sr.FindingSite] | None:
    return None if site is None else [sr.FindingSite(site)]
