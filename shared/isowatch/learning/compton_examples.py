"""Labelled Compton events, and the balanced batches that the networks learn from."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from tqdm import tqdm

from isowatch.compton.camera import Beam, Camera, Crystals, Readout
from isowatch.compton.classifier import DOUBLES, Multiplicity
from isowatch.compton.events import (
    CLASS_RELATED_HITS,
    CLASS_SLOTS,
    Floats,
    Hits,
    Labels,
    reordered,
)
from isowatch.compton.features import ordering_features
from isowatch.compton.kinematics import ELECTRON_MEV
from isowatch.compton.sensitivity import locate_source_mm
from isowatch.errors import InputError
from isowatch.simulate.compton.crystals import detect
from isowatch.simulate.compton.readout import delivery_time_us, modules_of, read_out
from isowatch.simulate.compton.source import CAPTURE_MEV, Target, photons_at_camera

SOURCE_JITTER_MM = 10.0
FEWEST_OF_A_KIND = 20
ONE_MODULE_SHARE = 0.08
MOST_STRAYS = 0.08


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

    def require_enough(self, multiplicity: Multiplicity) -> None:
        counts = {
            "true pairs (124 to 324, 12 or 21)": len(self._with_related[2]),
            "unrelated hits (a 4 in the label)": len(self._lone),
        }
        if multiplicity is not DOUBLES:
            counts["true triples (123 to 321)"] = len(self._with_related[3])
        for name, count in counts.items():
            if count < FEWEST_OF_A_KIND:
                raise InputError(
                    f"Training needs {FEWEST_OF_A_KIND} {name} besides the fifth "
                    f"that it holds out, and has {count}."
                )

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


def varied_target(rng: Generator) -> Target:
    return Target(
        beam_mev=rng.triangular(70, 150, 250),
        material=rng.choice(["hdpe", "water"]),
        annihilation_gammas=rng.uniform(0, 1),
        capture_gammas=rng.uniform(0, 0.15),
    )


def varied_camera(entrance_z_mm: float, electron_tracks: bool, rng: Generator) -> Camera:
    """Without dead time, which only thins the events. Some are read out as one module."""
    sharp = rng.random() < (0.3 if electron_tracks else 0.7)
    blur = 0 if sharp else rng.uniform(0.3, 1.7)
    usual = Readout()
    readout = Readout(
        noise_mev=blur * usual.noise_mev,
        relative_energy_blur=blur * usual.relative_energy_blur,
        position_blur_mm=blur * usual.position_blur_mm,
        dead_per_pixel_us=0,
        reset_us=0,
    )
    side, layers = (8, 2) if rng.random() < ONE_MODULE_SHARE else (2, 1)
    pixel_mm = 0.1 if sharp and not electron_tracks else 2  # such simulators keep close hits apart
    crystals = Crystals(pixel_mm=pixel_mm, per_module_side=side, layers_per_module=layers)
    return Camera(crystals=crystals, readout=readout, beam=Beam(entrance_z_mm=entrance_z_mm))


def varied_photons(
    camera: Camera, target: Target, protons: float, reuses: int, rng: Generator
) -> NDArray[np.float64]:
    """Each photon `reuses` times, with a spectrum as from a thinner or thicker patient.

    A few are strays from the room, which start anywhere in the camera and count as captures.
    """
    photons = photons_at_camera(camera, target, protons, rng)
    soft = photons[:, 0] < ELECTRON_MEV
    photons = np.tile(photons[~soft | (rng.random(len(soft)) < rng.uniform(0.2, 1.2))], (reuses, 1))
    strays = np.flatnonzero(rng.random(len(photons)) < rng.uniform(-0.03, MOST_STRAYS))
    for axis, faces_mm in enumerate(camera.crystals.faces, start=1):
        photons[strays, axis] = rng.uniform(faces_mm[0], faces_mm[-1], len(strays))
    directions = rng.standard_normal((len(strays), 3))
    photons[strays, 4:7] = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    photons[strays, 7] = CAPTURE_MEV
    return photons


def window_time_us(protons: float, kmu_per_min: float, camera: Camera) -> float:
    """A delivery's length, stretched so that any camera's module sees the default one's rate."""
    crystals = camera.crystals
    size = crystals.per_module_side**2 * crystals.layers_per_module / 4
    return delivery_time_us(protons, kmu_per_min) * size


def simulated_events(
    deliveries: int, rng: Generator, *, electron_tracks: bool
) -> tuple[Hits, Labels, Floats]:
    """Hits, labels and the source's z, from many beams, targets and degrees of blur."""
    parts = []
    protons, reuses = 3e7, 3 if electron_tracks else 8
    for _ in tqdm(range(deliveries), "Simulating"):
        target = varied_target(rng)
        entrance_z_mm = target.range_mm + rng.uniform(-60, 40)
        camera = varied_camera(entrance_z_mm, electron_tracks, rng)
        photons = varied_photons(camera, target, protons, reuses, rng)
        pixels = detect(camera, photons, rng, electron_tracks=electron_tracks)
        events = read_out(camera, pixels, window_time_us(protons * reuses, 10, camera), rng)
        source_z_mm = np.full(len(events.hits), locate_source_mm(events.hits, camera), np.float32)
        parts.append((events.hits, events.labels, source_z_mm))
    hits, labels, source_z_mm = (np.concatenate(column) for column in zip(*parts, strict=True))
    return hits, labels, source_z_mm
