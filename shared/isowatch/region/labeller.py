"""A trained network's answer to "which region is this?", or its reason for giving none."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from isowatch.errors import InputError
from isowatch.geometry.anatomy import NO_PATIENT_REASON, Region, RegionSpan
from isowatch.geometry.volume import Volume
from isowatch.models import StoredModel
from isowatch.region.evidence import Calibration, Evidence, weigh
from isowatch.region.shrink import Floats
from isowatch.region.slabs import Slabs, cut_slabs
from isowatch.region.spans import NOT_A_PATIENT, REGIONS, classes_at, region_shares

MODEL_KIND = "region"
MIN_LENGTH_MM = 20.0
# On validation patients, the first stayed under 0.15 and the second over 0.75.
MAX_NOT_A_PATIENT = 0.35
MIN_AGREEMENT = 0.6


@dataclass(frozen=True)
class Activation:
    """Grad-CAM [slab, y, x] from 0 to 1, in equal cells that cover the slabs' box.

    Each slab's map is for the region found there; for a phantom, for "not a patient".
    """

    heat: Floats
    slabs: Slabs


@dataclass(frozen=True)
class RegionLabel:
    region: Region | None  # None when uncertain
    reason: str | None  # why it is uncertain
    probabilities: dict[Region, float]  # of being the region that fills most of the scan
    also_shows: tuple[Region, ...] = ()  # the longest first
    spans: tuple[RegionSpan, ...] = ()
    activation: Activation | None = field(default=None, repr=False, compare=False)


class RegionLabeller:
    def __init__(self, model: StoredModel) -> None:
        self.model = model
        try:
            self.calibration = Calibration(**model.description["calibration"])
        except (KeyError, TypeError) as error:
            raise InputError(f"{model.path} holds no usable calibration: {error}") from error
        self._session = model.onnx_session()

    def label(self, volume: Volume, body: NDArray[np.bool_] | None = None) -> RegionLabel:
        """Label a scan. Without `body`, a mask on the volume's grid, a threshold finds it."""
        return self.label_slabs(cut_slabs(volume, body))

    def label_slabs(self, slabs: Slabs | None) -> RegionLabel:
        if slabs is None:
            return _uncertain("The scan holds no body, only air or thin objects.")
        length_mm = slabs.to_z_mm - slabs.from_z_mm
        if length_mm < MIN_LENGTH_MM:
            return _uncertain(
                f"The scan holds only {length_mm:.0f} mm of anything solid along the couch;"
                f" a label needs {MIN_LENGTH_MM:.0f} mm."
            )
        maps = self.class_maps(slabs)
        evidence = weigh(slabs, maps.mean(axis=(1, 2)))
        if evidence.not_a_patient > MAX_NOT_A_PATIENT:
            return _uncertain(
                NO_PATIENT_REASON,
                _activation(slabs, maps, np.full(len(maps), NOT_A_PATIENT)),
            )
        activation = _activation(slabs, maps, classes_at(evidence.spans, slabs.z_mm))
        return self._decide(evidence, activation)

    def class_maps(self, slabs: Slabs) -> Floats:
        """[slab, y, x, class], whose means over y and x are the slabs' logits."""
        levels = slabs.levels.astype(np.float32)
        # A body and its mirror image are the same region, so ask about both.
        both = np.stack([levels, levels[:, :, ::-1]])
        plain, mirrored = self._session.run(None, {self._session.get_inputs()[0].name: both})[0]
        maps: Floats = (plain + mirrored[:, :, ::-1]) / 2
        return maps

    def _decide(self, evidence: Evidence, activation: Activation) -> RegionLabel:
        calibrated = self.calibration.probabilities(evidence.features)
        shares = region_shares(evidence.spans)
        region = REGIONS[int(calibrated.argmax())]
        shown = [REGIONS[index] for index in np.argsort(-shares) if shares[index] > 0]
        if evidence.agreement < MIN_AGREEMENT or region not in shown:
            reason = "The scan's slices do not agree on a region."
            # The calibration trusts the spans, and here they are what is in doubt.
            believed = evidence.mean_probabilities / evidence.mean_probabilities.sum()
            return RegionLabel(None, reason, _by_region(believed), activation=activation)
        shown.remove(region)
        probabilities = _by_region(calibrated)
        return RegionLabel(region, None, probabilities, tuple(shown), evidence.spans, activation)


def _by_region(values: NDArray[np.float64]) -> dict[Region, float]:
    return dict(zip(REGIONS, values.tolist(), strict=True))


def _uncertain(reason: str, activation: Activation | None = None) -> RegionLabel:
    """With no anatomy to judge, no region is likelier than another."""
    return RegionLabel(
        None, reason, dict.fromkeys(REGIONS, 1 / len(REGIONS)), activation=activation
    )


def _activation(slabs: Slabs, maps: Floats, classes: NDArray[np.intp]) -> Activation:
    # Only differences between classes reach the softmax, so what they share is taken off.
    heat = (maps[np.arange(len(maps)), :, :, classes] - maps.mean(axis=-1)).clip(0)
    return Activation(heat / max(float(heat.max()), 1e-6), slabs)
