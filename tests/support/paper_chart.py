"""A patient whose scans have headers and no anatomy, for all that is decided without pixels."""

from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
from pydicom import uid

from isowatch.chart.objects import Beam, Source
from isowatch.formats.inventory import find_objects, group_series, latest_versions
from isowatch.formats.record import item_of, plan_reference
from isowatch.geometry.couch import Couch
from isowatch.geometry.rigid import rigid
from isowatch.geometry.volume import Volume
from isowatch.pipeline.chart import AssembledChart
from isowatch.pipeline.fraction_checks import Context
from isowatch.pipeline.fraction_results import results_of
from isowatch.pipeline.scan_comparison import Comparer
from isowatch.simulate import rt_objects
from isowatch.simulate.dicom_series import ct_series
from tests.support.charts import MONDAY, clinic, saved

ISOCENTRE_MM = (20.0, -30.0, 140.0)
COUCH_MM = (10.0, 900.0, -120.0)
WHOLE = {"kind": "region", "status": "uncertain", "reason": "", "complete": True}


def at(day=0, minutes=0):
    return MONDAY + timedelta(days=day, minutes=minutes)


def matrix_for(found_mm=(0, 0, 0), turn_deg=(0, 0, 0), isocentre_mm=ISOCENTRE_MM):
    """The match that finds the plan's isocentre at this point of the scan."""
    return rigid(np.subtract(isocentre_mm, found_mm), turn_deg, found_mm)


class NothingToCompare(dict):
    def get(self, _fingerprint):
        return {"obstacle": "It has no anatomy."}


class PaperChart:
    def __init__(self, folder, patient_id="P1", position="HFS"):
        self.folder, self.position, self.objects = folder, position, []
        self.patient = rt_objects.SimulatedPatient(
            patient_id, "Doe^Jane", date(1950, 2, 3), uid.generate_uid(), datetime(2020, 1, 1)
        )
        self.new_planning_ct()

    def add(self, dataset):
        self.objects.append(dataset)
        return dataset

    def new_planning_ct(self):
        self.ct = self._slice(at(-20), (-100.0, -70.0, 0.0), scanner="planning_ct")
        self.structures = self.add(rt_objects.structure_set(self.patient, self.ct, {}, at(-20)))

    def plan(self, label="Plan", fractions=5, isocentres_mm=(ISOCENTRE_MM,) * 2, **design):
        beams = [rt_objects.BeamDesign(n, mm, 100.0) for n, mm in enumerate(isocentres_mm, 1)]
        design = {"machine": "LINAC1", "dose_per_fraction_gy": 2.0, "at": at(-15)} | design
        return self.add(
            rt_objects.plan(
                self.patient,
                self.structures,
                beams,
                label=label,
                fractions=fractions,
                position=self.position,
                **design,
            )
        )

    def scan(self, when, plan=None, couch_mm=COUCH_MM, corner_mm=(-1.5, -1.5, 0.0), **how):
        image = self._slice(when, corner_mm, **how)
        lateral, longitudinal, vertical = couch_mm
        image.update(
            item_of(
                TableTopLateralPosition=lateral,
                TableTopLongitudinalPosition=longitudinal,
                TableHeight=-vertical,
                PatientSupportAngle=0.0,
                TableTopPitchAngle=0.0,
                TableTopRollAngle=0.0,
            )
        )
        if plan:
            image.ReferencedInstanceSequence = [plan_reference(plan.SOPInstanceUID)]
        return image

    def match(self, scan, when, matrix=None, **how):
        matrix = matrix_for() if matrix is None else matrix
        return self.add(rt_objects.registration(self.patient, scan, self.ct, matrix, when, **how))

    def beams(self, plan, when, number, couch_mm=COUCH_MM, angles_deg=(0.0, 0.0, 0.0)):
        couch = couch_mm and Couch(couch_mm, angles_deg)
        return [
            Beam(
                plan.SOPInstanceUID,
                "",
                "LINAC1",
                when + timedelta(minutes=2 * n),
                n + 1,
                f"Arc {n + 1}",
                number,
                mu=100.0,
                termination="NORMAL",
                couch=couch,
            )
            for n in range(2)
        ]

    def record(self, beams, **changes):
        return self.add(rt_objects.record(self.patient, [replace(b, **changes) for b in beams]))

    def fraction(self, plan, day, number, found_mm=(0, 0, 0), couch_mm=COUCH_MM):
        scan = self.scan(at(day), plan)
        self.match(scan, at(day, 3), matrix_for(found_mm))
        self.record(self.beams(plan, at(day, 10), number, couch_mm))
        return scan

    def sources(self):
        files = list(
            find_objects([saved(self.objects, self.folder / uid.generate_uid())], self.folder)
        )
        return [Source(latest_versions(series), [WHOLE]) for series in group_series(files)]

    def checked(self, sources=None, now=None, **config):
        """FractionChecks in the order of time, each with its `results` by check."""
        rules = clinic(**config)
        context = Context(rules, Comparer(NothingToCompare(), None), now)
        found = [c for _, c in AssembledChart.of(sources or self.sources(), rules).checks(context)]
        for checks in found:
            object.__setattr__(checks, "results", {r.part: r.body for r in results_of(checks)})
        return sorted(found, key=lambda checks: checks.fraction.at or datetime.min)

    def last(self, check, **config):
        return self.checked(**config)[-1].results[check]

    def _slice(self, when, corner_mm, **how):
        volume = Volume(np.zeros((1, 4, 4), np.int16), (1.0, 1.0, 1.0), corner_mm)
        (image,) = ct_series(
            volume,
            patient_id="",
            patient_name="",
            acquired_at=when,
            patient_position=self.position,
            **how,
        )
        return self.add(self.patient.sign(image))


def summary(chart):
    """Each fraction's number, and what `applied` and `completeness` found or else concluded."""
    lines = []
    for checks in chart.checked():
        bodies = [checks.results[check] for check in ("applied", "completeness")]
        findings = " ".join(finding for body in bodies for finding in body["findings"])
        verdicts = " ".join(dict.fromkeys(body["verdict"] for body in bodies))
        lines.append((checks.fraction.number, findings or verdicts))
    return lines
