"""Times for objects that give only a day, or not even that, from the objects that go with them."""

from dataclasses import replace
from datetime import datetime, time, timedelta

from isowatch.chart.matching import Matches
from isowatch.chart.objects import PatientRecord

_SECOND = timedelta(seconds=1)


def fill_in_times(record: PatientRecord) -> None:
    """Or else a scan and its beams would be two visits, and the treatment would look unimaged."""
    matches = Matches(record)
    beam_times = [beam.at for beam in record.beams if beam.at and _has_time(beam.at)]
    for index, scan in enumerate(record.scans):
        if not _has_time(scan.at):
            matched = [r.at for r in matches.of_scan[scan] if r.at and _has_time(r.at)]
            if after := _on_day_of(scan.at, matched) or (
                scan.at and _on_day_of(scan.at, beam_times)
            ):
                record.scans[index] = replace(scan, at=min(after) - _SECOND)
    imaged = [scan.at for scan in record.scans] + [image.at for image in record.attachments]
    for index, beam in enumerate(record.beams):
        times = [at for at in imaged if at and _has_time(at)]
        if beam.at and not _has_time(beam.at) and (before := _on_day_of(beam.at, times)):
            matched = [r.at for r in record.registrations if r.at and r.at >= max(before)]
            # Its first match, since a later one may have been made offline.
            record.beams[index] = replace(
                beam, at=min(_on_day_of(beam.at, matched) or [max(before)]) + _SECOND
            )


def _has_time(at: datetime | None) -> bool:
    return at is not None and at.time() != time()


def _on_day_of(at: datetime | None, times: list[datetime]) -> list[datetime]:
    return [other for other in times if at is None or other.date() == at.date()]
