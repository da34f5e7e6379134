"""RT Plans and RT Ion Plans, as far as the chart checks need them."""

import re
from dataclasses import replace
from zoneinfo import ZoneInfo

from pydicom import Dataset

from isowatch.chart.objects import TREATING, FractionGroup, Origin, Plan, PlannedBeam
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
_SETUP_NAME = re.compile(r"cbct|\bkv|set.?up|\bdrr|\bimag|portal", re.I)

Metersets = dict[int | None, float | None]  # of a fraction group, by beam number


def read_plan(dataset: Dataset, origin: Origin, zone: ZoneInfo) -> Plan:
    references = references_of(dataset)
    groups = read.items(dataset, "FractionGroupSequence")
    metersets = [_metersets(group) for group in groups]
    beams, setup_beams = _beams(dataset, metersets)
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
        groups=_groups(counts, metersets, beams),
        # Groups may run together, and the higher dose gets the tighter tolerances.
        dose_per_fraction_gy=_dose_per_fraction_gy(doses, groups, max(counts, default=0)),
        patient_position=text(setup, "PatientPosition"),
        setup_move_mm=read.three_numbers(setup, SETUP_MOVE),
        beams=beams,
        setup_beams=setup_beams,
        isocentres_mm=tuple(dict.fromkeys(b.isocentre_mm for b in placed if b.isocentre_mm)),
    )


def _beams(
    plan: Dataset, metersets: list[Metersets]
) -> tuple[tuple[PlannedBeam, ...], tuple[PlannedBeam, ...]]:
    """Those that treat, and the others."""
    listed = {number: mu for group in reversed(metersets) for number, mu in group.items()}
    treating: list[PlannedBeam] = []
    others: list[PlannedBeam] = []
    for beam in read.items(plan, "BeamSequence", "IonBeamSequence"):
        number = read.whole_number(beam, "BeamNumber")
        mu = listed.get(number)
        treats = text(beam, "TreatmentDeliveryType").upper() in ("", *TREATING)
        kind = treating if treats and (number in listed or not listed) else others
        kind.append(_planned_beam(beam, number, 0.0 if mu is None and _sets_up(beam) else mu))
    return tuple(treating), tuple(others)


def _sets_up(beam: Dataset) -> bool:
    """Some systems call a set-up field a treatment beam, and give it no meterset."""
    has_no_weight = read.number(beam, "FinalCumulativeMetersetWeight") == 0
    return has_no_weight or bool(_SETUP_NAME.search(text(beam, "BeamName")))


def _metersets(group: Dataset) -> Metersets:
    return {
        read.whole_number(item, "ReferencedBeamNumber"): read.number(item, "BeamMeterset")
        for item in read.items(group, "ReferencedBeamSequence")
    }


def _groups(
    counts: list[int], metersets: list[Metersets], beams: tuple[PlannedBeam, ...]
) -> tuple[FractionGroup, ...]:
    if not any(metersets):
        return (FractionGroup(1, sum(counts), beams),)
    groups = []
    for number, (count, mu) in enumerate(zip(counts, metersets, strict=True), start=1):
        own = [beam for beam in beams if beam.number in mu]
        own = [b if mu[b.number] is None else replace(b, mu=mu[b.number]) for b in own]
        groups.append(FractionGroup(number, count, tuple(own)))
    return tuple(groups)


def _planned_beam(beam: Dataset, number: int | None, mu: float | None) -> PlannedBeam:
    start = read.first_item(beam, "ControlPointSequence", "IonControlPointSequence")
    return PlannedBeam(
        number=number,
        name=text(beam, "BeamName"),
        machine=text(beam, "TreatmentMachineName"),
        isocentre_mm=_rounded(read.vector(start, "IsocenterPosition")),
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
