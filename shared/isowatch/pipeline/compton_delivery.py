"""A Compton camera's events to a result, for the command line and the node alike."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from isowatch.compton.backprojection import Device
from isowatch.compton.camera import Camera
from isowatch.compton.cones import clean, make_cones
from isowatch.compton.falloff import FallOff, emission
from isowatch.compton.measurement import SYSTEMATIC_MM, Measurement
from isowatch.compton.quality import contrast_to_noise, depth_profile
from isowatch.compton.reconstruction import EmissionImage, ImageBuilder, RangeFinder
from isowatch.errors import InputError
from isowatch.models import StoredModel
from isowatch.pipeline.compton_labels import LabelledTable
from isowatch.pipeline.range_result import RangeResult, planned_beam

if TYPE_CHECKING:
    from isowatch.formats.ion_plan import IonBeam

MOST_TILT_DEG = 2.0
MOST_OFF_AXIS_MM = 20.0


@dataclass(frozen=True)
class DeliveryResult(RangeResult):
    camera: Camera
    measurement: Measurement
    image: EmissionImage
    reference: Measurement | None = None

    @property
    def reason(self) -> str | None:
        of_reference = self.reference.doubt if self.reference else None
        return self._own_doubt or (of_reference and f"In the reference: {of_reference}")

    @property
    def fall_off(self) -> FallOff | None:
        """None unless it can be trusted."""
        return None if self._own_doubt else self.measurement.fall_off

    @property
    def shift_mm(self) -> tuple[float, float] | None:
        """How much deeper than the reference the beam went, and the uncertainty of that."""
        if self.reason or not self.reference:
            return None
        return self.measurement.shift_from(self.reference)

    def profile(self) -> dict[str, NDArray[np.floating]]:
        """By rising depth: the image along the beam, and the fitted emission if there is one."""
        z_mm = self.camera.grid.centres_mm(2)[::-1]
        columns: dict[str, NDArray[np.floating]] = {
            "depth_mm": self.camera.beam.entrance_z_mm - z_mm,
            "z_mm": z_mm,
            "back_projection": depth_profile(self.image.voxels, self.camera)[::-1],
        }
        if self.fall_off:
            columns["emission"] = emission(z_mm, self.fall_off.z_mm, self.fall_off.entrance_z_mm)
        return columns

    def details(self) -> dict[str, Any]:
        """The keys of a `compton` result."""
        found, measured, beam = self.fall_off, self.measurement, self.camera.beam
        numbers: dict[str, Any] = {
            "range_mm": found and beam.entrance_z_mm - found.z_mm,
            "range_uncertainty_mm": found and found.uncertainty_mm,
            "range_systematic_mm": found and SYSTEMATIC_MM,
            "falloff_z_mm": found and found.z_mm,
            "falloff_patient_mm": self._fall_off_in_patient_mm(),
            "entrance_z_mm": found and found.entrance_z_mm,
            "cnr": contrast_to_noise(self.image.voxels, self.camera),
        }
        if self.reference:
            shift_mm = self.shift_mm or (None, None)
            numbers["range_shift_mm"], numbers["range_shift_uncertainty_mm"] = shift_mm
        return {
            **{key: None if v is None else np.round(v, 2).tolist() for key, v in numbers.items()},
            "events": measured.events,
            "cones": measured.cones,
            "left_out": dict(measured.left_out),
            "shares": measured.shares,
            "notes": measured.notes + (_plan_notes(self.beam) if self.beam else []),
            "camera": self.camera.name,
            "plan": self.plan_keys,
        }

    def summary(self) -> list[str]:
        """The result in sentences."""
        keys = self.details()
        lines = [f"Uncertain: {self.reason}"] if self.reason else []
        if self.fall_off:
            lines.append(
                "Range {range_mm:.1f} ± {range_uncertainty_mm:.1f} mm, and ± "
                "{range_systematic_mm:g} mm that only a reference delivery removes.".format(**keys)
            )
        if self.shift_mm:
            lines.append("Shift {:+.1f} ± {:.1f} mm; positive is deeper.".format(*self.shift_mm))
        return [*lines, "{events:,} events gave {cones:,} cones.".format(**keys), *keys["notes"]]

    def picture(self) -> bytes:
        """The image in the beam's plane above its depth profile, as a PNG."""
        from isowatch.pictures.compton import draw_delivery

        usual = self.reference.fall_off if self.reference and self.shift_mm else None
        return draw_delivery(self.image.voxels, self.camera, self.fall_off, usual, self.summary())

    @property
    def _own_doubt(self) -> str | None:
        return self.measurement.doubt or _plan_doubt(self.beam, self.camera)

    def _fall_off_in_patient_mm(self) -> NDArray[np.float64] | None:
        matrix, beam = _camera_to_patient(self.beam, self.camera), self.camera.beam
        if matrix is None or not self.fall_off:
            return None
        return matrix[:3] @ [beam.x_mm, beam.y_mm, self.fall_off.z_mm, 1]


def analyse_delivery(
    events: Path,
    model: StoredModel,
    camera: Camera | None = None,
    *,
    reference: Path | None = None,
    plan: Path | None = None,
    beam: int | str | None = None,
    raw: bool = False,
    device: Device = "cpu",
) -> DeliveryResult:
    """Clean, back-project and find the range. Input that cannot be used raises InputError."""
    camera = camera or Camera()
    ion_plan, ion_beam = planned_beam(plan, beam)
    usual = _measure(reference, model, camera, raw) if reference else None
    builder = ImageBuilder(camera, device)
    measurement = _measure(events, model, camera, raw, builder)
    to_camera, to_patient = camera.grid.index_to_mm, _camera_to_patient(ion_beam, camera)
    in_patient = None if to_patient is None else to_patient @ to_camera
    image = EmissionImage(builder.finish(), to_camera, in_patient)
    return DeliveryResult(camera, measurement, image, usual, plan=ion_plan, beam=ion_beam)


def _measure(
    path: Path, model: StoredModel, camera: Camera, raw: bool, builder: ImageBuilder | None = None
) -> Measurement:
    labelled = LabelledTable(path, model, camera)
    table, finder = labelled.table, RangeFinder(model, camera, labelled.table.sample)
    count = impossible = 0
    for batch, probabilities in labelled.batches():
        as_recorded = batch.hits, np.ones(len(batch.hits), dtype=np.float32)
        ordered, weight = as_recorded if raw else clean(batch.hits, probabilities)
        cones = make_cones(ordered, weight, camera.reconstruction)
        count, impossible = count + len(cones), impossible + cones.impossible
        finder.add(batch.hits)
        if builder:
            builder.add(cones)
    left_out = {**table.left_out, "impossible_angle": impossible}
    found, aside = finder.finish(), finder.runs_aside()
    return Measurement(camera, table.events, count, left_out, labelled.shares, found, aside)


def _camera_to_patient(beam: "IonBeam | None", camera: Camera) -> NDArray[np.float64] | None:
    if beam is None or camera.room is None:
        return None
    try:
        return beam.gantry_to_patient() @ camera.room.camera_to_gantry(beam.gantry_deg)
    except InputError:
        return None


def _plan_notes(beam: "IonBeam") -> list[str]:
    energies = len(np.unique(beam.energy_mev))
    mixed = f"Beam {beam.number} has {energies} energies: the range is a mean of those recorded."
    return [mixed] * (energies > 1)


def _plan_doubt(beam: "IonBeam | None", camera: Camera) -> str | None:
    """The range is sought along one line, so the planned beam must run along it."""
    if beam is None or camera.room is None:
        return None
    matrix = camera.room.camera_to_gantry(beam.gantry_deg)
    tilt_deg = np.degrees(np.arccos(np.clip(matrix[2, 2], -1, 1)))
    if tilt_deg > MOST_TILT_DEG:
        return (
            f"At gantry angle {beam.gantry_deg:g}°, beam {beam.number} runs {tilt_deg:.0f}° off "
            "the camera's -z axis. Check [room] in the camera's settings."
        )
    spots_mm = np.column_stack([beam.x_mm, beam.y_mm])
    centre_mm = np.average(spots_mm, 0, beam.weight) if len(spots_mm) else np.zeros(2)
    off_mm = np.linalg.norm(centre_mm - matrix[:2] @ [camera.beam.x_mm, camera.beam.y_mm, 0, 1])
    if off_mm > MOST_OFF_AXIS_MM:
        return (
            f"The spots of beam {beam.number} centre {off_mm:.0f} mm from the beam's line in the "
            "camera's settings. Check [beam] and [room]."
        )
    return None
