"""RT Ion Plans: each treatment beam's spots, and where the beam lies in the patient."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from scipy.spatial.transform import Rotation

from isowatch.errors import InputError
from isowatch.formats.dicom import read_dicom, text

Floats = NDArray[np.float64]

# The patient's left, back and head, in the table top's axes (IEC 61217).
_PATIENT_AXES = {
    "HFS": ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
    "HFP": ((-1, 0, 0), (0, 0, 1), (0, 1, 0)),
    "FFS": ((-1, 0, 0), (0, 0, -1), (0, -1, 0)),
    "FFP": ((1, 0, 0), (0, 0, 1), (0, -1, 0)),
    "HFDL": ((0, 0, -1), (-1, 0, 0), (0, 1, 0)),
    "HFDR": ((0, 0, 1), (1, 0, 0), (0, 1, 0)),
    "FFDL": ((0, 0, -1), (1, 0, 0), (0, -1, 0)),
    "FFDR": ((0, 0, 1), (-1, 0, 0), (0, -1, 0)),
}


@dataclass(frozen=True)
class IonBeam:
    number: int
    name: str
    machine: str
    patient_position: str  # such as HFS; empty where the plan does not say
    isocentre_mm: Floats | None  # in the patient
    gantry_deg: float
    couch_deg: tuple[float, float, float]  # support angle, pitch and roll
    # One entry for each spot that carries weight, in the plan's order.
    x_mm: Floats  # in the isocentre's plane, IEC GANTRY
    y_mm: Floats
    energy_mev: Floats
    layer: NDArray[np.int64]
    weight: Floats

    def gantry_to_patient(self) -> Floats:
        """The 4×4 matrix from IEC GANTRY, whose z points at the source, to the patient's LPS."""
        if self.isocentre_mm is None or self.patient_position not in _PATIENT_AXES:
            raise InputError(f"Beam {self.number} has no isocentre or no lying patient position.")
        couch = Rotation.from_euler("ZXY", self.couch_deg, degrees=True)
        gantry = Rotation.from_euler("y", self.gantry_deg, degrees=True)
        matrix = np.eye(4)
        matrix[:3, :3] = _PATIENT_AXES[self.patient_position] @ (couch.inv() * gantry).as_matrix()
        matrix[:3, 3] = self.isocentre_mm
        return matrix


@dataclass(frozen=True)
class IonPlan:
    uid: str
    label: str
    patient_id: str
    patient_name: str
    frame_uid: str
    beams: tuple[IonBeam, ...]

    def beam(self, wanted: int | str | None = None) -> IonBeam:
        """By number or by name. A plan of one beam needs neither."""
        key = str(wanted).strip().casefold()
        found = (
            list(self.beams)
            if wanted is None
            else [beam for beam in self.beams if str(beam.number) == key]
            or [beam for beam in self.beams if beam.name.casefold() == key]
        )
        if len(found) != 1:
            choices = ", ".join(f"{beam.number} ({beam.name})" for beam in self.beams)
            problem = "Name the beam" if wanted is None else f"No single beam is {wanted!r}"
            raise InputError(f"{problem}. The plan has: {choices}.")
        return found[0]


def read_ion_plan(path: Path) -> IonPlan:
    dataset = read_dicom(path, pixels=False)
    try:
        if text(dataset, "SOPClassUID") != uid.RTIonPlanStorage:
            raise ValueError("it is another kind of file")
        positions = {
            setup.get("PatientSetupNumber"): text(setup, "PatientPosition")
            for setup in dataset.get("PatientSetupSequence", [])
        }
        beams = tuple(
            _beam(beam, positions.get(beam.get("ReferencedPatientSetupNumber", 1), ""))
            for beam in dataset.IonBeamSequence
            if text(beam, "TreatmentDeliveryType") in ("", "TREATMENT", "CONTINUATION")
        )
        if not beams:
            raise ValueError("it has no treatment beam")
    except Exception as error:  # pydicom converts values on access, and raises what it trips on
        raise InputError(f"{path.name} is not a usable RT Ion Plan: {error}.") from error
    names = ("SOPInstanceUID", "RTPlanLabel", "PatientID", "PatientName", "FrameOfReferenceUID")
    plan_uid, label, patient_id, patient_name, frame_uid = (text(dataset, name) for name in names)
    return IonPlan(plan_uid, label, patient_id, patient_name, frame_uid, beams)


def _beam(beam: Dataset, patient_position: str) -> IonBeam:
    points = beam.IonControlPointSequence
    if len(points) != int(beam.get("NumberOfControlPoints") or len(points)):
        raise ValueError(f"beam {beam.BeamNumber} lacks some of its control points")
    layers: list[Floats] = []
    energy_mev = np.nan
    for point in points:
        energy_mev = float(point.get("NominalBeamEnergy") or energy_mev)  # given when it changes
        if point.get("ScanSpotMetersetWeights") is None:
            continue
        weight = np.atleast_1d(np.array(point.ScanSpotMetersetWeights, float))
        places_mm = np.array(point.ScanSpotPositionMap, float).reshape(len(weight), 2)
        if weight.any():  # a layer's closing control point repeats its spots without weight
            alike = np.tile([energy_mev, len(layers)], (len(weight), 1))
            layers.append(np.column_stack([places_mm, alike, weight])[weight > 0])
    spots = np.concatenate([np.empty((0, 5)), *layers])
    if not np.isfinite(spots).all():
        raise ValueError(f"beam {beam.BeamNumber} has spots without an energy or a place")

    def degrees(keyword: str) -> float:
        return float(points[0].get(f"{keyword}Angle") or 0)

    isocentre = points[0].get("IsocenterPosition")
    x_mm, y_mm, energies_mev, layer, weights = spots.T
    return IonBeam(
        number=int(beam.BeamNumber),
        name=text(beam, "BeamName"),
        machine=text(beam, "TreatmentMachineName"),
        patient_position=patient_position,
        isocentre_mm=np.array(isocentre, float).reshape(3) if isocentre else None,
        gantry_deg=degrees("Gantry"),
        couch_deg=(degrees("PatientSupport"), degrees("TableTopPitch"), degrees("TableTopRoll")),
        x_mm=x_mm,
        y_mm=y_mm,
        energy_mev=energies_mev,
        layer=layer.astype(np.int64),
        weight=weights,
    )
