"""Coarse phantom patients, with plans and scans, for the image checks."""

from functools import cache

import numpy as np

from isowatch.checks.comparison import Comparison
from isowatch.checks.protocol import Matched, Technique
from isowatch.checks.protocol_defaults import default_protocol
from isowatch.geometry.anatomy import Region
from isowatch.matching.bone import Planned
from isowatch.simulate.fraction_images import Body, Day, simulate_plan, simulate_scan
from isowatch.simulate.phantom import make_patient

VOXEL_MM = 4.0
USUAL_DAY = Day(setup_mm=(4, -3, 6), setup_deg=(1, -1.5, 1), deformation_mm=1.5)


@cache
def body(seed=1):
    return Body(make_patient(np.random.default_rng(seed), VOXEL_MM))


@cache
def plan(region=Region.THORAX_ABDOMEN, matched=Matched.BONE, seed=1, **wishes):
    rng = np.random.default_rng(5)
    return simulate_plan(body(seed), rng, region=region, matched=matched, **wishes)


@cache
def spine_plan(seed=1):
    level_mm = body(seed).source.heights_mm[5] + 45  # the thoracolumbar junction
    anywhere = plan(on_spine=True, seed=seed).target_mm
    volume = body(seed).source.volume
    midline = volume.hu[np.abs(volume.z_mm - level_mm) < 20][
        ..., np.abs(volume.x_mm - anywhere[0]) < 24
    ]
    y_mm = np.median(volume.y_mm[np.nonzero(midline > 200)[1]])
    return plan(seed=seed, isocentre_mm=(float(anywhere[0]), float(y_mm), float(level_mm)))


@cache
def scan(of, day=USUAL_DAY, **how):
    return simulate_scan(of, np.random.default_rng(7), day, voxel_mm=VOXEL_MM, **how)


@cache
def planned(of):
    return Planned(of.reference)


@cache
def comparison(of, taken):
    return Comparison(planned(of), taken.volume)


def protocol(matched=Matched.BONE, technique=Technique.CONVENTIONAL):
    return default_protocol(Region.THORAX_ABDOMEN, None, technique=technique, matched=matched)
