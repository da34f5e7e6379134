"""Training the projection model from a folder of CTs, and writing a model's folder."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from typing import Any

import keras
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from isowatch.errors import InputError
from isowatch.formats.files import file_digest
from isowatch.geometry.projection import Frame
from isowatch.learning import projection_network as networks
from isowatch.learning.cards import write_with_card
from isowatch.learning.patients import patient_digest, site_record, subject_record, trained_on
from isowatch.learning.projection_cases import NO_REGION, Case, phantom_cases, simulated_cases
from isowatch.learning.projection_evaluation import evaluate
from isowatch.learning.projection_examples import Examples
from isowatch.learning.projection_sources import ct_sources, synthetic_sources
from isowatch.learning.training import (
    CHECKPOINTS,
    DrawBatch,
    Schedule,
    digest,
    export_onnx,
    fastest_precision,
    train,
)
from isowatch.models import StoredModel
from isowatch.projection.classifier import MODEL_KIND, FrameLabel, ProjectionClassifier, label_of
from isowatch.projection.normalise import CHANNELS, GRID, to_grid
from isowatch.projection.regions import CLASSES, REGIONS
from isowatch.simulate.cbct_source import landmark_heights
from isowatch.simulate.collection import Subject, read_split

STEPS = 8_000
BATCH = 32
CURVE_SHARES = (0.1, 0.35, 1.0)
PROCEDURAL_PATIENTS, PHANTOMS = 20, 200


@dataclass(frozen=True)
class Recipe:
    steps: int = STEPS
    seed: int = 0
    trunk: Path | None = None  # a pretrained ResNet-18
    start: StoredModel | None = None  # or else a whole model to go on from
    learning_rate: float = 6e-4

    def fit(self, draw: DrawBatch, out: Path, data_id: object) -> keras.Model:
        keras.utils.set_random_seed(self.seed)
        with fastest_precision():
            precision = keras.config.dtype_policy().name
        network = networks.build_network(precision)  # for the trunk alone
        if self.start:
            networks.load_weights(network, self.start.path)
        elif self.trunk:
            networks.load_trunk(network, self.trunk)
        origin = self.start.version if self.start else self.trunk and file_digest(self.trunk)
        train(
            network,
            [networks.class_loss, networks.vote_loss],
            draw,
            Schedule(self.steps, self.learning_rate, weight_decay=0.05, seed=self.seed),
            out / CHECKPOINTS,
            data_id=digest([data_id, origin]),
        )
        bare = networks.build_network()
        bare.set_weights(network.get_weights())
        return bare


def train_from_cts(ct_folder: Path, out: Path, recipe: Recipe, curve_steps: int = 0) -> StoredModel:
    """Train on the manifest's `train` split and calibrate on its `validation` split.

    With `curve_steps`, shorter runs on shares of the training CTs give a learning curve.
    """
    training, validation = read_split(ct_folder, "train"), read_split(ct_folder, "validation")
    start = recipe.start
    trained_before = trained_on(start) if start else set()
    for subject in validation:
        if patient_digest(subject.subject) in trained_before:
            raise InputError(
                f"The starting model trained on {subject.subject}, who is for validation."
            )
    rng = np.random.default_rng(recipe.seed)
    scale = min(1.0, recipe.steps / 500)  # a short run would never draw more
    synthetic = list(
        synthetic_sources(ceil(scale * PROCEDURAL_PATIENTS), ceil(scale * PHANTOMS), rng)
    )
    real = {subject.id: ct_sources([subject], rng) for subject in training}

    def fit(subjects: Sequence[Subject], steps: int) -> keras.Model:
        ids = [subject.id for subject in subjects]
        examples = Examples([source for id_ in ids for source in real[id_]] + synthetic)
        return replace(recipe, steps=steps).fit(lambda r: examples.batch(r, BATCH), out, ids)

    network = fit(training, recipe.steps)
    held_out = [*simulated_cases(validation, 1.3 * scale), *phantom_cases(ceil(12 * scale))]
    curve = []
    for share in CURVE_SHARES if curve_steps else ():
        subjects = _share_of(training, share)
        figures = evaluate(_keras_classifier(fit(subjects, curve_steps)), held_out).figures
        point: dict[str, Any] = {"cts": len(subjects), "steps": curve_steps}
        for measure in ("precision", "recall"):
            estimates = {name: getattr(m, measure) for name, m in figures.regions.items()}
            point[measure] = {name: e and round(e.value, 4) for name, e in estimates.items()}
        curve.append(point)
    before = start.description.get("training", {}) if start else {}
    description = {
        "name": "projection",
        "training": {
            "steps": recipe.steps,
            "frames": recipe.steps * BATCH,
            "seed": recipe.seed,
            "pretrained_trunk": bool(recipe.trunk or before.get("pretrained_trunk")),
            "started_from": start and start.version,
            **subject_record(training, validation, start),
        },
        **(site_record(start, (), start.description.get("held_out", ())) if start else {}),
        "learning_curve": curve,
    }
    return write_model(network, out, description, held_out, start)


def write_model(
    network: keras.Model,
    out: Path,
    description: dict[str, Any],
    held_out: Sequence[Case],
    before: StoredModel | None = None,
) -> StoredModel:
    """Export the network, then calibrate and score the export on `held_out`."""
    networks.save_weights(network, out)
    example = np.random.default_rng(0).standard_normal((2, GRID, GRID, CHANNELS), np.float32)
    export_onnx(networks.serving_part(network), out / "model.onnx", example)
    description = {"kind": MODEL_KIND, **description, "temperature": 1.0}
    classifier = ProjectionClassifier(StoredModel(out, description, version=""))
    classifier.temperature = description["temperature"] = _temperature(classifier, held_out)
    scored = {"right": classifier} | (
        {"right_before": ProjectionClassifier(before)} if before else {}
    )
    check: dict[str, int] = {}
    description["held_out_frames"] = check
    for name, judged in scored.items():
        frames = evaluate(judged.classify, held_out).frames
        check |= {"frames": len(frames), name: sum(outcome.right for outcome in frames)}
    return write_with_card(out, description)


def _temperature(classifier: ProjectionClassifier, cases: Sequence[Case]) -> float:
    """Never under one: a few held-out patients without a miss must not make it bolder."""
    logits, truths = [], []
    for known in (k for case in cases for k in case.frames if k.region != NO_REGION):
        if (outputs := classifier.classify(known.frame).outputs) is not None:
            logits.append(np.log(outputs[:CLASSES] + 1e-30))
            truths.append(REGIONS.index(known.region))
    if not truths:
        return 1.0

    def surprise(temperature: float) -> float:
        logs = log_softmax(np.array(logits) / temperature, axis=1)
        return float(-logs[np.arange(len(truths)), truths].mean())

    return round(float(minimize_scalar(surprise, bounds=(1, 4)).x), 2)


def _keras_classifier(network: keras.Model) -> Callable[[Frame], FrameLabel]:
    return lambda frame: label_of(network.predict_on_batch(to_grid(frame).channels()[None])[0][0])


def _share_of(subjects: Sequence[Subject], share: float) -> list[Subject]:
    """The same share of each kind of CT, as told by its highest and lowest landmark."""
    kinds = defaultdict(list)
    for subject in subjects:
        known = np.flatnonzero(np.isfinite(landmark_heights(subject.landmarks))).tolist()
        kinds[tuple(index // 3 for index in known[:1] + known[-1:])].append(subject)
    return [s for alike in kinds.values() for s in alike[: ceil(share * len(alike))]]
