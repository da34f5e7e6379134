"""The baseline: the features, scaling, network and learning rates of Barajas et al. (2023)."""

from typing import Any

import keras
import numpy as np
from keras import layers
from pydantic import Field
from sklearn.preprocessing import MaxAbsScaler, PowerTransformer
from tqdm import trange

from isowatch.compton.events import TRIPLE_CLASSES, Floats, Hits, Labels, is_double
from isowatch.compton.quality import accuracy_report, confusion_counts
from isowatch.errors import InputError
from isowatch.formats.toml_files import Section

FEATURES = 15
STEP_ENDS = (1 / 3, 2 / 3, 5 / 6)  # shares of the epochs after which the learning rate drops


class PaperSettings(Section):
    """The defaults are the paper's. It does not give its batch size."""

    blocks: int = Field(default=64, ge=1, le=256)
    layers_per_block: int = Field(default=8, ge=1, le=32)
    width: int = Field(default=256, ge=1, le=2048)
    dropout: float = Field(default=0.45, ge=0, lt=1)
    epochs: int = Field(default=18_000, ge=1)
    batch_size: int = Field(default=512, ge=1)
    learning_rates: tuple[float, float, float, float] = (1e-3, 1e-4, 1e-5, 1e-6)

    def learning_rate(self, epoch: int) -> float:
        """`epoch` counts from 1."""
        return self.learning_rates[sum(epoch > end * self.epochs for end in STEP_ENDS)]


class PaperScaling:
    """Like columns are scaled as one, since any interaction can land in any slot."""

    def __init__(self, triples: Hits) -> None:
        wrapped = triples.reshape(-1, 4)
        self._energy = PowerTransformer("yeo-johnson").fit(wrapped[:, :1])
        self._position = MaxAbsScaler().fit(wrapped[:, 1:])

    def features(self, triples: Hits) -> Floats:
        """Each hit's energy, position and distance to the next hit."""
        wrapped = triples.reshape(-1, 4)
        energy = self._energy.transform(wrapped[:, :1]).reshape(-1, 3, 1)
        position = self._position.transform(wrapped[:, 1:]).reshape(-1, 3, 3)
        distance = np.linalg.norm(position - np.roll(position, -1, axis=1), axis=2, keepdims=True)
        return np.dstack([energy, position, distance]).reshape(-1, FEATURES).astype(np.float32)


def paper_network(settings: PaperSettings) -> keras.Model:
    """A block adds its input after its last activation; a linear layer first widens the input."""
    features = keras.Input((FEATURES,))
    hidden = layers.Dense(settings.width)(features)
    for _ in range(settings.blocks):
        inner = layers.Dense(settings.width, "leaky_relu")(hidden)
        for _ in range(settings.layers_per_block - 1):
            inner = layers.Dropout(settings.dropout)(inner)
            inner = layers.Dense(settings.width, "leaky_relu")(inner)
        hidden = hidden + inner
    return keras.Model(features, layers.Dense(len(TRIPLE_CLASSES), "softmax")(hidden))


def paper_answers(
    triples: Hits, labels: Labels, unseen: Hits, settings: PaperSettings, seed: int = 0
) -> Labels:
    """Train the paper's network on the labelled triples, and classify the unseen ones."""
    keras.utils.set_random_seed(seed)
    scaling, network = PaperScaling(triples), paper_network(settings)
    network.compile("adam", "sparse_categorical_crossentropy", steps_per_execution=32)
    with trange(settings.epochs, desc="Training", unit=" epochs", mininterval=1) as bar:
        callbacks = [
            keras.callbacks.LearningRateScheduler(lambda done: settings.learning_rate(done + 1)),
            keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: bar.update()),
        ]
        features = scaling.features(triples)
        network.fit(features, labels, settings.batch_size, settings.epochs, 0, callbacks)
    return np.asarray(network.predict(scaling.features(unseen), 4096, 0).argmax(axis=1))


def held_out_report(
    hits: Hits, labels: Labels, settings: PaperSettings, seed: int
) -> dict[str, dict[str, Any]]:
    triples = np.random.default_rng(seed).permutation(np.flatnonzero(~is_double(hits)))
    held, used = np.split(triples, [len(triples) // 5])
    if not len(held):
        raise InputError("The paper's network classifies triples, and the table has too few.")
    answers = paper_answers(hits[used], labels[used], hits[held], settings, seed)
    return accuracy_report(confusion_counts(hits[held], labels[held], answers))
