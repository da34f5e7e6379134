"""The region network: features of each slab, weighed by what the slabs round it show."""

from pathlib import Path
from typing import Any

import keras
from keras import layers, ops

from isowatch.errors import InputError
from isowatch.region.slabs import SLAB_PIXELS, SOFT_TISSUE_LEVEL
from isowatch.region.spans import NOT_A_PATIENT
from isowatch.simulate.cbct_source import TYPICAL_HEIGHTS_MM

WEIGHTS_FILE = "model.weights.h5"
CLASSES = NOT_A_PATIENT + 1
LANDMARKS = len(TYPICAL_HEIGHTS_MM)
# Centre and half-width, in density against soft tissue: everything, soft tissue, bone.
WINDOWS = ((0.5, 0.6), (1.0, 0.15), (1.5, 0.45))


def build_network() -> keras.Model:
    """From grey levels [scan, slab, y, x] to each slab's logits and distances to the landmarks.

    The distances are only a second task to learn from. They tell the network more about where
    it is than a class can, which matters with so few patients.
    """
    levels = keras.Input((None, SLAB_PIXELS, SLAB_PIXELS), name="levels")
    density = ops.expand_dims(levels, -1) / SOFT_TISSUE_LEVEL
    x = layers.Concatenate()([ops.clip((density - mid) / half, -1, 1) for mid, half in WINDOWS])
    x = _convolve(x, 32, (1, 6, 6), stride=4)
    x = _convolve(x, 32, (1, 3, 3))
    for channels, blocks in ((64, 1), (96, 2)):
        x = _convolve(x, channels, (1, 2, 2), stride=2)
        x = x + _convolve(_convolve(x, channels, (3, 1, 1)), channels, (1, 3, 3))
        for _ in range(blocks - 1):
            x = x + _convolve(x, channels, (1, 3, 3))
    features = _convolve(x, 128, (1, 1, 1))

    # Pooling, as the ONNX converter garbles a mean over these two axes.
    pooled = layers.AveragePooling3D((1, *features.shape[2:4]))(features)
    context = layers.Dense(64)(layers.Dropout(0.1)(layers.Reshape((-1, 128))(pooled)))
    for _ in range(3):
        wider = layers.Conv1D(64, 9, padding="same")(layers.LayerNormalization()(context))
        context = context + ops.relu(wider)
    # Context scales the features and adds nothing, so a class's map stays where its evidence is.
    gate = layers.Dense(128, activation="sigmoid")(context)
    features = features * ops.expand_dims(ops.expand_dims(4 * gate, 2), 2)

    maps = layers.Dense(CLASSES, name="class_maps")(features)
    distances = layers.Dense(LANDMARKS)(ops.mean(features, axis=(2, 3)))
    return keras.Model(levels, [ops.mean(maps, axis=(2, 3)), distances])


def _convolve(x: Any, channels: int, kernel: tuple[int, int, int], stride: int = 1) -> Any:
    x = layers.Conv3D(channels, kernel, (1, stride, stride), padding="same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.98)(x))


def load_network(folder: Path) -> keras.Model:
    network = build_network()
    try:
        network.load_weights(folder / WEIGHTS_FILE)
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} has no {WEIGHTS_FILE} that fits the region network.") from error
    return network


def serving_part(network: keras.Model) -> keras.Model:
    """The class maps. Only a mean follows them, so they are the network's Grad-CAM."""
    return keras.Model(network.input, network.get_layer("class_maps").output)


def class_loss(targets: Any, logits: Any) -> Any:
    """Cross-entropy. A blank slab's targets are all zero, so it costs nothing."""
    return -ops.sum(targets * ops.log_softmax(logits), axis=-1)


def distance_loss(targets: Any, distances: Any) -> Any:
    """Absolute error, rounded near zero, over the landmarks that are known (not NaN)."""
    known = ops.cast(ops.isfinite(targets), "float32")
    error = (distances - ops.nan_to_num(targets)) * known
    return 0.5 * ops.sum(ops.sqrt(error**2 + 0.01) - 0.1, axis=-1)
