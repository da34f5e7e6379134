"""RT Plans and RT Ion Plans, as far as the chart checks need them."""

from dataclasses import replace
from zoneinfo import ZoneInfo

from pydicom import Dataset

from isowatch.chart.objects import Origin, Plan, PlannedBeam
from isowatch.formats import attributes as read
from isowatch.formats.dicom import text
from isowatch.formats.references import references_of
from isowatch.geometry.volume import Vector

_NOT_CLINICAL = ("VERIFICATION", "MACHINE_QA", "RESEARCH", "SERVICE")
SETUP_MOVE = tuple(
    f"TableTop{axis}SetupDisplacement" for axis in ("Lateral", "Longitudinal", "Vertical")
)
_SITE_KEYWORDS = ("TreatmentSite", "TreatmentSites", "RTPlanLabel", "RTPlanName")
_SIDES = {"L": "left", "R": "right"}


def read_plan(dataset: Dataset, origin: Origin, zone: ZoneInfo) -> Plan:
    references = references_of(dataset)
    group = read.first_item(dataset, "FractionGroupSequence")
    in_group = {
        read.whole_number(item, "ReferencedBeamNumber"): item
        for item in read.items(group, "ReferencedBeamSequence")
    }
    every_beam = read.items(dataset, "BeamSequence", "IonBeamSequence")
    beams = tuple(
        _planned_beam(beam, in_group)
        for beam in every_beam
        if text(beam, "TreatmentDeliveryType").upper() in ("", "TREATMENT")
        if not in_group or read.whole_number(beam, "BeamNumber") in in_group
    )
    # A plan of setup beams alone has an isocentre too.
    placed = beams or [_planned_beam(beam, in_group) for beam in every_beam]
    if text(dataset, "RTPlanGeometry") == "TREATMENT_DEVICE":  # its points are not in a patient
        beams, placed = tuple(replace(beam, isocentre_mm=None) for beam in beams), []
    setup = read.first_item(dataset, "PatientSetupSequence")
    fractions = read.whole_number(group, "NumberOfFractionsPlanned")
    fractions = fractions if fractions and fractions > 0 else None
    doses = read.items(dataset, "DoseReferenceSequence")
    targets = [dose for dose in doses if text(dose, "DoseReferenceType") == "TARGET"]
    related = read.items(dataset, "ReferencedRTPlanSequence")
    return Plan(
        origin=origin,
        uid=text(dataset, "SOPInstanceUID"),
        label=text(dataset, "RTPlanLabel"),
        site_text=_site_text(dataset),
        is_clinical=text(dataset, "PlanIntent").upper() not in _NOT_CLINICAL
        and all(text(item, "RTPlanRelationship") != "VERIFIED_PLAN" for item in related),
        at=read.on_clinic_clock(read.moment(dataset, "RTPlan"), dataset, zone),
        frame_uid=text(dataset, "FrameOfReferenceUID"),
        structure_set_uid=next(iter(references.structure_set_uids), ""),
        target_rois=tuple(
            filter(None, (read.whole_number(t, "ReferencedROINumber") for t in targets))
        ),
        predecessor_uids=references.plan_uids,
        fractions=fractions,
        dose_per_fraction_gy=_dose_per_fraction_gy(dataset, list(in_group.values()), fractions),
        patient_position=text(setup, "PatientPosition"),
        setup_move_mm=read.three_numbers(setup, SETUP_MOVE),
        beams=beams,
        isocentres_mm=tuple(dict.fromkeys(b.isocentre_mm for b in placed if b.isocentre_mm)),
    )


def _planned_beam(beam: Dataset, in_group: dict[int | None, Dataset]) -> PlannedBeam:
    number = read.whole_number(beam, "BeamNumber")
    start = read.first_item(beam, "ControlPointSequence", "IonControlPointSequence")
    return PlannedBeam(
        number=number,
        name=text(beam, "BeamName"),
        machine=text(beam, "TreatmentMachineName"),
        isocentre_mm=_rounded(read.vector(start, "IsocenterPosition")),
        mu=read.number(in_group.get(number, Dataset()), "BeamMeterset"),
        couch_rotation_deg=read.number(start, "PatientSupportAngle") or 0.0,
        couch_lateral_mm=read.number(start, "TableTopLateralPosition"),
    )


def _rounded(point_mm: Vector | None) -> Vector | None:
    """One isocentre is written with other last digits in each beam."""
    return point_mm and (round(point_mm[0], 2), round(point_mm[1], 2), round(point_mm[2], 2))


def _dose_per_fraction_gy(
    plan: Dataset, beams: list[Dataset], fractions: int | None
) -> float | None:
    prescribed_gy = [
        read.number(reference, "TargetPrescriptionDose") or 0.0
        for reference in read.items(plan, "DoseReferenceSequence")
    ]
    if fractions and any(prescribed_gy):
        return max(prescribed_gy) / fractions
    return sum(read.number(beam, "BeamDose") or 0.0 for beam in beams) or None


def _site_text(plan: Dataset) -> str:
    codes = read.items(plan, "TreatmentSiteCodeSequence")
    codes += [m for code in codes for m in read.items(code, "TreatmentSiteModifierCodeSequence")]
    words = [text(code, "CodeMeaning") for code in codes]
    words += [text(plan, keyword) for keyword in _SITE_KEYWORDS]
    return " ".join(dict.fromkeys(filter(None, [*words, _SIDES.get(text(plan, "Laterality"))])))
