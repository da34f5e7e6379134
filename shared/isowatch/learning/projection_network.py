"""The projection network: the first stages of ResNet-18, whose cells vote on each class limit."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from isowatch.errors import InputError
from isowatch.projection.normalise import CHANNELS, GRID, GRID_MM
from isowatch.projection.regions import CLASSES, LIMITS, OUTPUTS, REGIONS

WEIGHTS_FILE = "model.weights.npz"
STRIDE = 16
CELLS = GRID // STRIDE
UNIT_MM = 50.0  # of the distances that the network predicts
FAR_MM = 130.0  # beyond this, a limit need only be on the right side
BLOCKS = (("1.0", 64, 1), ("1.1", 64, 1), ("2.0", 128, 2), ("2.1", 128, 1), ("3.0", 256, 2))
_FEATURES = 128
_GREY_SHARES = (0.3, 0.55, 0.0, 0.4)  # of each input channel in the grey image that ImageNet knows


def build_network(precision: str = "float32") -> keras.Model:
    """From channels to the logits, and to each cell's distances to the limits and its weights.

    Each cell says how far it lies above each limit. Its own height is known, so that is a vote
    on where the mid-plane lies, and one landmark teaches the same wherever it is in the frame.
    """
    channels = keras.Input((GRID, GRID, CHANNELS), name="channels")
    x = _convolve(channels, "conv1", 64, 7, 2, precision, "relu")
    x = layers.MaxPooling2D(2, dtype=precision)(x)
    for name, width, stride in BLOCKS:
        y = _convolve(x, f"layer{name}.conv1", width, 3, stride, precision, "relu")
        y = _convolve(y, f"layer{name}.conv2", width, 3, 1, precision)
        if stride > 1:
            x = _convolve(x, f"layer{name}.downsample.0", width, 1, stride, precision)
        x = layers.ReLU(dtype=precision)(layers.Add(dtype=precision)([x, y]))
    x = layers.SpatialDropout2D(0.1)(x)
    features = layers.Conv2D(_FEATURES, 1, activation="relu")(layers.LayerNormalization()(x))

    rows = layers.Flatten()(ops.mean(features, axis=2))
    context = layers.Dense(_FEATURES, activation="relu")(layers.Dropout(0.1)(rows))
    by_row = layers.Reshape((CELLS, 1, _FEATURES))(layers.Dense(CELLS * _FEATURES)(context))
    informed = layers.ReLU()(layers.Conv2D(_FEATURES, 1)(features) + by_row)
    heights = (GRID / 2 - 1.5 - STRIDE * np.arange(CELLS, dtype=np.float32)) * GRID_MM / UNIT_MM
    distances = layers.Conv2D(LIMITS, 1)(informed) - heights[:, None, None]
    scores = layers.Reshape((CELLS * CELLS, LIMITS))(layers.Conv2D(LIMITS, 1)(informed))
    weights = layers.Reshape((CELLS, CELLS, LIMITS))(ops.softmax(scores, axis=1) * CELLS**2)

    # Context scales the features and adds nothing, so a class's map stays where its evidence is.
    evidence = [weights * ops.tanh(1.5 * distances) * 3, features * ops.sigmoid(by_row) * 2]
    last = layers.Conv2D(OUTPUTS, 1, name="class_maps")
    maps = last(layers.Concatenate()(evidence))
    kernel = last.kernel.numpy()
    kernel[0, 0, :LIMITS] = 0
    above = np.arange(len(REGIONS)) <= np.arange(LIMITS)[:, None]
    kernel[0, 0, :LIMITS, : len(REGIONS)] = above - above.mean(axis=1, keepdims=True)
    last.kernel.assign(kernel)
    votes = layers.Concatenate()([distances, weights])
    return keras.Model(channels, [ops.mean(maps, axis=(1, 2)), votes])


def _convolve(
    x: Any, name: str, width: int, size: int, stride: int, precision: str, activation: Any = None
) -> Any:
    if stride > 1:  # Keras would pad one side only, and the pretrained weights expect both
        x = layers.ZeroPadding2D(size // 2, dtype=precision)(x) if size > 1 else x
    return layers.Conv2D(
        width,
        size,
        stride,
        "valid" if stride > 1 else "same",
        activation=activation,
        kernel_initializer="zeros" if name.endswith("conv2") else "he_normal",
        name=name.replace(".", "_"),
        dtype=precision,
    )(x)


def load_trunk(network: keras.Model, path: Path) -> None:
    """Start from a ResNet-18 in timm's layout, with its batch normalisation folded in."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        stored = load_file(path)
        for layer in network.layers:
            if not layer.name.startswith(("conv1", "layer1", "layer2", "layer3")):
                continue
            name = layer.name.replace("_", ".")
            norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
            scale = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + 1e-5)
            kernel = stored[f"{name}.weight"].transpose(2, 3, 1, 0) * scale
            if name == "conv1":
                kernel = kernel.sum(axis=2, keepdims=True) * np.array(_GREY_SHARES)[:, None]
            bias = stored[f"{norm}.bias"] - scale * stored[f"{norm}.running_mean"]
            layer.set_weights([kernel, bias])
    except (OSError, KeyError, ValueError, SafetensorError) as error:
        raise InputError(f"{path} is not a ResNet-18 in safetensors form: {error}") from error


def save_weights(network: keras.Model, folder: Path) -> None:
    """Half precision is enough to go on training from, and halves the wheel's share."""
    np.savez_compressed(folder / WEIGHTS_FILE, *(w.astype("f2") for w in network.get_weights()))


def load_weights(network: keras.Model, folder: Path) -> None:
    try:
        with np.load(folder / WEIGHTS_FILE) as stored:
            network.set_weights([stored[name].astype(np.float32) for name in stored.files])
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} has no {WEIGHTS_FILE} that fits the network.") from error


def serving_part(network: keras.Model) -> keras.Model:
    """The class maps. Only a mean follows them, so they are the network's Grad-CAM."""
    return keras.Model(network.input, network.get_layer("class_maps").output)


def class_loss(targets: Any, logits: Any) -> Any:
    """Cross-entropy of the classes and of the two last logits. An unknown target is NaN."""
    known, wanted = ops.cast(ops.isfinite(targets), "float32"), ops.nan_to_num(targets)
    classes = -ops.sum(wanted[:, :CLASSES] * ops.log_softmax(logits[:, :CLASSES]), axis=-1)
    flags = ops.binary_crossentropy(wanted, logits, from_logits=True) * known
    return classes + 0.5 * ops.sum(flags[:, CLASSES:], axis=-1)


def vote_loss(targets_mm: Any, votes: Any) -> Any:
    """Each cell's absolute error, counted half evenly and half by the weight that it claims."""
    known = ops.cast(ops.isfinite(targets_mm), "float32")[:, None, None]
    wanted = ops.clip(ops.nan_to_num(targets_mm), -FAR_MM, FAR_MM)[:, None, None] / UNIT_MM
    error = votes[..., :LIMITS] - wanted
    far = ops.abs(wanted) > 0.999 * FAR_MM / UNIT_MM
    error = ops.where(far, ops.minimum(error * ops.sign(wanted), 0), error) * known
    cost = (ops.sqrt(error**2 + 0.01) - 0.1) * (0.4 + 0.6 * votes[..., LIMITS:])
    return ops.sum(ops.mean(cost, axis=(1, 2)), axis=-1)
