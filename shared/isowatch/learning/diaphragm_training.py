"""Training the diaphragm model from a folder of CTs, and writing a model's folder."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from isowatch.learning.cards import write_with_card
from isowatch.learning.diaphragm_batches import draw_batch
from isowatch.learning.diaphragm_examples import training_examples
from isowatch.learning.diaphragm_network import build_network, loss
from isowatch.learning.muon import ConvolutionMuon
from isowatch.learning.patients import subject_record
from isowatch.learning.training import (
    CHECKPOINTS,
    Schedule,
    digest,
    export_onnx,
    fastest_precision,
    train,
)
from isowatch.models import StoredModel
from isowatch.simulate.collection import read_split

STEPS = 16_000
FRAMES = 28_000


def train_from_cts(ct_folder: Path, out: Path, *, steps: int = STEPS, seed: int = 0) -> StoredModel:
    """Train on the manifest's `train` split."""
    subjects = read_split(ct_folder, "train")
    frames = min(FRAMES, 10 * steps)  # a short run would never draw more
    examples = training_examples(subjects, frames, seed)
    keras.utils.set_random_seed(seed)
    with fastest_precision():
        network = build_network()
    train(
        network,
        loss,
        lambda rng: draw_batch(examples, rng),
        Schedule(steps, learning_rate=2e-3, weight_decay=0.1, seed=seed),
        out / CHECKPOINTS,
        data_id=digest([frames, [subject.id for subject in subjects]]),
        optimizer_class=ConvolutionMuon,
    )
    exact = build_network()
    exact.set_weights(network.get_weights())
    export_onnx(exact, out / "model.onnx", draw_batch(examples, np.random.default_rng(seed))[0])
    description: dict[str, Any] = {
        "kind": "diaphragm",
        "name": "diaphragm",
        "training": {
            "steps": steps,
            "frames": len(examples),
            "seed": seed,
            **subject_record(subjects),
        },
    }
    return write_with_card(out, description)
