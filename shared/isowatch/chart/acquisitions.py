"""Which CBCT series are one acquisition, and where its isocentre lies."""

from dataclasses import replace
from datetime import datetime, timedelta
from itertools import chain

from isowatch.chart.objects import VISIT_GAP, PatientRecord, Scan

_SAME_MOMENT = timedelta(seconds=20)
_RECONSTRUCTION_TIME = timedelta(minutes=10)


def acquisitions(record: PatientRecord) -> list[Scan]:
    """The phases of a 4D scan, and a second reconstruction, are one acquisition."""
    groups: list[list[Scan]] = []
    for scan in sorted(record.scans, key=lambda scan: (scan.at or datetime.min, scan.series_uid)):
        if group := next((g for g in reversed(groups) if _belongs_to(g, scan)), None):
            group.append(scan)
        else:
            groups.append([scan])
    joined = [replace(g[0], sources=tuple(chain(*(scan.sources for scan in g)))) for g in groups]
    return [_with_isocentres(scan, record) for scan in joined]


def _belongs_to(group: list[Scan], scan: Scan) -> bool:
    first = group[0]
    if not scan.frame_uid or first.frame_uid != scan.frame_uid:
        return False
    events = {first.event_uid, scan.event_uid}
    is_one_event = len(events) == 1 and bool(scan.event_uid)
    if not (first.at and scan.at):
        return is_one_event
    phases = {member.phase for member in (*group, scan)} - {""}
    if is_one_event:  # an anonymiser can give every scan the same event
        return scan.at - first.at <= VISIT_GAP
    if first.couch and scan.couch and first.couch != scan.couch:
        return False
    if len(phases) > len(group):
        return scan.at - first.at <= _RECONSTRUCTION_TIME
    return "" in events and scan.at - first.at <= _SAME_MOMENT


def _with_isocentres(scan: Scan, record: PatientRecord) -> Scan:
    series_uids = {source.header.series_uid for source in scan.sources}
    alone = sum(other.frame_uid == scan.frame_uid for other in record.scans) == len(scan.sources)
    for structures in record.structure_sets.values():
        is_its_own = series_uids.intersection(structures.series_uids) or (
            alone and scan.frame_uid in structures.frame_uids
        )
        if is_its_own and structures.acquisition_isocentre_mm:
            return replace(
                scan,
                isocentre_mm=structures.acquisition_isocentre_mm,
                laser_isocentre_mm=structures.laser_isocentre_mm,
            )
    heights_mm = [file.header.position_mm or 0.0 for file in scan.files]
    if _is_in_a_planning_frame(scan, record) or not min(heights_mm) <= 0 <= max(heights_mm):
        return replace(scan, isocentre_mm=None)
    return scan


def _is_in_a_planning_frame(scan: Scan, record: PatientRecord) -> bool:
    """A planning CT's grid can be centred on its frame's origin too, and that is no isocentre."""
    if any(ct.frame_uid == scan.frame_uid for ct in record.planning_cts):
        return True
    references = (
        record.reference_of(plan)
        for plan in record.plans.values()
        if record.frame_of(plan) == scan.frame_uid and not plan.predecessor_uids
    )
    # An image with couch values was taken at the machine, so the frame is the machine's.
    return any(not (image and image.couch) for image in references)
