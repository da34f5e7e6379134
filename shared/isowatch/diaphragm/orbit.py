"""Whether a scan's angles suit its frames. An apex is a point of the patient, so it must circle."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from isowatch.diaphragm.dome import SIDES
from isowatch.diaphragm.segmenter import Segmenter, gather
from isowatch.diaphragm.view import View

CLEAR_SCORE = 0.6
FEWEST_SIGHTINGS = 6
# On the validation subjects, true angles left under 6 mm. A quarter turn left over 16 mm,
# and over four times as much.
MOST_MISFIT_MM = 10.0
LEAST_RATIO = 3.0


def is_a_quarter_turn_off(segmenter: Segmenter, views: Iterable[View]) -> bool:
    """As when the angles are the treatment head's. The frames cannot tell which way."""
    angled = [view for view in views if view.angle_deg is not None]
    if len(angled) < FEWEST_SIGHTINGS:
        return False
    stated_mm = _misfit_mm(segmenter, angled, 0)
    if stated_mm is None or stated_mm < MOST_MISFIT_MM:
        return False
    turned_mm = _misfit_mm(segmenter, angled, 90)
    return turned_mm is not None and LEAST_RATIO * turned_mm < stated_mm


def _misfit_mm(segmenter: Segmenter, views: Sequence[View], turn_deg: float) -> float | None:
    """How far sideways the apexes stray, on average, from two fixed points' paths."""
    angles_deg = np.array([view.angle_deg for view in views], float) + turn_deg
    u_mm = np.full((len(SIDES), len(views)), np.nan)
    for at, view in enumerate(views):
        turned = replace(view, angle_deg=angles_deg[at])
        found = gather(turned, segmenter.answers(turned))
        for sighting in sorted(found.sightings, key=lambda sighting: sighting.score):
            if sighting.score > CLEAR_SCORE and found.shows(sighting.arc.u_mm, sighting.arc.v_mm):
                u_mm[SIDES.index(sighting.side), at] = sighting.arc.u_mm
    paths = np.column_stack([np.cos(np.radians(angles_deg)), np.sin(np.radians(angles_deg))])
    misses_mm = [
        paths[seen] @ np.linalg.lstsq(paths[seen], own_mm[seen])[0] - own_mm[seen]
        for own_mm in u_mm
        if (seen := np.isfinite(own_mm)).sum() >= FEWEST_SIGHTINGS
    ]
    return float(np.abs(np.concatenate(misses_mm)).mean()) if misses_mm else None
