"""A Compton model from simulation alone, and fitted to a camera's labelled events."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import keras
import numpy as np

from isowatch.compton.camera import Camera
from isowatch.compton.classifier import (
    DOUBLES,
    MULTIPLICITIES,
    STYLES,
    TRIPLES,
    Classifier,
    Multiplicity,
    check_model,
)
from isowatch.compton.events import FIRST_DOUBLE, Hits, Labels
from isowatch.compton.features import FEATURES
from isowatch.compton.guesses import GUESS_FEATURES
from isowatch.compton.quality import accuracy_report, confusion_counts
from isowatch.learning.cards import write_description
from isowatch.learning.compton_examples import Examples, simulated_events
from isowatch.learning.compton_networks import copy_style, fit_orderings, ordering_network
from isowatch.learning.compton_origins import fit_origins, origin_network, simulated_origins
from isowatch.learning.training import CHECKPOINTS, Schedule, export_onnx
from isowatch.models import StoredModel

OWN_STYLE = STYLES.index("labelled camera")
FOLDS = 5
DELIVERIES, ORIGIN_DELIVERIES = 60, 100
STEPS = {TRIPLES.name: 16000, DOUBLES.name: 4000, "origins": 12000}


def simulated_examples(deliveries: int, seed: int) -> list[Examples]:
    """One set for each of the simulated styles."""
    return [
        Examples(
            *simulated_events(
                deliveries, np.random.default_rng([seed, tracks]), electron_tracks=tracks
            ),
            Camera(),
        )
        for tracks in (True, False)
    ]


def train_on_simulation(
    simulated: Sequence[Examples], out: Path, *, seed: int = 0, effort: float = 1
) -> StoredModel:
    """All three networks, with the weights that `fit_to_camera` starts from."""
    checkpoints = out / CHECKPOINTS

    def schedule(name: str, learning_rate: float) -> Schedule:
        return Schedule(round(effort * STEPS[name]), learning_rate, 0.01, seed, 2000)

    for multiplicity in MULTIPLICITIES:
        keras.utils.set_random_seed(seed)
        network, name = ordering_network(multiplicity), multiplicity.name
        mix = [(0, simulated[0], 224), (1, simulated[1], 288)]
        fit_orderings(network, multiplicity, mix, schedule(name, 5e-3), checkpoints, name)
        bare = ordering_network(multiplicity)  # without the optimiser's state
        bare.set_weights(network.get_weights())
        bare.save_weights(out / f"{name}.weights.h5")
        _export(bare, out / f"{name}.onnx")

    keras.utils.set_random_seed(seed)
    network, rng = origin_network(), np.random.default_rng([seed, 2])
    examples = simulated_origins(max(1, round(effort * ORIGIN_DELIVERIES)), rng)
    fit_origins(network, examples, schedule("origins", 4e-3), checkpoints)
    _export(network, out / "origins.onnx")
    return describe(out, {})


def fit_to_camera(
    hits: Hits,
    labels: Labels,
    camera: Camera,
    start: StoredModel,
    out: Path,
    *,
    steps: int | None = None,
    seed: int = 0,
    cross_validate: bool = False,
    rehearsed: Sequence[Examples] = (),
) -> StoredModel:
    """Fit to all the events, and measure a fit to four fifths of them on the rest.

    Each fit starts from weights that have seen only simulation. With the `rehearsed` simulated
    styles the model keeps them, and tells from a table which style it has.
    """
    check_model(start)
    schedule = Schedule(steps or int(np.clip(len(hits) / 25, 50, 4000)), 2e-3, 0.01, seed, 10**6)
    style = {"style": None if rehearsed else STYLES[OWN_STYLE]}
    present = MULTIPLICITIES if (labels < FIRST_DOUBLE).any() else (DOUBLES,)

    def fit(rows: Any, folder: Path) -> None:
        own = Examples.of_one_beam(hits[rows], labels[rows], camera)
        for multiplicity in present:
            own.require_enough(multiplicity)
        for multiplicity in MULTIPLICITIES:
            network = ordering_network(multiplicity)
            network.load_weights(start.path / f"{multiplicity.name}.weights.h5")
            copy_style(network, STYLES.index("point deposits"), OWN_STYLE)
            if multiplicity in present:
                _fit_own_style(network, multiplicity, own, rehearsed, schedule)
            _export(network, folder / f"{multiplicity.name}.onnx")

    fold = np.random.default_rng(seed).permutation(len(hits)) % FOLDS
    counts = []
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for held in range(FOLDS if cross_validate else 1):
            fit(fold != held, folder)
            classifier, unseen = Classifier(describe(folder, style), camera), hits[fold == held]
            answers = classifier.probabilities(unseen, classifier.survey(unseen)).argmax(axis=1)
            counts.append(confusion_counts(unseen, labels[fold == held], answers))
        fit(slice(None), folder)
        for name in ("origins.onnx", "triples.weights.h5", "doubles.weights.h5"):
            shutil.copyfile(start.path / name, folder / name)
        out.mkdir(parents=True, exist_ok=True)
        for file in folder.iterdir():
            shutil.copyfile(file, out / file.name)
    held_out = accuracy_report(np.sum(counts, axis=0))
    return describe(out, {**style, "labelled_events": len(hits), "held_out": held_out})


def describe(folder: Path, details: dict[str, Any]) -> StoredModel:
    description = {
        "kind": "compton",
        "name": "compton-orderings",
        "features": [FEATURES, GUESS_FEATURES],
        **details,
    }
    return write_description(folder, description)


def _fit_own_style(
    network: keras.Model,
    multiplicity: Multiplicity,
    own: Examples,
    rehearsed: Sequence[Examples],
    schedule: Schedule,
) -> None:
    mix = [(OWN_STYLE, own, 192), *((style, known, 160) for style, known in enumerate(rehearsed))]
    with TemporaryDirectory() as checkpoints:  # a fit takes seconds
        fit_orderings(network, multiplicity, mix, schedule, Path(checkpoints), "own")


def _export(network: keras.Model, path: Path) -> None:
    export_onnx(network, path, np.zeros((2, *network.input_shape[1:]), dtype=np.float32))
