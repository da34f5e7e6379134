"""RT Beams and Ion Beams Treatment Records, read and written."""

from collections.abc import Sequence
from zoneinfo import ZoneInfo

from pydicom import Dataset, uid
from pydicom.valuerep import format_number_as_ds

from isowatch.chart.objects import Beam, Origin
from isowatch.errors import InputError
from isowatch.formats import attributes as read
from isowatch.formats.dicom import moment, text
from isowatch.formats.references import references_of

_SESSIONS = ("TreatmentSessionBeamSequence", "TreatmentSessionIonBeamSequence")
_POINTS = ("ControlPointDeliverySequence", "IonControlPointDeliverySequence")


def read_beams(record: Dataset, origin: Origin, zone: ZoneInfo) -> list[Beam]:
    machine = text(read.first_item(record, "TreatmentMachineSequence"), "TreatmentMachineName")
    beams = []
    for item in read.items(record, *_SESSIONS):
        points = read.items(item, *_POINTS) or [Dataset()]
        start = points[0]
        at = moment(start, "TreatmentControlPoint")
        if not (at and text(start, "TreatmentControlPointTime")):
            at = read.first_moment(at, moment(record, "Treatment"))
        beam = Beam(
            plan_uid=next(iter(references_of(record).plan_uids), ""),
            plan_label=text(record, "RTPlanLabel") or text(record, "RTPlanName"),
            machine=machine or text(record, "StationName"),
            at=read.on_clinic_clock(at, record, zone),
            number=read.whole_number(item, "ReferencedBeamNumber"),
            name=text(item, "BeamName"),
            fraction_number=read.whole_number(item, "CurrentFractionNumber"),
            delivery=text(item, "TreatmentDeliveryType").upper() or "TREATMENT",
            mu=_delivered_mu(item, points),
            termination=text(item, "TreatmentTerminationStatus").upper(),
            couch=read.couch_in(start),  # later points leave out what has not changed
            overrides=_overrides(item, points),
            origin=origin,
        )
        beams.append(beam)
    is_summary = text(record, "SOPClassUID") == uid.RTTreatmentSummaryRecordStorage
    if not (beams or is_summary):
        raise InputError("it lists no beam.")
    return beams


def _delivered_mu(beam: Dataset, points: list[Dataset]) -> float | None:
    if (total := read.number(beam, "DeliveredPrimaryMeterset")) is not None:
        return total
    # A continuation's count starts where the interrupted beam stopped.
    first, last = (read.number(points[i], "DeliveredMeterset") for i in (0, -1))
    return None if first is None or last is None or len(points) < 2 else last - first


def _overrides(beam: Dataset, points: list[Dataset]) -> tuple[str, ...]:
    found = [
        text(override, "OverrideReason")
        or f"parameter {text(override, 'OverrideParameterPointer')}"
        for point in points
        for override in read.items(point, "OverrideSequence")
    ]
    if not found and text(beam, "TreatmentVerificationStatus") == "VERIFIED_OVR":
        return ("no reason is recorded",)
    return tuple(dict.fromkeys(found))


def record_of(beams: Sequence[Beam]) -> Dataset:
    """The record's own modules, for beams of one plan on one machine. It names no patient."""
    first = beams[0]
    assert first.at is not None
    record = Dataset()
    record.SOPClassUID, record.Modality = uid.RTBeamsTreatmentRecordStorage, "RTRECORD"
    record.TreatmentDate, record.TreatmentTime = f"{first.at:%Y%m%d}", f"{first.at:%H%M%S}"
    record.PrimaryDosimeterUnit = "MU"
    record.TreatmentMachineSequence = [item_of(TreatmentMachineName=first.machine)]
    record.ReferencedRTPlanSequence = [plan_reference(first.plan_uid)] if first.plan_uid else []
    if first.plan_label:  # not part of the standard's record, which has only the plan's UID
        record.RTPlanName = first.plan_label
    record.TreatmentSessionBeamSequence = [_session_beam(beam) for beam in beams]
    return record


def item_of(**values: object) -> Dataset:
    """Leaves out what is None."""
    item = Dataset()
    for keyword, value in values.items():
        if value is not None:
            setattr(item, keyword, _storable(value))
    return item


def _storable(value: object) -> object:
    if isinstance(value, list):
        return [_storable(element) for element in value]
    return float(format_number_as_ds(round(value, 8))) if isinstance(value, float) else value


def plan_reference(plan_uid: str) -> Dataset:
    return item_of(ReferencedSOPClassUID=uid.RTPlanStorage, ReferencedSOPInstanceUID=plan_uid)


def _session_beam(beam: Beam) -> Dataset:
    couch: dict[str, float] = {}
    if beam.couch:
        couch |= dict(zip(read.COUCH_KEYWORDS, beam.couch.position_mm, strict=True))
        angles = zip(read.ANGLE_KEYWORDS, beam.couch.angles_deg, strict=True)
        couch |= {keyword: angle % 360 for keyword, angle in angles if angle is not None}
    start = item_of(
        TreatmentControlPointDate=f"{beam.at:%Y%m%d}",
        TreatmentControlPointTime=f"{beam.at:%H%M%S}",
        OverrideSequence=[item_of(OverrideReason=reason) for reason in beam.overrides] or None,
        **couch,
    )
    return item_of(
        ReferencedBeamNumber=beam.number,
        BeamName=beam.name,
        CurrentFractionNumber=beam.fraction_number,
        TreatmentDeliveryType=beam.delivery,
        TreatmentTerminationStatus=beam.termination or "UNKNOWN",
        DeliveredPrimaryMeterset=beam.mu,
        ControlPointDeliverySequence=[start],
    )
