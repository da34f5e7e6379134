"""A site's own fractions, made ready to have errors injected."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from isowatch.chart.clinic import Clinic
from isowatch.chart.fraction import Setup
from isowatch.chart.objects import Source
from isowatch.checks.known_fractions import Error, KnownFraction, Treated
from isowatch.checks.site import OFF_MIDLINE_MM, SiteFacts
from isowatch.checks.site_words import names_spine
from isowatch.errors import InputError
from isowatch.formats.inventory import DicomFile, find_objects, group_series, latest_versions
from isowatch.geometry.rigid import rigid
from isowatch.geometry.targets import Reference
from isowatch.matching.grids import extent_mm
from isowatch.matching.texture import Tissue
from isowatch.models import StoredModel
from isowatch.pipeline.chart import checkable_fractions
from isowatch.pipeline.fraction_checks import FractionChecks
from isowatch.pipeline.scan_comparison import PlanImage, load_scan


def fractions_in(
    paths: Iterable[Path], scratch: Path, clinic: Clinic, region_model: StoredModel
) -> list[FractionChecks]:
    files = [found for found in find_objects(paths, scratch) if isinstance(found, DicomFile)]
    sources = [Source(latest_versions(series), []) for series in group_series(files)]
    return checkable_fractions(sources, clinic, region_model)


@dataclass(frozen=True, eq=False)
class _Usable:
    checks: FractionChecks
    setup: Setup
    image: PlanImage

    @property
    def patient(self) -> str:
        header = self.checks.first_source.header
        return "^".join(filter(None, (header.patient_id, header.issuer)))


class OwnFractions:
    """The latest clinical fractions that have a CBCT, a plan and an online match."""

    def __init__(self, fractions: Iterable[FractionChecks], machine: str | None, most: int) -> None:
        self.left_out: list[str] = []
        usable = []
        for checks in fractions:
            if machine and checks.fraction.machine.casefold() != machine.casefold():
                continue
            found = _usable(checks)
            if isinstance(found, str):
                self.left_out.append(f"{_name(checks)}: {found}")
            else:
                usable.append(found)
        latest = set(sorted(usable, key=lambda own: str(own.setup.scan.at))[-most:])
        self._usable = [
            own for own in usable if own in latest
        ]  # a patient's together, to load once
        self._sizes_mm: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._usable)

    def __iter__(self) -> Iterator[KnownFraction]:
        for own in self._usable:
            try:
                yield self._known(own)
            except (InputError, FileNotFoundError) as error:
                self.left_out.append(f"{_name(own.checks)}: {error}")

    def _known(self, own: _Usable) -> KnownFraction:
        reference, plan = own.image.load(), own.checks.fraction.plan
        treated = Treated(load_scan(own.setup.scan), own.setup.match.matrix)
        region, declared = own.checks.site.region, plan.site_text if plan else ""
        swaps = {}
        alike = [o for o in self._usable if o.patient != own.patient and o.checks.region is region]
        if alike:
            size_mm = self._size_mm(own)
            nearest = min(alike, key=lambda other: abs(self._size_mm(other) - size_mm))
            swaps[Error.PATIENT] = partial(_unmatched, nearest)
        if elsewhere := [o for o in self._usable if o.checks.region not in (None, region)]:
            other = min(elsewhere, key=lambda other: other.patient != own.patient)
            swaps[Error.SITE] = partial(_centred, other, reference)
        section = Tissue(reference.volume).section(reference.centre_mm[2])
        if section and abs(reference.centre_mm[0] - section.midline_mm) > OFF_MIDLINE_MM:
            across_mm = 2 * (reference.centre_mm[0] - section.midline_mm)
            swaps[Error.SIDE] = partial(_moved, treated, across_mm)
        facts = SiteFacts(
            planned_region=region, declared=declared, imaging_protocol=own.setup.scan.protocol_text
        )
        return KnownFraction(
            _name(own.checks),
            own.patient,
            reference,
            own.checks.protocol,
            treated,
            names_spine(declared),
            facts,
            swaps,
        )

    def _size_mm(self, own: _Usable) -> float:
        key = own.image.key
        if key not in self._sizes_mm:
            try:
                section = Tissue(own.image.load().volume).section(own.image.isocentre_mm[2])
            except (InputError, FileNotFoundError):
                section = None
            self._sizes_mm[key] = section.width_mm if section else np.inf
        return self._sizes_mm[key]


def _usable(checks: FractionChecks) -> _Usable | str:
    if not checks.is_clinical:
        return "It is QA."
    if not checks.images:
        return "It has no set-up CBCT."
    images = checks.images[0]
    image = PlanImage.of(images.session.plan, images.setup.isocentre_mm, checks.record)
    if isinstance(image, str):
        return image
    if images.is_drawn_on:
        return "Its plan was made on the day's scan."
    if images.setup.match.matrix is None:
        return images.setup.match.doubt
    return _Usable(checks, images.setup, image)


def _name(checks: FractionChecks) -> str:
    times = [scan.at for scan in checks.fraction.scans] + [b.at for b in checks.fraction.beams]
    at = min(filter(None, times), default=None)
    return f"{checks.first_source.header.patient_id} {f'{at:%Y-%m-%d %H:%M}' if at else 'undated'}"


def _unmatched(other: _Usable) -> Treated:
    return Treated(load_scan(other.setup.scan), None)


def _centred(other: _Usable, reference: Reference) -> Treated:
    scan = load_scan(other.setup.scan)
    return Treated(scan, rigid(reference.centre_mm - np.mean(extent_mm(scan), axis=0)))


def _moved(treated: Treated, across_mm: float) -> Treated:
    """The match that puts the other side's anatomy at the target."""
    assert treated.match is not None
    return Treated(treated.scan, rigid((across_mm, 0, 0)) @ treated.match)
