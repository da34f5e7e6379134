"""The region that a frame, or a series of them, shows at its mid-plane."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from isowatch.errors import InputError
from isowatch.geometry.projection import Frame
from isowatch.models import StoredModel, open_model, shipped_model_path
from isowatch.projection.normalise import Floats, GridImage, to_grid
from isowatch.projection.regions import (
    CLASSES,
    INVERTED,
    LIMB,
    NO_PATIENT,
    REGIONS,
    UPSIDE_DOWN,
    ProjectionRegion,
)

MODEL_KIND = "projection"
BLANK = "It is blank."
SHOWS_NO_PATIENT = "It shows no patient: it looks like a geometric phantom or an open field."
SHOWS_A_LIMB = "It looks like a limb, which is none of the five regions."
LOOKS_INVERTED = "Its pixel values seem to run the other way than its header says."
LOOKS_UPSIDE_DOWN = "The patient seems to lie the other way round than the header says."
UNCLEAR = "No region is clearly the likeliest."


@dataclass(frozen=True)
class Thresholds:
    min_frame_probability: float = 0.35
    min_series_probability: float = 0.45
    max_other_probability: float = 0.3  # of a limb and no patient together
    max_wrong_way_probability: float = 0.5  # of being inverted, or upside down
    min_answered_share: float = 0.5  # of the frames that are not blank


THRESHOLDS = Thresholds()


@dataclass(frozen=True)
class FrameLabel:
    """`region` is None where the frame is uncertain, and `reason` then says why."""

    region: ProjectionRegion | None
    reason: str | None
    # The regions, a limb and no patient, which sum to one; then inverted, and upside down.
    outputs: Floats | None = field(default=None, repr=False)

    @property
    def probabilities(self) -> dict[ProjectionRegion, float]:
        shares = [0.0] * len(REGIONS) if self.outputs is None else self.outputs.tolist()
        return dict(zip(REGIONS, shares, strict=False))

    @property
    def probability(self) -> float | None:
        return self.probabilities[self.region] if self.region else None


@dataclass(frozen=True)
class SeriesLabel(FrameLabel):
    frames: Sequence[FrameLabel] = field(default=(), repr=False)

    @property
    def agreement(self) -> float:
        """The share of all frames that name the series' region."""
        return sum(frame.region is self.region for frame in self.frames) / len(self.frames)


@dataclass(frozen=True)
class Explanation:
    image: GridImage
    heat: Floats  # Grad-CAM from 0 to 1, one value for each cell of the network


class ProjectionClassifier:
    def __init__(self, model: StoredModel | None = None) -> None:
        self.model = model or open_model(shipped_model_path(MODEL_KIND), MODEL_KIND)
        self._session = self.model.onnx_session()
        self._input = self._session.get_inputs()[0].name
        self.temperature = float(self.model.description.get("temperature", 1.0))

    def class_maps(self, channels: Floats) -> Floats:
        """[row, column, output], whose means are the logits."""
        maps: Floats = self._session.run(None, {self._input: channels[None]})[0][0]
        return maps

    def classify(self, frame: Frame) -> FrameLabel:
        try:
            image = to_grid(frame)
        except InputError as error:
            return FrameLabel(None, str(error))
        if image.is_blank:
            return FrameLabel(None, BLANK)
        return label_of(self.class_maps(image.channels()).mean(axis=(0, 1)), self.temperature)

    def classify_series(self, frames: Iterable[Frame]) -> SeriesLabel:
        return series_label([self.classify(frame) for frame in frames])

    def explain(self, frame: Frame, region: ProjectionRegion | None = None) -> Explanation:
        """What speaks for `region` and against the others; by default, for the likeliest class."""
        image = to_grid(frame)
        maps = self.class_maps(image.channels())[..., :CLASSES]
        logits = maps.mean(axis=(0, 1))
        chosen = REGIONS.index(region) if region else int(logits.argmax())
        # The gradient of the class's log odds: each rival counts by how likely it is.
        rivals = _softmax(np.delete(logits, chosen) / self.temperature)
        heat = (maps[..., chosen] - np.delete(maps, chosen, axis=-1) @ rivals).clip(0)
        return Explanation(image, heat / (heat.max() or 1))


def label_of(logits: Floats, temperature: float = 1.0) -> FrameLabel:
    flags = 0.5 + 0.5 * np.tanh(logits[CLASSES:] / 2)
    outputs = np.concatenate([_softmax(logits[:CLASSES] / temperature), flags])
    return _decide(outputs, THRESHOLDS.min_frame_probability)


def series_label(frames: Sequence[FrameLabel]) -> SeriesLabel:
    """By the mean probabilities of the frames that show anything."""
    if not frames:
        raise InputError("A series needs at least one frame.")
    seen = [frame for frame in frames if frame.outputs is not None]
    if not seen:
        return SeriesLabel(None, _commonest_reason(frames), frames=frames)
    outputs = np.mean([frame.outputs for frame in seen if frame.outputs is not None], axis=0)
    label = _decide(outputs, THRESHOLDS.min_series_probability)
    answered = sum(frame.region is not None for frame in seen)
    if label.region and answered < THRESHOLDS.min_answered_share * len(seen):
        label = replace(label, region=None, reason=_commonest_reason(seen))
    return SeriesLabel(label.region, label.reason, outputs, frames)


def _decide(outputs: Floats, min_probability: float) -> FrameLabel:
    best = int(outputs[:LIMB].argmax())
    reason = None
    if outputs[LIMB] + outputs[NO_PATIENT] > THRESHOLDS.max_other_probability:
        reason = SHOWS_A_LIMB if outputs[LIMB] > outputs[NO_PATIENT] else SHOWS_NO_PATIENT
    elif outputs[INVERTED] > THRESHOLDS.max_wrong_way_probability:
        reason = LOOKS_INVERTED
    elif outputs[UPSIDE_DOWN] > THRESHOLDS.max_wrong_way_probability:
        reason = LOOKS_UPSIDE_DOWN
    elif outputs[best] < min_probability:
        reason = UNCLEAR
    return FrameLabel(None if reason else REGIONS[best], reason, outputs)


def _commonest_reason(frames: Sequence[FrameLabel]) -> str:
    return Counter(frame.reason for frame in frames if frame.reason).most_common(1)[0][0]


def _softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max())
    return np.asarray(powers / powers.sum(), np.float32)
