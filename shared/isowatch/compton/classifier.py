"""Labels for events, corrected for how common each kind of event is in the delivery."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from isowatch.compton.camera import Camera
from isowatch.compton.events import CLASSES, FIRST_DOUBLE, Floats, Hits, is_double
from isowatch.compton.features import FEATURES, ordering_features
from isowatch.compton.guesses import GUESS_FEATURES
from isowatch.compton.sensitivity import locate_source_mm
from isowatch.errors import InputError
from isowatch.models import StoredModel

# The networks have one set of outputs for each way in which deposits are recorded.
STYLES = ("electron tracks", "point deposits", "labelled camera")
EVENTS_AT_ONCE = 512  # so that the network's layers stay in the processor's cache
SURVEYED = 5000  # at most, of each multiplicity
PRIOR_EVENTS = 100  # how strongly a short table is taken to be balanced


@dataclass(frozen=True, eq=False)
class Multiplicity:
    """Triples or doubles: their network, and the kind that each of their classes belongs to."""

    name: str
    classes: slice
    kinds: tuple[str, ...]
    kind_of_class: NDArray[np.int64]

    @property
    def balanced_shares(self) -> NDArray[np.float64]:
        return np.bincount(self.kind_of_class) / len(self.kind_of_class)

    def among(self, hits: Hits) -> NDArray[np.bool_]:
        return np.asarray(is_double(hits) == (self is DOUBLES))


TRIPLES = Multiplicity(
    "triples",
    slice(0, FIRST_DOUBLE),
    ("true", "double_to_triple", "false"),
    np.repeat([0, 1, 2], [6, 6, 1]),
)
DOUBLES = Multiplicity("doubles", slice(FIRST_DOUBLE, None), ("true", "false"), np.array([0, 0, 1]))
MULTIPLICITIES = (TRIPLES, DOUBLES)


@dataclass(frozen=True)
class Conditions:
    """What a sample of a delivery's events says about all of them."""

    source_z_mm: float
    style: int
    shares: dict[str, NDArray[np.float64]]  # of each multiplicity's kinds


def estimate_shares(
    probabilities: NDArray[np.floating], trained_shares: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The shares of the kinds that make these events most likely, by expectation-maximisation."""
    ratios = probabilities / trained_shares
    shares = trained_shares
    for _ in range(200):
        expected = shares * ((1 / (ratios @ shares)) @ ratios) + PRIOR_EVENTS * trained_shares
        shares, previous = expected / expected.sum(), shares
        if np.abs(shares - previous).max() < 1e-4:
            break
    return np.asarray(shares)


def softmax(scores: Floats) -> Floats:
    by_class = np.ascontiguousarray(scores.T)  # NumPy is slow to reduce short rows
    weights = np.exp(by_class - by_class.max(axis=0))
    return np.asarray(weights / weights.sum(axis=0)).T


def check_model(model: StoredModel) -> None:
    if model.description.get("features") != [FEATURES, GUESS_FEATURES]:
        raise InputError(f"{model.path} was made for another version of isowatch. Train again.")


class Classifier:
    def __init__(self, model: StoredModel, camera: Camera) -> None:
        check_model(model)
        self._camera = camera
        self._own_style = model.description.get("style")
        self._networks = {m.name: model.onnx_session(f"{m.name}.onnx") for m in MULTIPLICITIES}

    def survey(self, sample: Hits) -> Conditions:
        source_z_mm = locate_source_mm(sample, self._camera)
        scores = []
        for m in MULTIPLICITIES:
            rows = np.random.default_rng(0).permutation(np.flatnonzero(m.among(sample)))
            scores.append(self._scores(sample[rows[:SURVEYED]], m, source_z_mm))
        # A style's last output says how much the event looks like that style.
        votes = sum(softmax(of_events[:, :, -1]).sum(axis=0) for of_events in scores)
        style = STYLES.index(self._own_style) if self._own_style else int(np.argmax(votes))
        shares = {
            m.name: estimate_shares(
                softmax(of_events[:, style, :-1]) @ np.eye(len(m.kinds))[m.kind_of_class],
                m.balanced_shares,
            )
            for m, of_events in zip(MULTIPLICITIES, scores, strict=True)
        }
        return Conditions(source_z_mm, style, shares)

    def probabilities(self, hits: Hits, conditions: Conditions) -> Floats:
        """[event, class], for all of CLASSES."""
        probabilities = np.zeros((len(hits), len(CLASSES)), dtype=np.float32, order="F")
        for m in MULTIPLICITIES:
            among = m.among(hits)
            scores = self._scores(hits[among], m, conditions.source_z_mm)[:, conditions.style, :-1]
            correction = np.log(conditions.shares[m.name] / m.balanced_shares, dtype=np.float32)
            probabilities[among, m.classes] = softmax(scores + correction[m.kind_of_class])
        return probabilities

    def _scores(self, hits: Hits, multiplicity: Multiplicity, source_z_mm: float) -> Floats:
        network = self._networks[multiplicity.name]
        name = network.get_inputs()[0].name
        scores = np.empty((len(hits), len(STYLES), len(multiplicity.kind_of_class) + 1), np.float32)
        for start in range(0, len(hits), EVENTS_AT_ONCE):
            some = slice(start, start + EVENTS_AT_ONCE)
            features = ordering_features(hits[some], self._camera, source_z_mm)
            scores[some] = network.run(None, {name: features})[0]
        return scores
