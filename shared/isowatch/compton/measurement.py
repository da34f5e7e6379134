"""What one delivery's events gave, and whether its range can be trusted."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from isowatch.compton.camera import Camera
from isowatch.compton.falloff import FallOff
from isowatch.compton.sensitivity import standoff_mm

FEWEST_CONES = 100
LEAST_SIGNIFICANCE = 7.0
MOST_UNCERTAINTY_MM = 20.0
SHORTEST_BEAM_MM = 10.0
VIEW = 0.5  # standoffs beyond the outermost crystals
ENTRANCE_LEEWAY_MM = 30.0
# Both from ops/benchmarks/compton_range.py: the range's error across beams and targets, which a
# shift cancels, and how far it moves as the share of true events goes from all to none.
SYSTEMATIC_MM = 7.0
PILE_UP_MM = 12.0

LEFT_OUT_WORDS = {
    "impossible_energy": "with an energy that no gamma leaves",
    "outside_camera": "with a hit outside the camera",
    "impossible_angle": "whose energies fit no scattering angle",
}


@dataclass(frozen=True)
class Measurement:
    camera: Camera
    events: int
    cones: int
    left_out: Mapping[str, int]
    shares: Mapping[str, Mapping[str, float]]
    fall_off: FallOff | None  # as fitted: see `doubt`
    runs_aside: bool = False

    @property
    def doubt(self) -> str | None:
        found, rows_mm = self.fall_off, self.camera.crystals.z_mm
        if self.cones < FEWEST_CONES:
            return f"Too few cones: {self.cones}, where a range takes {FEWEST_CONES}."
        if self.runs_aside:
            return "The beam runs well to one side of where the settings put it. Check beam.x_mm."
        if not found or found.significance < LEAST_SIGNIFICANCE:
            return "The cones show no beam: they are too few, or it runs elsewhere."
        if found.uncertainty_mm > MOST_UNCERTAINTY_MM:
            return f"Too few good cones: the range is unsure by {found.uncertainty_mm:.0f} mm."
        view_mm = VIEW * standoff_mm(self.camera)
        if not min(rows_mm) - view_mm < found.z_mm < max(rows_mm) + view_mm:
            return "The beam ends outside the camera's view."
        if min(found.entrance_z_mm, self.camera.beam.entrance_z_mm) - found.z_mm < SHORTEST_BEAM_MM:
            return "The emission ends where the beam enters, or before. Check beam.entrance_z_mm."
        return None

    def shift_from(self, reference: "Measurement") -> tuple[float, float] | None:
        """How much deeper the beam went, and the uncertainty, to which another dose rate adds."""
        own, usual = self.fall_off, reference.fall_off
        if self.doubt or reference.doubt or not (own and usual):
            return None
        common = self.shares.keys() & reference.shares.keys()
        changes = (abs(self.shares[of]["true"] - reference.shares[of]["true"]) for of in common)
        of_rate_mm = PILE_UP_MM * max(changes, default=0)
        return usual.z_mm - own.z_mm, math.hypot(
            own.uncertainty_mm, usual.uncertainty_mm, of_rate_mm
        )

    @property
    def notes(self) -> list[str]:
        notes = left_out_sentences(self.left_out)
        stated_mm = self.camera.beam.entrance_z_mm
        found = None if self.doubt else self.fall_off
        if found and abs(found.entrance_z_mm - stated_mm) > ENTRANCE_LEEWAY_MM:
            notes.append(
                f"The range is measured from z = {stated_mm:g} mm (beam.entrance_z_mm), but the "
                f"emission begins near {found.entrance_z_mm:.0f} mm."
            )
        return notes


def left_out_sentences(left_out: Mapping[str, int]) -> list[str]:
    return [
        f"Left out {count:,} event{'s' * (count > 1)} {LEFT_OUT_WORDS[why]}."
        for why, count in left_out.items()
        if count
    ]
