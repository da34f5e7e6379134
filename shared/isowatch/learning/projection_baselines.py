"""The paper's VGG-16, Xception and Inception v3, with its input and its two stages of training.

They run in Keras alone: exporting VGG-16 to ONNX takes more memory than most machines have.
"""

from dataclasses import asdict, dataclass, replace
from math import ceil
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import trange

from isowatch.errors import InputError
from isowatch.geometry.projection import Frame
from isowatch.learning.cards import write_description
from isowatch.learning.patients import subject_record
from isowatch.learning.projection_cases import simulated_cases
from isowatch.learning.training import fastest_precision
from isowatch.models import StoredModel
from isowatch.projection.classifier import FrameLabel
from isowatch.projection.normalise import LOG_RANGE, log_normalise
from isowatch.projection.regions import OUTPUTS, REGIONS
from isowatch.simulate.collection import read_split

BASELINE_KIND = "projection baseline"
WEIGHTS_FILE = "model.weights.h5"
WARM_UP_EPOCHS, EPOCHS = 50, 100
LEARNING_RATE = 0.001
BATCH = 8
_APPLICATIONS = {"vgg16": "VGG16", "xception": "Xception", "inception_v3": "InceptionV3"}
_TIMM_MEAN = 255 * np.array([0.485, 0.456, 0.406], np.float32)
_TIMM_SPREAD = 255 * np.array([0.229, 0.224, 0.225], np.float32)


@dataclass(frozen=True)
class Baseline:
    architecture: str
    network: keras.Model  # ends in the classification layer's logits
    from_timm: bool  # whose weights expect another scale of input than Keras's

    @classmethod
    def build(cls, architecture: str, weights: str | None = None) -> "Baseline":
        """`weights` is "imagenet", a Keras weights file, or timm's VGG-16 as safetensors."""
        from_timm = bool(weights and weights.endswith(".safetensors"))
        try:
            make = getattr(keras.applications, _APPLICATIONS[architecture])
            with fastest_precision():
                whole = make(weights=None if from_timm else weights)
            if weights and from_timm:
                _load_timm_vgg(whole, weights)
        except Exception as error:  # a failed download raises the base class
            raise InputError(f"{weights} gives no weights for {architecture}: {error}") from error
        logits = keras.layers.Dense(len(REGIONS))(whole.layers[-2].output)
        return cls(architecture, keras.Model(whole.input, logits), from_timm)

    @classmethod
    def load(cls, model: StoredModel) -> "Baseline":
        baseline = cls.build(model.description["architecture"])
        baseline.network.load_weights(model.path / WEIGHTS_FILE)
        return replace(baseline, from_timm=model.description["from_timm"])

    def picture(self, frame: Frame) -> NDArray[np.uint8]:
        """Log normalised, mapped to 8 bits, and rebinned to the network's input."""
        pixels = Image.fromarray(np.ascontiguousarray(frame.head_up().intensity, np.float32))
        small = pixels.resize(self.network.input_shape[1:3], Image.Resampling.BILINEAR)
        return np.interp(log_normalise(np.asarray(small)), LOG_RANGE, (0, 255)).astype(np.uint8)

    def prepared(self, pictures: Any) -> Any:
        colour = np.repeat(
            np.asarray(pictures, np.float32).reshape(-1, *pictures.shape[1:3], 1), 3, -1
        )
        if self.from_timm:
            return (colour - _TIMM_MEAN) / _TIMM_SPREAD
        return getattr(keras.applications, self.architecture).preprocess_input(colour)

    def classify(self, frame: Frame) -> FrameLabel:
        """It always names a region, as the paper's does."""
        logits = self.network.predict_on_batch(self.prepared(self.picture(frame)[None]))[0]
        outputs = np.zeros(OUTPUTS, np.float32)
        outputs[: len(REGIONS)] = keras.ops.softmax(logits)
        return FrameLabel(REGIONS[int(outputs.argmax())], None, outputs)


@dataclass(frozen=True)
class BaselineRecipe:
    architecture: str
    weights: str | None = None
    angle_deg: float | None = None  # the paper has a model for each; None takes frames from all
    steps: int | None = None  # of the second stage; None for the paper's 100 epochs
    seed: int = 0


def train_baseline(ct_folder: Path, out: Path, recipe: BaselineRecipe) -> StoredModel:
    training = read_split(ct_folder, "train")
    keras.utils.set_random_seed(recipe.seed)
    baseline = Baseline.build(recipe.architecture, recipe.weights)
    pairs = [
        (baseline.picture(known.frame), REGIONS.index(known.region))
        for case in simulated_cases(training, angle_deg=recipe.angle_deg)
        for known in case.frames
    ]
    if not pairs:
        raise InputError("No CT of the train split has a landmark, so none shows a region.")
    pictures, labels = map(np.array, zip(*pairs, strict=True))
    steps = recipe.steps or EPOCHS * ceil(len(labels) / BATCH)
    _warm_up(baseline, pictures, labels)
    _train_all(baseline, pictures, labels, steps, np.random.default_rng(recipe.seed))

    out.mkdir(parents=True, exist_ok=True)
    baseline.network.save_weights(out / WEIGHTS_FILE)
    description = {"kind": BASELINE_KIND, "name": recipe.architecture, **asdict(recipe)}
    description["from_timm"] = baseline.from_timm
    description["training"] = {"frames": len(labels), "steps": steps, **subject_record(training)}
    return write_description(out, description)


def _compiled(inputs: Any, logits: Any) -> keras.Model:
    model = keras.Model(inputs, logits)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(LEARNING_RATE), loss, jit_compile=False)
    return model


def _warm_up(baseline: Baseline, pictures: NDArray[np.uint8], labels: NDArray[np.intp]) -> None:
    """Only the last layer learns, so the others need to see each picture once."""
    last = baseline.network.layers[-1]
    trunk = keras.Model(baseline.network.input, keras.ops.cast(last.input, "float32"))
    features = np.concatenate(
        [
            trunk.predict_on_batch(baseline.prepared(pictures[at : at + BATCH]))
            for at in trange(0, len(pictures), BATCH, desc="Warming up", mininterval=1)
        ]
    )
    given = keras.Input(features.shape[1:])
    _compiled(given, last(given)).fit(features, labels, BATCH, WARM_UP_EPOCHS, verbose=0)


def _train_all(
    baseline: Baseline,
    pictures: NDArray[np.uint8],
    labels: NDArray[np.intp],
    steps: int,
    rng: np.random.Generator,
) -> None:
    vary = keras.Sequential(
        [
            keras.layers.RandomTranslation(0.1, 0.1, "nearest"),
            keras.layers.RandomZoom(0.2, fill_mode="nearest"),
        ]
    )
    model = _compiled(baseline.network.input, baseline.network.output)
    for _ in trange(steps, desc="Training", mininterval=1):
        chosen = rng.integers(len(labels), size=BATCH)
        varied = vary(baseline.prepared(pictures[chosen]), training=True)
        model.train_on_batch(varied, labels[chosen])


def _load_timm_vgg(network: keras.Model, path: str) -> None:
    from safetensors import safe_open

    convolutions = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)
    names = [*(f"features.{at}" for at in convolutions), "pre_logits.fc1", "pre_logits.fc2"]
    weighted = [layer for layer in network.layers if layer.weights][:-1]
    with safe_open(path, "numpy") as stored:
        for name, layer in zip(names, weighted, strict=True):
            kernel = stored.get_tensor(f"{name}.weight").transpose(2, 3, 1, 0)
            layer.set_weights(
                [kernel.reshape(layer.kernel.shape), stored.get_tensor(f"{name}.bias")]
            )
