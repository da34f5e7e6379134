"""Adapting a region model to a site's own labelled scans."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
from tqdm import tqdm

from isowatch.errors import InputError
from isowatch.geometry.anatomy import Region, RegionSpan
from isowatch.learning.labelled_scans import LabelledScan
from isowatch.learning.patients import hold_out, patient_digest, site_record, trained_on
from isowatch.learning.region_batches import draw_batch
from isowatch.learning.region_examples import (
    Example,
    examples_of,
    non_patient_examples,
    procedural_scans,
    usable_slabs,
)
from isowatch.learning.region_network import class_loss, distance_loss, load_network
from isowatch.learning.region_training import write_model
from isowatch.learning.training import CHECKPOINTS, Schedule, digest, train
from isowatch.models import StoredModel
from isowatch.region.evidence import weigh
from isowatch.region.labeller import RegionLabeller
from isowatch.region.slabs import Slabs
from isowatch.region.spans import REGIONS, dominant_region

STEPS = 300
STEPS_PER_CHECKPOINT = 25
LEARNING_RATE = 1e-4
HELD_OUT_SHARE = 0.2
REHEARSAL_SCANS = 300  # of procedural patients, and as many that are no patient
SITE_SHARE = 0.5  # of each batch; the rest is rehearsal
# Logits added to the site's label, in turn, until that region fills most of the scan.
NUDGES = (0, 1, 2, 4)


@dataclass(frozen=True)
class _SiteScan:
    patient: str  # a digest
    region: Region
    example: Example


def fine_tune(
    scans: Sequence[LabelledScan],
    start: StoredModel,
    out: Path,
    *,
    steps: int = STEPS,
    seed: int = 0,
) -> StoredModel:
    """Train on four patients in five; calibrate and score on the fifth.

    Procedural patients of every region and QA phantoms are rehearsed alongside, so that the model
    keeps `uncertain` and the regions that the site sent none of.
    """
    _need_two({scan.patient_id for scan in scans})
    network, before = load_network(start.path), RegionLabeller(start)
    site, skipped = _read(scans, before)
    _need_two({scan.patient for scan in site}, skipped)
    labels = [(scan.patient, scan.region) for scan in site]
    held_out_patients = hold_out(labels, trained_on(start), HELD_OUT_SHARE)
    training = [scan.example for scan in site if scan.patient not in held_out_patients]
    held_out = [scan.example for scan in site if scan.patient in held_out_patients]

    rng = np.random.default_rng(seed)
    count = min(REHEARSAL_SCANS, 4 * steps)
    rehearsal, unrehearsed = (
        [*examples_of(procedural_scans(size, rng)), *non_patient_examples(size, rng)]
        for size in (count, max(len(REGIONS), count // 5))
    )
    repeats = SITE_SHARE / (1 - SITE_SHARE) * len(rehearsal) / len(training)
    examples = training * math.ceil(repeats) + rehearsal * max(1, round(1 / repeats))

    # A site's few scans would drag the batch statistics, which hold the public CTs' variety.
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False
    contents = [
        (scan.patient, scan.region, hashlib.sha256(scan.example.slabs.levels.tobytes()).hexdigest())
        for scan in site
    ]
    keras.utils.set_random_seed(seed)
    train(
        network,
        [class_loss, distance_loss],
        lambda rng: draw_batch(examples, rng),
        Schedule(steps, LEARNING_RATE, seed=seed, steps_per_checkpoint=STEPS_PER_CHECKPOINT),
        out / CHECKPOINTS,
        data_id=digest([start.version, contents]),
    )

    description = {
        "name": out.resolve().name,
        "calibration": start.description["calibration"],
        "training": start.description.get("training", {}),
        **site_record(start, (scan.patient for scan in site), held_out_patients),
        "fine_tuning": {
            "started_from": f"{start.name} {start.version}",
            "steps": steps,
            "scans": len(training),
            "patients": len({scan.patient for scan in site} - held_out_patients),
            "skipped": len(skipped),
        },
    }
    checks = {"held_out_patients": held_out, "procedural_and_phantom": unrehearsed}
    return write_model(network, out, description, held_out, checks, before)


def _need_two(patients: set[str], skipped: Sequence[str] = ()) -> None:
    if len(patients) < 2:
        raise InputError(
            "Fine-tuning needs usable scans of at least 2 patients, one to train on and one to"
            f" check on, but has {len(patients)}. {' '.join(skipped[:3])}".strip()
        )


def _read(
    scans: Sequence[LabelledScan], labeller: RegionLabeller
) -> tuple[list[_SiteScan], list[str]]:
    """The usable scans, and why each of the others was skipped."""
    site, skipped = [], []
    with tqdm(scans, "Reading scans", unit="scan") as progress:
        for scan in progress:
            try:
                slabs = usable_slabs(scan.load())
                if slabs is None:
                    raise InputError("It holds too little of a body.")
            except InputError as error:
                skipped.append(f"Skipped {scan.name}: {error}")
                progress.write(skipped[-1], file=progress.fp)
                continue
            example = Example(slabs, spans_for_label(slabs, scan.region, labeller))
            site.append(_SiteScan(patient_digest(scan.patient_id), scan.region, example))
    return site, skipped


def spans_for_label(
    slabs: Slabs, region: Region, labeller: RegionLabeller
) -> tuple[RegionSpan, ...]:
    """The model's own spans, moved as little as will make them agree with the site's label.

    A label names only the dominant region. Giving it to every slab would teach the model that
    the shoulders under a neck are head and neck.
    """
    logits = labeller.class_maps(slabs).mean(axis=(1, 2))
    towards_label = np.eye(logits.shape[1])[REGIONS.index(region)]
    for nudge in NUDGES:
        spans = weigh(slabs, logits + nudge * towards_label).spans
        if dominant_region(spans) == region:
            return spans
    return (RegionSpan(region, slabs.from_z_mm, slabs.to_z_mm),)
