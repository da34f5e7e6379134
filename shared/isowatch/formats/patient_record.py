"""A patient's series as the values that fractions are assembled from. It decodes no pixels."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache
from itertools import pairwise
from zoneinfo import ZoneInfo

from pydicom import Dataset, uid

from isowatch.chart.acquisitions import acquisitions
from isowatch.chart.clinic import Clinic
from isowatch.chart.objects import (
    Attachment,
    Beam,
    Origin,
    PatientRecord,
    Person,
    Plan,
    RegisteredFrame,
    Registration,
    Scan,
    Source,
    StructureSet,
)
from isowatch.errors import InputError
from isowatch.formats import attributes as read
from isowatch.formats.dicom import moment, read_dicom, text
from isowatch.formats.header import Role
from isowatch.formats.inventory import DicomFile
from isowatch.formats.plan import read_plan
from isowatch.formats.record import read_beams
from isowatch.formats.references import references_of
from isowatch.formats.registration import registered_frames, registered_items
from isowatch.formats.scan_header import read_scan
from isowatch.formats.structures import read_isocentres

Value = Plan | StructureSet | Scan | Registration | Beam | Attachment
Reader = Callable[[Dataset, Origin, ZoneInfo], Iterable[Value]]

_READ_OBJECT_BY_OBJECT = (
    Role.PLAN,
    Role.STRUCTURE_SET,
    Role.REGISTRATION,
    Role.RECORD,
    Role.RAW_DATA,
)
_SAME_SITTING = timedelta(minutes=2)
# A DRR is computed, and a dose image is made by the treatment beam: neither sets anyone up.
_NO_SETUP_IMAGE = re.compile("DRR|DOSE|FLUENCE")


def read_patient_record(sources: Iterable[Source], clinic: Clinic) -> PatientRecord:
    """The same whatever the order of the series."""
    record = PatientRecord()
    for source in sorted(sources, key=lambda source: source.files[0].digest):
        role = source.header.role
        if role not in _READERS:
            continue
        for file in source.files if role in _READ_OBJECT_BY_OBJECT else source.files[:1]:
            for value in _read(file, clinic.time_zone):
                assert value.origin is not None
                _enter(record, replace(value, origin=replace(value.origin, source=source)), clinic)
    record.registrations = [_with_frames(item, record) for item in record.registrations]
    record.scans = acquisitions(record)
    return record


def _enter(record: PatientRecord, value: Value, clinic: Clinic) -> None:
    if isinstance(value, Scan | Beam | Attachment):
        value = replace(value, machine=clinic.machine_name(value.machine))
    assert value.origin is not None
    header = value.origin.file.header
    match value:
        case Plan():
            record.plans[value.uid] = value
        case StructureSet():
            record.structure_sets[value.uid] = value
        case Scan():
            scans = record.scans if header.role is Role.CBCT else record.planning_cts
            scans.append(replace(value, sources=(value.origin.source,)))
        case Registration():
            record.registrations.append(value)
        case Beam():
            record.beams.append(value)
        case Attachment() if header.role in (Role.PLAN, Role.STRUCTURE_SET, Role.PLANNING_CT):
            record.faults[header.sop_uid] = value.fault
        case Attachment() if header.role in (Role.PROJECTION, Role.PORTAL):
            record.attachments += _sittings(value)
        case Attachment():
            record.attachments.append(value)


# A chart is assembled anew for each object that comes, and a stored file never changes.
@lru_cache(maxsize=4096)
def _read(file: DicomFile, zone: ZoneInfo) -> tuple[Value, ...]:
    header = file.header
    origin = Origin(Source([file]), file, Person())
    try:
        dataset = read_dicom(file.path, pixels=False)
        origin = replace(origin, person=read.person_in(dataset))
        return tuple(_READERS[header.role](dataset, origin, zone))
    except OSError:
        raise
    except Exception as error:  # pydicom converts values on access, and can trip on any of them
        fault = f"A {header.role.words} cannot be read: {error}"
        return (Attachment(origin, header.acquired_at, header.machine, header.plan_uid, fault),)


def _structure_set(dataset: Dataset, origin: Origin, _zone: ZoneInfo) -> Iterator[StructureSet]:
    frames = read.items(dataset, "ReferencedFrameOfReferenceSequence", "StructureSetROISequence")
    keywords = "FrameOfReferenceUID", "ReferencedFrameOfReferenceUID"
    isocentres = {point.kind: point.position_mm for point in read_isocentres(dataset)}
    yield StructureSet(
        origin,
        text(dataset, "SOPInstanceUID"),
        tuple(dict.fromkeys(filter(None, (text(f, k) for f in frames for k in keywords)))),
        references_of(dataset).series_uids,
        isocentres.get("ACQ_ISOCENTER"),
        isocentres.get("INITLASERISO"),
    )


def _registration(dataset: Dataset, origin: Origin, zone: ZoneInfo) -> Iterator[Registration]:
    frames: list[RegisteredFrame] = []
    fault = ""
    if text(dataset, "SOPClassUID") == uid.RawDataStorage:
        if text(dataset, "Modality") != "REG":
            return
        fault = "The match is stored in its maker's private form, which isowatch cannot read."
    else:
        try:
            for item, matrix in registered_items(dataset):
                images = read.items(item, "ReferencedImageSequence")
                image_uids = frozenset(text(i, "ReferencedSOPInstanceUID") for i in images)
                frames.append(
                    RegisteredFrame(text(item, "FrameOfReferenceUID"), image_uids, matrix)
                )
        except InputError as error:
            fault = str(error)
    # Saving and exporting come after the match, and either can set any of these.
    stages = "Content", "Series", "InstanceCreation"
    at = read.first_moment(*(moment(dataset, stage) for stage in stages))
    references = references_of(dataset)
    yield Registration(
        origin,
        read.on_clinic_clock(at, dataset, zone),
        " ".join(
            text(dataset, k) for k in ("ContentLabel", "ContentDescription", "SeriesDescription")
        ),
        next(iter(references.plan_uids), ""),
        registered_frames(dataset),
        references.series_uids,
        tuple(frames),
        fault,
    )


def _attachment(dataset: Dataset, origin: Origin, zone: ZoneInfo) -> Iterator[Attachment]:
    header = origin.file.header
    if _NO_SETUP_IMAGE.search(text(dataset, "ImageType")):
        return
    yield Attachment(
        origin,
        read.on_clinic_clock(header.acquired_at, dataset, zone),
        text(dataset, "RadiationMachineName") or header.machine,
        header.plan_uid or next(iter(references_of(dataset).plan_uids), ""),
    )


_READERS: dict[Role, Reader] = {
    Role.PLAN: lambda *given: [read_plan(*given)],
    Role.STRUCTURE_SET: _structure_set,
    Role.REGISTRATION: _registration,
    Role.RAW_DATA: _registration,
    Role.RECORD: read_beams,
    **dict.fromkeys((Role.CBCT, Role.PLANNING_CT), lambda *given: [read_scan(*given)]),
    **dict.fromkeys((Role.PROJECTION, Role.PORTAL, Role.COMPTON, Role.PGT), _attachment),
}


def _sittings(first: Attachment) -> list[Attachment]:
    """One series can hold the set-up images of a whole course."""
    own, files = first.origin.file.header, first.origin.source.files
    dated = sorted(
        ((f.header.acquired_at, f) for f in files if f.header.acquired_at), key=lambda pair: pair[0]
    )
    if not (first.at and own.acquired_at):
        return [first]
    pauses = [dated[0], *(b for a, b in pairwise(dated) if b[0] - a[0] > _SAME_SITTING)]
    return [
        replace(
            first,
            origin=replace(first.origin, file=file),
            at=at + (first.at - own.acquired_at),
            plan_uid=file.header.plan_uid or first.plan_uid,
        )
        for at, file in pauses
    ]


def _with_frames(registration: Registration, record: PatientRecord) -> Registration:
    """An item may name its images and not their frame."""
    if all(frame.frame_uid for frame in registration.frames):
        return registration
    frame_uids = {
        file.header.sop_uid: scan.frame_uid
        for scan in (*record.scans, *record.planning_cts)
        for file in scan.origin.source.files
    }
    frames = tuple(
        replace(
            f,
            frame_uid=f.frame_uid or max((frame_uids.get(i, "") for i in f.image_uids), default=""),
        )
        for f in registration.frames
    )
    named = {*registration.frame_uids, *(frame.frame_uid for frame in frames)} - {""}
    return replace(registration, frames=frames, frame_uids=tuple(sorted(named)))
