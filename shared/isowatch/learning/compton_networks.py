"""The network that scores each ordering of an event, and its training."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from isowatch.compton.classifier import DOUBLES, STYLES, Multiplicity
from isowatch.compton.features import FEATURES
from isowatch.learning.compton_examples import Examples
from isowatch.learning.training import Schedule, train

WIDTH = 64
STYLE_LOSS_WEIGHT = 0.05  # a whole table votes on its style, so a weak vote does


def ordering_network(multiplicity: Multiplicity) -> keras.Model:
    """Scores [event, style, class], and after the classes a score for the style itself.

    Each ordering is scored alone, by the same layers. The false class, which has no order, and the
    style take the mean over the orderings.
    """
    orderings = 2 if multiplicity is DOUBLES else 6
    ordered_kinds = len(multiplicity.kinds) - 1
    features = keras.Input((orderings, FEATURES))
    hidden = layers.Dense(WIDTH, "silu")(ops.reshape(features, (-1, FEATURES)))
    for _ in range(2):
        hidden = hidden + layers.Dense(WIDTH, "silu")(hidden)
    scores = layers.Dense(len(STYLES) * (ordered_kinds + 2), name="scores")(hidden)
    scores = ops.reshape(scores, (-1, orderings, len(STYLES), ordered_kinds + 2))
    scores = ops.transpose(scores, (0, 2, 3, 1))
    ordered = ops.reshape(
        scores[:, :, :ordered_kinds], (-1, len(STYLES), ordered_kinds * orderings)
    )
    unordered = ops.mean(scores[:, :, ordered_kinds:], axis=3)
    return keras.Model(features, ops.concatenate([ordered, unordered], axis=2))


def copy_style(network: keras.Model, source: int, target: int) -> None:
    """Start one style's outputs from another's."""
    layer = network.get_layer("scores")
    weights = layer.get_weights()
    for array in weights:
        by_style = array.reshape(*array.shape[:-1], len(STYLES), -1)
        by_style[..., target, :] = by_style[..., source, :]
    layer.set_weights(weights)


def _ordering_loss(truth: Any, scores: Any) -> Any:
    style, label = truth[:, 0], truth[:, 1]
    own = ops.sum(scores * ops.one_hot(ops.cast(style, "int32"), len(STYLES))[:, :, None], axis=1)
    entropy = keras.losses.sparse_categorical_crossentropy
    return entropy(label, own[:, :-1], from_logits=True) + STYLE_LOSS_WEIGHT * entropy(
        style, scores[:, :, -1], from_logits=True
    )


def fit_orderings(
    network: keras.Model,
    multiplicity: Multiplicity,
    mix: Sequence[tuple[int, Examples, int]],
    schedule: Schedule,
    checkpoints: Path,
    data_id: str,
) -> None:
    """`mix` lists a style, its examples and how many of them go into each batch."""

    def draw_batch(rng: np.random.Generator) -> tuple[Any, Any]:
        features, truths = [], []
        for style, examples, count in mix:
            drawn, classes = examples.draw(multiplicity, count, rng)
            features.append(drawn)
            truths.append(np.column_stack([np.full(count, style), classes]))
        return np.concatenate(features), np.concatenate(truths)

    train(network, _ordering_loss, draw_batch, schedule, checkpoints, data_id=data_id)
