"""Labelled Compton events, and the balanced batches that the networks learn from."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from tqdm import tqdm

from isowatch.compton.camera import Beam, Camera, Readout
from isowatch.compton.classifier import DOUBLES, Multiplicity
from isowatch.compton.crossings import find_crossings, pile_up
from isowatch.compton.events import (
    CLASS_RELATED_HITS,
    CLASS_SLOTS,
    Floats,
    Hits,
    Labels,
    merge_deposits,
    reordered,
)
from isowatch.compton.features import ordering_features
from isowatch.compton.kinematics import ELECTRON_MEV
from isowatch.compton.origins import broad_densities, middle_z_mm
from isowatch.compton.sensitivity import locate_source_mm, standoff_mm
from isowatch.errors import InputError
from isowatch.simulate.compton.crystals import detect
from isowatch.simulate.compton.readout import delivery_time_us, modules_of, read_out
from isowatch.simulate.compton.source import CAPTURE_MEV, Target, photons_at_camera

SOURCE_JITTER_MM = 10.0
FEWEST_OF_A_KIND = 20
SPREAD_MM = 700.0


class Examples:
    """Events taken apart into true triples, true pairs and lone hits.

    Chance joins unrelated hits, so a batch joins them afresh: pairs and lone hits of one module
    make endless double-to-triples, false triples and false doubles.
    """

    def __init__(self, hits: Hits, labels: Labels, source_z_mm: Floats, camera: Camera) -> None:
        self._camera = camera
        self._hits, self._source_z_mm = reordered(hits, CLASS_SLOTS[labels]), source_z_mm
        related = CLASS_RELATED_HITS[labels]
        self._with_related = {count: np.flatnonzero(related == count) for count in (3, 2)}
        lone = (np.arange(3) >= related[:, None]) & np.isfinite(self._hits[:, :, 0])
        modules = modules_of(self._hits[lone], camera.crystals)
        by_module = np.argsort(modules, kind="stable")
        self._lone, self._lone_modules = self._hits[lone][by_module], modules[by_module]
        self._lone_source_z_mm = source_z_mm[np.nonzero(lone)[0]][by_module]
        counts = {
            "true triples (123 to 321)": len(self._with_related[3]),
            "true pairs (124 to 324, 12 or 21)": len(self._with_related[2]),
            "unrelated hits (a 4 in the label)": len(self._lone),
        }
        for name, count in counts.items():
            if count < FEWEST_OF_A_KIND:
                raise InputError(f"Training needs {FEWEST_OF_A_KIND} {name}, and has {count}.")

    @classmethod
    def of_one_beam(cls, hits: Hits, labels: Labels, camera: Camera) -> "Examples":
        source_z_mm = np.full(len(hits), locate_source_mm(hits, camera), dtype=np.float32)
        return cls(hits, labels, source_z_mm, camera)

    def draw(self, multiplicity: Multiplicity, count: int, rng: Generator) -> tuple[Floats, Labels]:
        """Features and classes. One ordering of each kind does: the network treats all alike."""
        kinds = rng.choice(len(multiplicity.kinds), count, p=multiplicity.balanced_shares)
        related = np.array([2, 1] if multiplicity is DOUBLES else [3, 2, 1])[kinds]
        lone = rng.integers(len(self._lone), size=count)
        hits = np.repeat(self._lone[lone, None], 3, axis=1)
        source_z_mm = self._lone_source_z_mm[lone]
        for size, events in self._with_related.items():
            drawn = rng.choice(events, (related == size).sum())
            hits[related == size] = self._hits[drawn]
            source_z_mm[related == size] = self._source_z_mm[drawn]
        modules = modules_of(hits[:, 0], self._camera.crystals)
        first, end = (np.searchsorted(self._lone_modules, modules, s) for s in ("left", "right"))
        for slot in (1, 2):
            others = (first + rng.random(count) * (end - first)).astype(np.int64)
            hits[related <= slot, slot] = self._lone[others[related <= slot] % len(self._lone)]
        if multiplicity is DOUBLES:
            hits[:, 2] = np.nan
        source_z_mm += rng.normal(0, SOURCE_JITTER_MM, count)
        classes = np.searchsorted(multiplicity.kind_of_class, kinds)
        return ordering_features(hits, self._camera, source_z_mm), classes


def _varied_target(rng: Generator) -> Target:
    return Target(
        beam_mev=rng.triangular(70, 150, 250),
        material=rng.choice(["hdpe", "water"]),
        annihilation_gammas=rng.uniform(0, 1),
        capture_gammas=rng.uniform(0, 0.15),
    )


def _varied_camera(entrance_z_mm: float, sharp_share: float, rng: Generator) -> Camera:
    """Without dead time, which only thins the events."""
    blur = 0 if rng.random() < sharp_share else rng.uniform(0.3, 1.7)
    usual = Readout()
    readout = Readout(
        noise_mev=blur * usual.noise_mev,
        relative_energy_blur=blur * usual.relative_energy_blur,
        position_blur_mm=blur * usual.position_blur_mm,
        dead_per_pixel_us=0,
        reset_us=0,
    )
    return Camera(readout=readout, beam=Beam(entrance_z_mm=entrance_z_mm))


def simulated_events(
    deliveries: int, rng: Generator, *, electron_tracks: bool
) -> tuple[Hits, Labels, Floats]:
    """Hits, labels and the source's z, from many beams, targets and degrees of blur."""
    parts = []
    protons, reuses = 5e7, 1 if electron_tracks else 6
    for _ in tqdm(range(deliveries), "Simulating"):
        target = _varied_target(rng)
        entrance_z_mm = target.range_mm + rng.uniform(-60, 40)
        camera = _varied_camera(entrance_z_mm, 0.3 if electron_tracks else 0.7, rng)
        photons = np.tile(photons_at_camera(camera, target, protons, rng), (reuses, 1))
        pixels = detect(camera, photons, rng, electron_tracks=electron_tracks)
        events = read_out(camera, pixels, delivery_time_us(protons * reuses, 10), rng)
        source_z_mm = np.full(len(events.hits), locate_source_mm(events.hits, camera), np.float32)
        parts.append((events.hits, events.labels, source_z_mm))
    hits, labels, source_z_mm = (np.concatenate(column) for column in zip(*parts, strict=True))
    return hits, labels, source_z_mm


@dataclass(frozen=True)
class OriginExamples:
    """Crossings, event by event, with the place where each event's gamma was born."""

    first_rows: NDArray[np.int64]  # of each event, and one past the last
    features: Floats
    # The miss in mm, then the density per mm of each broad shape at the true origin.
    truth: Floats


def simulated_origins(deliveries: int, rng: Generator) -> OriginExamples:
    """From gammas spread evenly along the axis, so that no place is likelier than another."""
    parts = []
    protons, reuses = 3e7, 6
    for _ in tqdm(range(deliveries), "Simulating"):
        camera = _varied_camera(0, 0.35, rng)
        photons = np.tile(photons_at_camera(camera, _varied_target(rng), protons, rng), (reuses, 1))
        moves_mm = rng.uniform(-SPREAD_MM, SPREAD_MM, len(photons)) - photons[:, 8]
        photons[:, [3, 8]] += moves_mm[:, None]
        pixels = detect(camera, photons, rng, electron_tracks=rng.random() < 0.75)
        kmu_per_min = np.exp(rng.uniform(np.log(8), np.log(700)))  # over a far longer source
        events = read_out(camera, pixels, delivery_time_us(protons * reuses, kmu_per_min), rng)

        merged = merge_deposits(events.hits)
        found = find_crossings(merged, pile_up(merged), camera)
        leading = found.event, CLASS_SLOTS[events.labels[found.event], 0]
        origin_z_mm = events.origin_z_mm[leading]
        along_mm = found.side * (origin_z_mm - middle_z_mm(merged[found.event]))
        densities = broad_densities(along_mm, camera)
        # Gammas that are not prompt, and chance events, must come out as saying nothing.
        silent = np.isin(events.initial_mev[leading], np.float32([ELECTRON_MEV, CAPTURE_MEV]))
        silent |= CLASS_RELATED_HITS[events.labels[found.event]] == 0
        anywhere = rng.random(len(merged)).clip(1e-3, 1 - 1e-3)[found.event[silent]] * 2 - 1
        random_mm = standoff_mm(camera) * anywhere / np.sqrt(1 - anywhere**2)
        densities[silent] = broad_densities(found.side[silent] * random_mm, camera)
        origin_z_mm[silent] = middle_z_mm(merged[found.event[silent]]) + random_mm
        truth = np.column_stack([origin_z_mm - found.z_mm, densities]).astype(np.float32)
        sizes = np.unique(found.event, return_counts=True)[1]
        parts.append((sizes, found.features.copy(), truth))
    sizes, features, truth = (np.concatenate(column) for column in zip(*parts, strict=True))
    return OriginExamples(np.concatenate([[0], sizes.cumsum()]), features, truth)
