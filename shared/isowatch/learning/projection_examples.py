"""Training frames, each projected when it is drawn, so that none is seen twice."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import ndtr

from isowatch.errors import InputError
from isowatch.geometry.projection import Frame, PanelGeometry
from isowatch.learning.projection_clutter import Sheet, as_exported
from isowatch.learning.projection_sources import DOME_LIMIT, Source
from isowatch.projection.normalise import Floats, to_grid
from isowatch.projection.regions import (
    CLASSES,
    INVERTED,
    LIMB,
    LIMITS,
    NO_PATIENT,
    OUTPUTS,
    REGIONS,
    UPSIDE_DOWN,
)
from isowatch.simulate.detector import Beam, expose
from isowatch.simulate.projector import Placement, line_integrals

CLASS_SHARES = (0.075, 0.095, 0.195, 0.25, 0.215, 0.02, 0.15)
PROCEDURAL_SHARE = 0.15
FRAGMENT_SHARE = 0.09
WRONG_WAY_SHARE = 0.03  # inverted, and as many upside down
LABEL_ERROR_MM = 5.0
RAYS = 88  # across the panel
_TYPICAL_GAPS_MM = np.array([115.0, 185.0, 235.0])  # from each limit to the next


@dataclass(frozen=True)
class Example:
    frame: Frame
    targets: Floats  # one for each of the network's outputs; NaN where there is none
    above_limits_mm: Floats  # the mid-plane's height over each; NaN where unknown


class Examples:
    """Every class gets its share, whatever the collections hold of it."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._choices = []
        for label in range(CLASSES):
            holders = [source for source in sources if label in source.truth.spans_mm]
            if not holders:
                raise InputError(f"No training CT shows the {(*REGIONS, 'limbs', 'air')[label]}.")
            self._choices.append((holders, _chances(holders, label)))

    def draw(self, rng: np.random.Generator) -> Example:
        label = rng.choice(CLASSES, p=CLASS_SHARES)
        holders, chances = self._choices[label]
        example = _project(holders[rng.choice(len(holders), p=chances)], label, rng)
        return _sometimes_wrong_way(example, rng)

    def batch(self, rng: np.random.Generator, size: int) -> tuple[Floats, list[Floats]]:
        return as_batch([self.draw(rng) for _ in range(size)])


def as_batch(examples: Sequence[Example]) -> tuple[Floats, list[Floats]]:
    channels = np.stack([to_grid(example.frame).channels() for example in examples])
    targets = np.stack([example.targets for example in examples])
    return channels, [targets, np.stack([example.above_limits_mm for example in examples])]


def _chances(holders: Sequence[Source], label: int) -> NDArray[np.float64]:
    groups = [s.kind if s.kind != "ct" or not s.truth.is_fragment else "part" for s in holders]
    weights = np.sqrt([np.ptp(source.truth.spans_mm[label]) + 1 for source in holders])
    if label < LIMB:  # the few CTs that hold a class's limits have the most to teach
        near = slice(max(label - 1, 0), label + 1)
        weights *= [0.5 + np.isfinite(s.truth.limits_mm[near]).sum() for s in holders]
    totals: Counter[str] = Counter()
    for group, weight in zip(groups, weights, strict=True):
        totals[group] += weight
    shares = {"procedural": PROCEDURAL_SHARE, "part": FRAGMENT_SHARE}
    if label == LIMB:
        shares = {"ct": 0.1}
    elif label < len(REGIONS) - 1:
        shares["part"] = FRAGMENT_SHARE / 4
    weights *= [shares.get(group, 0.75) / totals[group] for group in groups]
    return np.asarray(weights / weights.sum())


def _project(source: Source, label: int, rng: np.random.Generator) -> Example:
    radiograph = rng.random() < 0.14
    placement = _place(source, label, rng, centred=radiograph)
    limits_mm = source.truth.limits_mm.copy()
    if len(source.patient.domes) == 2 and rng.random() < 0.7:
        # Diagnostic CTs are taken at full inspiration, and treatments are not.
        lifts_mm = rng.uniform(-10, 30) + rng.normal(0, 9, 2)
        placement = source.patient.breathed(placement, *lifts_mm)
        limits_mm[DOME_LIMIT] = np.nanmax(source.domes_mm + lifts_mm / placement.size[2])
    z_mm, tall = placement.isocentre_mm[2], placement.size[2]
    above_mm = (z_mm - limits_mm) * tall

    geometry, shape = _panel(label, rng, radiograph)
    pixel_mm = geometry.pixel_mm[0] / geometry.magnification
    sheet = Sheet(line_integrals(source.patient.body, placement, geometry, shape), pixel_mm, rng)
    if np.mean(sheet.integrals > 0.3) < 0.03:  # the beam has missed it
        label = NO_PATIENT
    if label == NO_PATIENT:
        _other_phantoms(sheet)
    else:
        _clutter(sheet, above_mm)
    beam = _beam(rng, radiograph)
    if not placement.cut_ends and label != NO_PATIENT and rng.random() < 0.5:
        ends_mm = (np.array(source.truth.ends_mm) - z_mm) * tall * (-1, 1)
        bottom, top = (0.5 - ends_mm.clip(30) / (shape[0] * pixel_mm)).clip(0)
        beam = replace(beam, blades=(*beam.blades[:2], top, bottom))
    reading = expose(sheet.integrals.clip(0), geometry, beam, rng)
    if rng.random() < 0.2:  # the panel's dark signal, imperfectly subtracted
        dark = reading.max() * 10 ** rng.uniform(-4.5, -2.5 if label == NO_PATIENT else -3.6)
        reading = (reading + dark * (rng.standard_normal(shape, "f4") + rng.uniform(-1, 2))).clip(0)
    if rng.random() < (0.8 if radiograph else 0.2):
        reading = as_exported(reading, rng)
    frame = Frame(reading, None if radiograph else geometry)
    if radiograph:  # the network measures in cells of its grid
        above_mm = above_mm * 264 / (max(shape) * pixel_mm)
    return Example(frame, _targets(label, above_mm), _known_distances(label, above_mm))


def _place(source: Source, label: int, rng: np.random.Generator, *, centred: bool) -> Placement:
    lower_mm, upper_mm = source.truth.spans_mm[label]
    z_mm = rng.uniform(lower_mm, upper_mm)
    limits_mm = [mm for mm in source.truth.limits_mm if mm in (lower_mm, upper_mm)]
    if limits_mm and rng.random() < 0.35:
        near_mm = rng.choice(limits_mm) + rng.uniform(-55, 55)
        z_mm = np.clip(near_mm, source.truth.ends_mm[0] + 12, source.truth.ends_mm[1] - 12)
    section = source.sections_mm[np.abs(source.patient.body.centres_mm(2) - z_mm).argmin()]
    x_mm, y_mm = section[:2] + section[2:] * rng.normal(0, 0.08 if centred else 0.25, 2)
    size = rng.uniform(0.86, 1.14) * np.exp(rng.normal(0, [0.07, 0.11, 0.07]))
    size[0] *= rng.choice([-1, 1])
    slope = rng.normal(0, [0.04, 0.11 if label <= 1 else 0.06])
    return Placement(
        (float(x_mm), float(y_mm), float(z_mm)),
        tuple(size.tolist()),
        slope=tuple(slope.tolist()),
        cut_ends=label == NO_PATIENT or rng.random() < 0.45,
    )


def _panel(
    label: int, rng: np.random.Generator, radiograph: bool
) -> tuple[PanelGeometry, tuple[int, int]]:
    angle_deg, offset_mm = rng.uniform(0, 360), 0.0
    if radiograph:
        angle_deg = rng.choice([0, 0, 180, 90, 270]) + rng.normal(0, 6)
        size_mm = rng.uniform(*((200, 330) if label <= 1 else (290, 430))) * np.ones(2)
        size_mm[rng.integers(2)] *= rng.uniform(0.75, 1)
    else:
        size_mm = np.array([rng.choice([199, 199, 264, rng.uniform(150, 264)]), 264.0])
        size_mm[1] = rng.uniform(180, 264) if rng.random() < 0.1 else size_mm[1]
        if rng.random() < (0.25 if label <= 1 else 0.55):
            offset_mm = rng.choice([-1, 1]) * rng.uniform(65, 120)
    sad_mm = rng.uniform(1000, 2000) if radiograph or rng.random() < 0.1 else 1000.0
    pixel_mm = size_mm.max() / RAYS
    rows, columns = np.ceil(size_mm / pixel_mm - 1e-6).astype(int).tolist()
    geometry = PanelGeometry(
        angle_deg, sad_mm, 1.5 * sad_mm, (1.5 * pixel_mm,) * 2, (1.5 * offset_mm, 0.0)
    )
    return geometry, (rows, columns)


def _clutter(sheet: Sheet, above_mm: NDArray[np.float64]) -> None:
    rng = sheet.rng
    dome_mm, crest_mm = -above_mm[DOME_LIMIT:]
    if dome_mm > -100 and rng.random() < 0.4:
        sheet.add_gas(min(crest_mm, 400) - 150, min(dome_mm, 400) - 35)
    if rng.random() < 0.6:
        sheet.integrals *= 1 + rng.uniform(0, 0.1) * sheet.smooth_noise(rng.uniform(50, 120))
    if rng.random() < 0.55:
        sheet.warp(rng.normal(0, 0.06), rng.uniform(0, 9))
    if rng.random() < 0.13:
        sheet.add_arm()
    if rng.random() < 0.2:
        sheet.add_implants()
    if rng.random() < 0.4:  # or else sharpness would tell the collection, and so the class
        soft = ndimage.gaussian_filter(sheet.integrals, rng.uniform(0.5, 1.1))
        sheet.integrals += rng.uniform(-1.2, 1) * (soft - sheet.integrals)
    for side in (1, -1):  # as would the place where its CTs end
        if rng.random() < 0.13:
            sheet.end_at(side * rng.uniform(20, 120), side, air=rng.random() < 0.6)
    if rng.random() < 0.2:  # a noisy CT or panel
        sheet.integrals *= 1 + rng.uniform(0, 0.008) * sheet.smooth_noise(rng.uniform(3, 6))
    sheet.integrals *= np.float32(rng.uniform(0.8, 1.25))


def _other_phantoms(sheet: Sheet) -> None:
    """Over half give way to kinds that are no volume, and all get a real panel's blemishes."""
    rng = sheet.rng
    painters = (sheet.add_flat_phantom, sheet.add_round_phantom, sheet.add_small_field)
    choice = rng.choice(5, p=(0.25, 0.12, 0.11, 0.03, 0.49))
    if choice <= len(painters):
        sheet.integrals[:] = rng.uniform(0, 1)
    if choice < len(painters):
        painters[choice]()
    for grain_mm in (rng.uniform(3, 10), rng.uniform(40, 200)):
        if rng.random() < 0.5:
            strength = 10 ** rng.uniform(-2.5, -0.7 if choice in (2, 3) else -1.3)
            sheet.integrals += strength * sheet.smooth_noise(grain_mm)
    if rng.random() < 0.4:  # the heel effect, or the edge of a stand
        across_mm, _ = sheet.axes_mm(rng.choice([0, np.pi / 2]))
        sheet.integrals += rng.uniform(0, 0.3) * (
            1 + np.tanh(across_mm / 10 ** rng.uniform(0.5, 2.3))
        )


def _beam(rng: np.random.Generator, radiograph: bool) -> Beam:
    beam = Beam.draw(rng, rng.uniform(50, 200))
    choice = rng.random()
    if choice < 0.15:
        return Beam()
    if choice < 0.3:
        return Beam(10 ** rng.uniform(3.2, 6), scatter=beam.scatter * rng.integers(2))
    if radiograph:
        return replace(beam, couch=None, bow_tie=0.0, scatter=beam.scatter / 2)
    return replace(beam, couch=beam.couch if rng.random() < 0.8 else None)


def _targets(label: int, above_mm: NDArray[np.float64]) -> Floats:
    targets = np.zeros(OUTPUTS, np.float32)
    if label < LIMB:
        targets[:LIMB] = np.diff(ndtr(above_mm / LABEL_ERROR_MM), prepend=0, append=1)
    else:
        targets[label] = 1
        targets[UPSIDE_DOWN] = np.nan
        targets[INVERTED] = np.nan if label == NO_PATIENT else 0
    return targets


def _known_distances(label: int, above_mm: NDArray[np.float64]) -> Floats:
    """A limit outside the CT is known to be far if a typical body has it well out of view."""
    known = np.flatnonzero(np.isfinite(above_mm))
    if label >= LIMB:
        return np.full(LIMITS, np.nan, np.float32)
    distances_mm = np.full(LIMITS, np.nan)
    depths_mm = np.cumsum([0, *_TYPICAL_GAPS_MM])
    for limit in range(LIMITS):
        if limit in known:
            distances_mm[limit] = above_mm[limit]
        elif known.size:
            nearest = known[np.abs(known - limit).argmin()]
            likely_mm = above_mm[nearest] + depths_mm[limit] - depths_mm[nearest]
            distances_mm[limit] = likely_mm if abs(likely_mm) > 160 else np.nan
        elif limit not in (label - 1, label):
            distances_mm[limit] = np.sign(above_mm[limit]) * 1000
    return distances_mm.astype(np.float32)


def _sometimes_wrong_way(example: Example, rng: np.random.Generator) -> Example:
    """The network is asked mainly to notice, so that the frame can be put right."""
    choice, frame = rng.random() / WRONG_WAY_SHARE, example.frame
    is_patient = not example.targets[NO_PATIENT]
    if choice >= (2 if is_patient else 10):
        return example
    targets = 0.3 * example.targets  # enough for it to stay a patient
    targets[UPSIDE_DOWN] = np.nan
    if choice < 1 or not is_patient:
        intensity = frame.intensity.max() * (1 + 10 ** rng.uniform(-4, 0)) - frame.intensity
        targets[INVERTED] = 1
    else:
        intensity = frame.intensity[::-1]
        targets[INVERTED], targets[UPSIDE_DOWN] = 0, 1
    unknown = np.full(LIMITS, np.nan, np.float32)
    frame = replace(frame, intensity=intensity)
    return Example(frame, targets if is_patient else example.targets, unknown)
