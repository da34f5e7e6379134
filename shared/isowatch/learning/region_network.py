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
    # Slabs pass through as a batch of images: 2D convolutions serve much faster than 3D ones.
    density = ops.reshape(levels, (-1, SLAB_PIXELS, SLAB_PIXELS)) / SOFT_TISSUE_LEVEL
    x = ops.stack([ops.clip((density - mid) / half, -1, 1) for mid, half in WINDOWS], axis=-1)
    x = _convolve(x, 32, 6, stride=4)
    x = _convolve(x, 32, 3)
    for channels, blocks in ((64, 1), (96, 2)):
        x = _convolve(x, channels, 2, stride=2)
        along_couch = _convolve(_by_scan(x, levels), channels, (3, 1))
        x = x + _convolve(ops.reshape(along_couch, (-1, *x.shape[1:])), channels, 3)
        for _ in range(blocks - 1):
            x = x + _convolve(x, channels, 3)
    cells = x.shape[1:3]
    features = _by_scan(_convolve(x, 128, 1), levels)

    pooled = layers.AveragePooling2D((1, features.shape[2]))(features)
    context = layers.Conv2D(64, 1)(layers.Dropout(0.1)(pooled))
    for _ in range(3):
        # Batch statistics would depend on the length of the batch's scans.
        normal = layers.LayerNormalization()(context)
        context = context + layers.Conv2D(64, (9, 1), padding="same", activation="relu")(normal)
    # Context scales the features and adds nothing, so a class's map stays where its evidence is.
    features = features * (4 * layers.Conv2D(128, 1, activation="sigmoid")(context))

    maps = layers.Reshape((-1, *cells, CLASSES), name="class_maps")(
        layers.Conv2D(CLASSES, 1)(features)
    )
    distances = layers.Dense(LANDMARKS)(ops.mean(features, axis=2))
    return keras.Model(levels, [ops.mean(maps, axis=(2, 3)), distances])


def _convolve(x: Any, channels: int, kernel: int | tuple[int, int], stride: int = 1) -> Any:
    x = layers.Conv2D(channels, kernel, stride, padding="same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.98)(x))


def _by_scan(x: Any, levels: Any) -> Any:
    """From [scan × slab, y, x, channel] to [scan, slab, y × x, channel]."""
    shape = (x.shape[1] * x.shape[2], x.shape[3])
    return layers.Lambda(
        lambda pair: ops.reshape(pair[0], (-1, ops.shape(pair[1])[1], *shape)), (None, *shape)
    )([x, levels])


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
