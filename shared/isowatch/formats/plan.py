"""RT Plans and RT Ion Plans, as far as the chart checks need them."""

from dataclasses import replace
from zoneinfo import ZoneInfo

from pydicom import Dataset

from isowatch.chart.objects import TREATING, Origin, Plan, PlannedBeam
from isowatch.formats import attributes as read
from isowatch.formats.dicom import moment, text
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
    groups = read.items(dataset, "FractionGroupSequence")
    beams, setup_beams = _beams(dataset, groups)
    placed = beams or setup_beams  # a plan of set-up beams alone has an isocentre too
    if text(dataset, "RTPlanGeometry") == "TREATMENT_DEVICE":  # its points are not in a patient
        beams, placed = tuple(replace(beam, isocentre_mm=None) for beam in beams), ()
    setup = read.first_item(dataset, "PatientSetupSequence")
    counts = [max(0, read.whole_number(g, "NumberOfFractionsPlanned") or 0) for g in groups]
    doses = read.items(dataset, "DoseReferenceSequence")
    targets = [dose for dose in doses if text(dose, "DoseReferenceType") == "TARGET"]
    related = read.items(dataset, "ReferencedRTPlanSequence")
    return Plan(
        origin=origin,
        uid=text(dataset, "SOPInstanceUID"),
        label=text(dataset, "RTPlanLabel"),
        name=text(dataset, "RTPlanName"),
        site_text=_site_text(dataset),
        is_clinical=text(dataset, "PlanIntent").upper() not in _NOT_CLINICAL
        and all(text(item, "RTPlanRelationship") != "VERIFIED_PLAN" for item in related),
        at=read.on_clinic_clock(moment(dataset, "RTPlan"), dataset, zone),
        frame_uid=text(dataset, "FrameOfReferenceUID"),
        structure_set_uid=next(iter(references.structure_set_uids), ""),
        target_rois=tuple(
            filter(None, (read.whole_number(t, "ReferencedROINumber") for t in targets))
        ),
        predecessor_uids=references.plan_uids,
        prior_uids=tuple(
            text(item, "ReferencedSOPInstanceUID")
            for item in related
            if text(item, "RTPlanRelationship") == "PRIOR"
        ),
        group_fractions=tuple(counts),
        dose_per_fraction_gy=_dose_per_fraction_gy(doses, groups, sum(counts)),
        patient_position=text(setup, "PatientPosition"),
        setup_move_mm=read.three_numbers(setup, SETUP_MOVE),
        beams=beams,
        setup_beams=setup_beams,
        isocentres_mm=tuple(dict.fromkeys(b.isocentre_mm for b in placed if b.isocentre_mm)),
    )


def _beams(
    plan: Dataset, groups: list[Dataset]
) -> tuple[tuple[PlannedBeam, ...], tuple[PlannedBeam, ...]]:
    """Those that treat, and the others."""
    listed = {
        read.whole_number(item, "ReferencedBeamNumber"): (index, read.number(item, "BeamMeterset"))
        for index, group in reversed(list(enumerate(groups)))
        for item in read.items(group, "ReferencedBeamSequence")
    }
    # Some systems call a set-up field a treatment beam, and give it no meterset.
    no_mu = 0.0 if any(mu for _, mu in listed.values()) else None
    treating: list[PlannedBeam] = []
    others: list[PlannedBeam] = []
    for beam in read.items(plan, "BeamSequence", "IonBeamSequence"):
        number = read.whole_number(beam, "BeamNumber")
        group, mu = listed.get(number, (0, None))
        treats = text(beam, "TreatmentDeliveryType").upper() in ("", *TREATING)
        kind = treating if treats and (number in listed or not listed) else others
        kind.append(_planned_beam(beam, number, group, no_mu if mu is None else mu))
    return tuple(treating), tuple(others)


def _planned_beam(beam: Dataset, number: int | None, group: int, mu: float | None) -> PlannedBeam:
    start = read.first_item(beam, "ControlPointSequence", "IonControlPointSequence")
    return PlannedBeam(
        number=number,
        name=text(beam, "BeamName"),
        machine=text(beam, "TreatmentMachineName"),
        isocentre_mm=_rounded(read.vector(start, "IsocenterPosition")),
        group=group,
        mu=mu,
        couch_rotation_deg=read.number(start, "PatientSupportAngle") or 0.0,
        couch_lateral_mm=read.number(start, "TableTopLateralPosition"),
    )


def _rounded(point_mm: Vector | None) -> Vector | None:
    """One isocentre is written with other last digits in each beam."""
    return point_mm and (round(point_mm[0], 2), round(point_mm[1], 2), round(point_mm[2], 2))


def _dose_per_fraction_gy(
    doses: list[Dataset], groups: list[Dataset], fractions: int
) -> float | None:
    prescribed_gy = [read.number(dose, "TargetPrescriptionDose") or 0.0 for dose in doses]
    if fractions and any(prescribed_gy):
        return max(prescribed_gy) / fractions
    beams = read.items(groups[0], "ReferencedBeamSequence") if groups else []
    return sum(read.number(beam, "BeamDose") or 0.0 for beam in beams) or None


def _site_text(plan: Dataset) -> str:
    codes = read.items(plan, "TreatmentSiteCodeSequence")
    codes += [m for code in codes for m in read.items(code, "TreatmentSiteModifierCodeSequence")]
    words = [text(code, "CodeMeaning") for code in codes]
    words += [text(plan, keyword) for keyword in _SITE_KEYWORDS]
    return " ".join(dict.fromkeys(filter(None, [*words, _SIDES.get(text(plan, "Laterality"))])))
