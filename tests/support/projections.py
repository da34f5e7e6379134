"""Small scans of a procedural patient that no model was trained on."""

from dataclasses import replace
from datetime import datetime
from functools import cache

import numpy as np

from isowatch.formats.rt_image import ProjectionScan as Identity
from isowatch.formats.rt_image import rt_image
from isowatch.simulate.phantom.patient import make_patient
from isowatch.simulate.projections import MACHINES, Patient, ProjectionScan
from isowatch.simulate.projector import Body


@cache
def _patient():
    anatomy = make_patient(np.random.default_rng(4242), 4.0)
    return Patient(Body.of(anatomy.volume), {}), anatomy.landmarks


@cache
def scan_of(region, machine="varian-full-fan", position="HFS"):
    """Six frames, with the mid-plane half way through the region."""
    patient, at = _patient()
    limits_mm = {
        "head": (at.skull_vertex_mm - 40, at.skull_base_mm),
        "neck": (at.skull_base_mm, at.c7_t1_mm),
        "thorax": (at.c7_t1_mm, at.right_dome_mm),
        "abdomen": (at.right_dome_mm, at.iliac_crest_mm),
        "pelvis": (at.iliac_crest_mm, at.pubic_symphysis_bottom_mm),
    }
    z_mm = float(np.mean(limits_mm[region]))
    isocentre_mm = (*patient.section_mm(z_mm).mean(axis=0).tolist(), z_mm)
    small = replace(MACHINES[machine], columns=128)
    scan = ProjectionScan.draw(patient, np.random.default_rng(1), small, isocentre_mm, position)
    return tuple(simulated.frame for simulated in replace(scan, frames=6))


def rt_images(frames, patient_id="P1", without=(), **attributes):
    started_at = datetime(2027, 1, 4, 9)
    identity = Identity(patient_id, "Test^Case", "LINAC1", started_at, attributes=attributes)
    images = [rt_image(frame, identity, number) for number, frame in enumerate(frames, start=1)]
    for image in images:
        for keyword in without:
            delattr(image, keyword)
    return images
