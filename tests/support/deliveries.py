"""A short proton course with its plan, calibration and measured fractions."""

import numpy as np
from pydicom import uid

from isowatch.formats.pgt_model import write_model
from isowatch.formats.table_sets import TableSet
from isowatch.pgt.data import Spectra
from isowatch.pgt.model import fit_model
from isowatch.pgt.spectra import Acquisition
from isowatch.simulate.pgt import Setup, calibration_fields, scanned_field, simulate_spectra
from isowatch.simulate.pgt_events import write_deliveries
from tests.support.scans import dicom_object, item

COMMISSIONED = {"name": "pgt1", "commissioned_by": "physicist", "commissioned_on": "2020-01-01"}
ENERGY_MEV = 227.0


def ion_plan(x_mm, y_mm, energy_mev, patient_id="P1"):
    point = item(
        NominalBeamEnergy=energy_mev,
        GantryAngle=90,
        IsocenterPosition=[10, 20, 30],
        ScanSpotPositionMap=np.column_stack([x_mm, y_mm]).ravel().tolist(),
        ScanSpotMetersetWeights=[1.0] * len(x_mm),
    )
    beams = [
        item(BeamNumber=number, TreatmentMachineName="GANTRY1", IonControlPointSequence=[point])
        for number in (1, 2)
    ]
    return dicom_object(
        uid.RTIonPlanStorage,
        patient_id,
        PatientName="Test^Patient",
        FrameOfReferenceUID=uid.generate_uid(),
        IonBeamSequence=beams,
        PatientSetupSequence=[item(PatientSetupNumber=1, PatientPosition="HFS")],
    )


class TimingCourse:
    NAMES = ("first", "same", "deeper")

    def __init__(self, folder):
        rng, setup = np.random.default_rng(5), Setup()
        spectra = [simulate_spectra(setup, f, rng) for f in calibration_fields((ENERGY_MEV,))]
        self.model = folder / "model.json"
        write_model(self.model, fit_model(Spectra.join(spectra), Acquisition())[0], "test")
        self.tables = {}
        for name, cavity_mm in zip(self.NAMES, (0, 0, 15), strict=True):
            field = scanned_field(setup, name, ENERGY_MEV, cavity_mm, inner_events=5000)
            self.tables[name] = write_deliveries(folder / name, setup, [field], rng)
        self.plan = ion_plan(field.spots.x_mm, field.spots.y_mm, ENERGY_MEV)

    def description(self, fraction):
        tie = {"patient_id": "P1", "plan_uid": str(self.plan.SOPInstanceUID), "beam": 1}
        return {"detector": "PGT1", "fraction": fraction, **tie}

    def wrapped(self, fraction, name, **changes):
        tables = TableSet(self.tables[name].events, self.tables[name].spots, None)
        return tables.wrapped(self.description(fraction) | changes)
