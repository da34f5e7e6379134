"""Times for objects that give only a day, or not even that, from the objects that go with them."""

from dataclasses import replace
from datetime import datetime, time, timedelta

from isowatch.chart.matching import ONLINE_WITHIN, Matches
from isowatch.chart.objects import Beam, PatientRecord
from isowatch.chart.visits import Event, split_visits

_SECOND = timedelta(seconds=1)


def fill_in_times(record: PatientRecord) -> None:
    """Or else a scan and its beams would be two visits, and the treatment would look unimaged."""
    matches = Matches(record)
    beam_times = [beam.at for beam in record.beams if beam.at and has_time(beam.at)]
    images: list[Event] = [*record.scans, *record.attachments]
    images = [image for image in images if has_time(image.at)]
    known = [*beam_times, *(image.at for image in images if image.at)]

    def lacks_time(at: datetime | None) -> bool:
        """Midnight stands for no time, unless the visit had begun just before it."""
        return not has_time(at) and not (
            at and any(timedelta(0) < at - other <= ONLINE_WITHIN for other in known)
        )

    for index, scan in enumerate(record.scans):
        if lacks_time(scan.at):
            matched = [r.at for r in matches.of_scan[scan] if r.at and has_time(r.at)]
            if after := _on_day_of(scan.at, matched) or (
                scan.at and _on_day_of(scan.at, beam_times)
            ):
                record.scans[index] = replace(scan, at=min(after) - _SECOND)
                images.append(record.scans[index])
    imaged = [visit[-1].at for visit in split_visits(images) if visit[-1].at]
    record.beams = [
        _after_its_images(beam, imaged, record) if lacks_time(beam.at) else beam
        for beam in record.beams
    ]


def has_time(at: datetime | None) -> bool:
    return at is not None and at.time() != time()


def _after_its_images(beam: Beam, imaged: list[datetime], record: PatientRecord) -> Beam:
    """`imaged` holds the time of each visit's last image."""
    visits = _on_day_of(beam.at, imaged)
    if beam.at is None or not visits:
        return beam
    alike = [b for b in record.beams if (b.at, b.plan_key) == (beam.at, beam.plan_key)]
    numbers = sorted({other.fraction_number or 0 for other in alike})
    is_one_each = len(numbers) == len(visits)
    image_at = visits[numbers.index(beam.fraction_number or 0) if is_one_each else -1]
    matched = [r.at for r in record.registrations if r.at and r.at >= image_at]
    # Its first match, since a later one may have been made offline.
    return replace(beam, at=min(_on_day_of(beam.at, matched) or [image_at]) + _SECOND)


def _on_day_of(at: datetime | None, times: list[datetime]) -> list[datetime]:
    return [other for other in times if at is None or other.date() == at.date()]
