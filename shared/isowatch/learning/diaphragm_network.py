"""A small U-Net whose cells place a dome's outline and vote for its apex."""

from typing import Any

import keras
from keras import layers, ops

from isowatch.diaphragm import maps
from isowatch.diaphragm.view import CHANNELS, DIRECTIONS
from isowatch.learning.diaphragm_batches import TARGETS_PER_SIDE

OFFSET_WEIGHTS = (0.5, 0.7, 0.7)


def build_network() -> keras.Model:
    """From features [frame, row, column, channel] and directions to `diaphragm.maps`."""
    image = keras.Input((None, None, CHANNELS), name="features")
    directions = keras.Input((DIRECTIONS,), name="directions")
    view = layers.Dense(32, activation="relu")(directions)
    x = _convolve(image, 16, 4, stride=2, activation="relu")
    fine = _residual(_convolve(x, 32, 3, stride=2))
    middle = _residual(_steered(_convolve(ops.relu(fine), 64, 3, stride=2), view))
    x = _convolve(ops.relu(_residual(middle)), 96, 3, stride=2)
    x = _residual(_residual(_steered(x, view)))
    whole = layers.Concatenate()([layers.GlobalMaxPooling2D()(x), view])
    context = layers.Dense(64, activation="relu")(whole)
    x = _residual(_steered(x, context))
    x = middle + layers.UpSampling2D()(_convolve(ops.relu(x), 64, 1))
    x = _residual(_residual(_steered(x, context)))
    x = _convolve(fine, 48, 1) + layers.UpSampling2D()(_convolve(ops.relu(x), 48, 1))
    x = _convolve(ops.relu(_residual(x)), 64, 1, activation="relu")
    start = [-4.0, 0, 0, 0, 0, 0, 0] * 2 + [2.0]
    answers = layers.Conv2D(
        maps.OPEN_FIELD + 1,
        1,
        kernel_initializer="zeros",
        bias_initializer=keras.initializers.Constant(start),
        dtype="float32",
    )(x)
    return keras.Model([image, directions], answers)


def _convolve(
    x: Any, channels: int, kernel: int, stride: int = 1, activation: str | None = None
) -> Any:
    # Padding by hand keeps the export right for every size of frame.
    if stride > 1:
        x = layers.ZeroPadding2D(((kernel - 3, 1),) * 2)(x)
    padding = "valid" if stride > 1 else "same"
    return layers.Conv2D(
        channels, kernel, stride, padding, activation=activation, kernel_initializer="lecun_normal"
    )(x)


def _residual(x: Any) -> Any:
    return x + _convolve(x, x.shape[-1], 3, activation="relu")


def _steered(x: Any, context: Any) -> Any:
    shift = layers.Dense(x.shape[-1], kernel_initializer="zeros")(context)
    return x + layers.Reshape((1, 1, -1))(shift)


def loss(targets: Any, answers: Any) -> Any:
    """Cross-entropy for the crossings, and a Laplace likelihood for the offsets."""
    field = ops.binary_crossentropy(targets[..., -1], answers[..., -1], from_logits=True)
    total = 0.05 * field
    for side in range(2):
        wanted = targets[..., side * TARGETS_PER_SIDE : (side + 1) * TARGETS_PER_SIDE]
        found = answers[..., side * maps.PER_SIDE : (side + 1) * maps.PER_SIDE]
        crossing = ops.binary_crossentropy(wanted[..., 0], found[..., maps.CROSSING], True)
        miss_mm = ops.abs(found[..., maps.OFFSETS] * maps.OFFSET_UNITS_MM - wanted[..., 3:])
        error_mm = maps.LEAST_ERRORS_MM * (1 + 8 * ops.softplus(found[..., maps.ERRORS]))
        surprise = miss_mm / error_mm + ops.log(error_mm / maps.LEAST_ERRORS_MM)
        # Left alone, the likelihood would let the network give up on the hard views.
        surprise *= ops.stop_gradient(ops.sqrt(error_mm / (4 * maps.LEAST_ERRORS_MM)))
        offsets = ops.sum(surprise * ops.array(OFFSET_WEIGHTS), axis=-1)
        total += wanted[..., 1] * crossing + wanted[..., 2] * offsets
    return 30 * total
