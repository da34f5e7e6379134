"""Fine-tuning the projection model on a site's own series."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from isowatch.errors import InputError
from isowatch.geometry.projection import Frame, PanelGeometry
from isowatch.learning.patients import hold_out, patient_digest, site_record, trained_on
from isowatch.learning.projection_cases import NO_REGION, Case, KnownFrame
from isowatch.learning.projection_clutter import Sheet
from isowatch.learning.projection_examples import Example, Examples, as_batch
from isowatch.learning.projection_sources import synthetic_sources
from isowatch.learning.projection_training import BATCH, Recipe, write_model
from isowatch.models import StoredModel
from isowatch.projection.normalise import GRID, GRID_MM, to_grid
from isowatch.projection.regions import LIMITS, NO_PATIENT, OUTPUTS, REGIONS

STEPS = 300
LEARNING_RATE = 6e-5
FEWEST_PATIENTS = 4
HELD_OUT_SHARE = 0.25


def fine_tune(
    cases: Iterable[Case], start: StoredModel, out: Path, steps: int = STEPS, seed: int = 0
) -> StoredModel:
    """Half of each batch is synthetic, so that classes which the site lacks are not forgotten."""
    small = [
        replace(case, subject=patient_digest(case.subject), frames=_shrunk(case.frames))
        for case in cases
    ]
    labels = {(case.subject, known.region) for case in small for known in case.frames}
    patients = {patient for patient, _ in labels}
    if len(patients) < FEWEST_PATIENTS:
        raise InputError(f"Fine-tuning needs {FEWEST_PATIENTS} patients, not {len(patients)}.")
    held_out = hold_out(labels, trained_on(start), HELD_OUT_SHARE)
    by_region: dict[str, list[KnownFrame]] = defaultdict(list)
    for known in (k for case in small if case.subject not in held_out for k in case.frames):
        by_region[known.region].append(known)
    pools = list(by_region.values())
    scale = min(1.0, steps / STEPS)
    rng = np.random.default_rng(seed)
    synthetic = Examples(list(synthetic_sources(ceil(12 * scale), ceil(60 * scale), rng)))

    def draw(rng: np.random.Generator) -> tuple[Any, Any]:
        chosen = (pools[at] for at in rng.integers(len(pools), size=BATCH // 2))
        real = [_varied(pool[rng.integers(len(pool))], rng) for pool in chosen]
        return as_batch(real + [synthetic.draw(rng) for _ in real])

    contents = [[k.region, float(k.frame.intensity.sum())] for pool in pools for k in pool]
    network = Recipe(steps, seed, start=start, learning_rate=LEARNING_RATE).fit(draw, out, contents)
    description = {
        "name": out.resolve().name,
        "training": start.description["training"],
        "fine_tuning": {
            "started_from": start.version,
            "steps": steps,
            "series": sum(case.subject not in held_out for case in small),
            "patients": len(patients - held_out),
        },
        **site_record(start, patients, held_out),
    }
    return write_model(
        network, out, description, [c for c in small if c.subject in held_out], start
    )


def _shrunk(frames: Iterable[KnownFrame]) -> Sequence[KnownFrame]:
    """At the network's own resolution, so that a whole archive fits in memory."""
    shrunk = []
    for known in frames:
        with suppress(InputError):
            image = to_grid(known.frame)
            above_mm = (GRID / 2 - image.top - len(image.attenuation) / 2) * GRID_MM
            geometry = PanelGeometry(None, 1000, 1000, (GRID_MM, GRID_MM), (0, above_mm))
            shrunk.append(replace(known, frame=Frame(np.exp(-image.attenuation), geometry)))
    return shrunk


def _varied(known: KnownFrame, rng: np.random.Generator) -> Example:
    sheet = Sheet(-np.log(known.frame.intensity[:, :: rng.choice([-1, 1])]), GRID_MM, rng)
    sheet.warp(rng.normal(0, 0.05), rng.uniform(0, 8))
    sheet.integrals *= rng.uniform(0.8, 1.2) + 0.04 * sheet.smooth_noise(80)
    targets = np.zeros(OUTPUTS, np.float32)
    targets[NO_PATIENT if known.region == NO_REGION else REGIONS.index(known.region)] = 1
    frame = replace(known.frame, intensity=np.exp(-sheet.integrals))
    return Example(frame, targets, np.full(LIMITS, np.nan, np.float32))
