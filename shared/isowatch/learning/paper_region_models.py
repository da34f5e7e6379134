"""The published method's two classifiers: a DenseNet and a polynomial SVM."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray
from sklearn.svm import SVC

from isowatch.geometry.anatomy import Region
from isowatch.learning.paper_region import SLICE_SHAPE

DENSE_LAYERS = 3
DROPOUT = 0.1


@dataclass(frozen=True)
class DenseNetSize:
    filters: tuple[int, ...]  # in each dense block
    pools: tuple[tuple[int, int], ...]  # after each
    first_stride: int = 1


# As the authors' program builds it: 45 GFLOP a slice.
PUBLISHED = DenseNetSize((32, 64, 128, 192, 256), ((2, 2), (3, 2), (5, 2), (1, 2), (1, 5)))
# To train on one core: the same layers with a quarter of the filters, pooled sooner.
NARROW = DenseNetSize((8, 16, 32, 48, 64), ((3, 4), (1, 2), (5, 1), (1, 1), (1, 5)), 2)


def build_densenet(size: DenseNetSize) -> keras.Model:
    """From slices [150, 400, 1] to the logits of the regions."""
    slices = keras.Input((*SLICE_SHAPE, 1))
    stride = size.first_stride
    x = layers.Conv2D(size.filters[0], 3, stride, padding="same", activation="relu")(slices)
    for filters, pool in zip(size.filters, size.pools, strict=True):
        for _ in range(DENSE_LAYERS):
            x = layers.Concatenate()([x, _dense_layer(x, filters)])
        x = layers.MaxPooling2D(pool, padding="same")(layers.Conv2D(filters, 1)(_normalised(x)))
    return keras.Model(slices, layers.Dense(len(Region))(layers.Flatten()(x)))


def _dense_layer(x: Any, filters: int) -> Any:
    x = layers.Conv2D(filters, 3, padding="same")(_normalised(x))
    x = layers.Conv2D(filters, 5, padding="same", activation="relu")(layers.ReLU()(_normalised(x)))
    return layers.Dropout(DROPOUT)(x)


def _normalised(x: Any) -> Any:
    return layers.BatchNormalization(momentum=0.95)(x)


@dataclass(frozen=True)
class PolynomialSvm:
    classifier: SVC
    degree: int
    training_pixels: NDArray[np.float32]

    def predict(self, slices: NDArray[np.floating]) -> NDArray[np.intp]:
        kernel = (1 + _likeness(_pixels(slices), self.training_pixels)) ** self.degree
        return np.asarray(self.classifier.predict(kernel))


def fit_svm(
    slices: NDArray[np.floating],
    classes: NDArray[np.intp],
    validation_slices: NDArray[np.floating],
    validation_classes: NDArray[np.intp],
) -> PolynomialSvm:
    """Keep the degree and the penalty that do best on the validation slices, as the paper does."""
    pixels = _pixels(slices)
    likeness = _likeness(pixels, pixels)
    validation_likeness = _likeness(_pixels(validation_slices), pixels)
    candidates = []
    for degree, penalty in product((2, 3, 5, 7), (0.1, 1.0)):
        classifier = SVC(C=penalty, kernel="precomputed").fit((1 + likeness) ** degree, classes)
        accuracy = classifier.score((1 + validation_likeness) ** degree, validation_classes)
        candidates.append((accuracy, PolynomialSvm(classifier, degree, pixels)))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _pixels(slices: NDArray[np.floating]) -> NDArray[np.float32]:
    return slices.reshape(len(slices), -1).astype(np.float32)


def _likeness(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.float32]:
    return first @ second.T / np.float32(first.shape[1])
