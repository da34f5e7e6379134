"""Training the region model from a folder of CTs, and writing a model's folder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import numpy as np

from isowatch.learning.cards import write_with_card
from isowatch.learning.patients import subject_record
from isowatch.learning.region_batches import draw_batch
from isowatch.learning.region_calibration import UNFITTED, fit_calibration
from isowatch.learning.region_examples import Example, examples_of, training_examples
from isowatch.learning.region_network import (
    WEIGHTS_FILE,
    build_network,
    class_loss,
    distance_loss,
    serving_part,
)
from isowatch.learning.training import CHECKPOINTS, Schedule, digest, export_onnx, train
from isowatch.models import StoredModel
from isowatch.region.labeller import MODEL_KIND, RegionLabeller
from isowatch.region.spans import dominant_region
from isowatch.simulate.collection import evaluation_scans, read_split

STEPS = 7_000
SCANS = 7_000
VALIDATION_SCANS_PER_CT = 30


def train_from_cts(ct_folder: Path, out: Path, *, steps: int = STEPS, seed: int = 0) -> StoredModel:
    """Train on the manifest's `train` split and calibrate on its `validation` split."""
    training, validation = read_split(ct_folder, "train"), read_split(ct_folder, "validation")
    scans = min(SCANS, 4 * steps)  # a short run would never draw more
    examples = training_examples(training, scans, seed)
    keras.utils.set_random_seed(seed)
    network = build_network()
    train(
        network,
        [class_loss, distance_loss],
        lambda rng: draw_batch(examples, rng),
        Schedule(steps, learning_rate=3e-3, weight_decay=0.08, seed=seed),
        out / CHECKPOINTS,
        data_id=digest([scans, [subject.id for subject in training]]),
    )
    per_ct = min(VALIDATION_SCANS_PER_CT, scans)
    cases = evaluation_scans(validation, "validation", per_ct)
    held_out = list(examples_of(case.scan for case in cases))
    description = {
        "name": "region",
        "calibration": asdict(UNFITTED),
        "training": {
            "steps": steps,
            "scans": len(examples),
            "seed": seed,
            **subject_record(training, validation),
        },
    }
    return write_model(network, out, description, held_out, {"validation_cts": held_out})


def write_model(
    network: keras.Model,
    out: Path,
    description: dict[str, Any],
    held_out: Sequence[Example],
    checks: Mapping[str, Sequence[Example]],
    before: RegionLabeller | None = None,
) -> StoredModel:
    """Export the network, calibrate the export on `held_out`, and score it on each check."""
    # A copy that was never compiled saves no optimiser state, which would treble the file.
    bare = build_network()
    bare.set_weights(network.get_weights())
    bare.save_weights(out / WEIGHTS_FILE)
    example = held_out[0].slabs.levels[None].astype(np.float32)
    export_onnx(serving_part(bare), out / "model.onnx", example)

    description = {"kind": MODEL_KIND, **description}
    labeller = RegionLabeller(StoredModel(out, description, version=""))
    labeller.calibration = fit_calibration(labeller, held_out)
    description["calibration"] = asdict(labeller.calibration)
    description["checks"] = {
        name: {"scans": len(examples), "right": count_right(labeller, examples)}
        | ({"right_before": count_right(before, examples)} if before else {})
        for name, examples in checks.items()
    }
    return write_with_card(out, description)


def count_right(labeller: RegionLabeller, examples: Sequence[Example]) -> int:
    """`uncertain` is wrong on a patient, and right on anything else."""
    return sum(
        labeller.label_slabs(example.slabs).region
        == (dominant_region(example.spans) if example.spans else None)
        for example in examples
    )
