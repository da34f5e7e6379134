"""Breathing scans of a procedural patient that no model was trained on, and scripted sightings."""

from dataclasses import replace
from functools import cache

import numpy as np

from isowatch.diaphragm.dome import Arc
from isowatch.diaphragm.segmenter import Segmentation, Sighting
from isowatch.diaphragm.tracker import Tracker
from isowatch.geometry.projection import Frame, PanelGeometry
from isowatch.simulate.breathing import Breathing
from isowatch.simulate.detector import Beam, Couch
from isowatch.simulate.phantom import make_patient
from isowatch.simulate.projections import MACHINES, Patient, ProjectionScan
from isowatch.simulate.projector import Placement

STEP_S = 0.2
APEXES_MM = {"right": (-75.0, -10.0, 20.0), "left": (80.0, 15.0, 0.0)}
CLINICAL = Beam(3e5, scatter=0.15, bow_tie=1.5, couch=Couch(130), saturation=0.5)


@cache
def anatomy():
    return make_patient(np.random.default_rng(777), 4.0)


@cache
def patient():
    return Patient.prepare(anatomy())


def scan(frames=60, machine="elekta-full-fan", z_mm=None, arc_deg=60, **changes):
    z_mm = patient().dome_level_mm if z_mm is None else z_mm
    placement = Placement((*patient().section_mm(z_mm).mean(axis=0).tolist(), z_mm))
    panel = replace(MACHINES[machine], columns=160, arc_deg=arc_deg)
    regular = Breathing(amplitude_mm=16, period_s=3.0, irregularity=0)
    whole = ProjectionScan(patient(), placement, panel, CLINICAL, regular, frames, 5.0, 330.0)
    return replace(whole, **changes)


@cache
def breathing_frames():
    return tuple(scan())


def breath_mm(index):
    return 8 * np.cos(2 * np.pi * index * STEP_S / 4)


def geometry_at(index, offset_mm=0.0):
    return PanelGeometry(index * 1.2 % 360, 1000, 1500, (4.0, 4.0), (offset_mm, 0.0))


def true_arc(side, index, lift_mm=0.0):
    point_mm = np.add(APEXES_MM[side], (0, 0, breath_mm(index) + lift_mm))
    u_mm, v_mm = np.array(geometry_at(index).project_mm(point_mm)) / 1.5
    return Arc(u_mm, v_mm, 0.008, 40, 40)


def seen(side, index, lift_mm=0.0, score=0.95, named=None):
    return Sighting(named or side, true_arc(side, index, lift_mm), score, (3.0, 0.5))


def both(index):
    return [seen("right", index), seen("left", index)]


class Script:
    """Stands in for the network: `sightings(index)` says what it sees."""

    def __init__(self, sightings):
        self.sightings = sightings

    def segment(self, frame):
        corner_mm = np.array(frame.geometry.to_panel_mm(-0.5, -0.5, (100, 100))) / 1.5
        found = self.sightings(round(frame.time_s / STEP_S))
        return Segmentation(found, tuple(corner_mm), (400 / 1.5,) * 2, np.ones((27, 27)))


def scripted_frames(count, offset_mm=0.0):
    pixels = np.zeros((100, 100))
    return [Frame(pixels, geometry_at(at, offset_mm), at * STEP_S) for at in range(count)]


def follow(sightings, count, offset_mm=0.0, **options):
    tracker = Tracker(Script(sightings), **options)
    return [tracker.update(frame) for frame in scripted_frames(count, offset_mm)]
