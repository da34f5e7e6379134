"""What a fraction's beams delivered, against what its plan has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise

from isowatch.chart.objects import Beam, Plan, total_mu

FULL_SHARE, OVER_SHARE = 0.98, 1.05  # of the planned MU; a machine stops a little off
_ROUNDING_MU = 1.0
_LONGEST_BEAM = timedelta(minutes=10)


@dataclass(frozen=True)
class Tally:
    """One planned beam's deliveries; or the plan's, where the records do not tell its beams."""

    words: str
    beams: Sequence[Beam]
    planned_mu: float | None
    planned_beams: int = 1

    @property
    def mu(self) -> float | None:
        return total_mu(self.beams)

    @property
    def is_short(self) -> bool:
        if self.planned_mu and self.mu is not None:
            return self.mu < FULL_SHARE * self.planned_mu - _ROUNDING_MU
        return not self.beams or self.beams[-1].is_interrupted

    @property
    def is_over(self) -> bool:
        if self.planned_mu and self.mu is not None:
            return self.mu > OVER_SHARE * self.planned_mu + _ROUNDING_MU
        whole = [b for b in self.beams if (b.delivery, b.termination) == ("TREATMENT", "NORMAL")]
        names = [beam.number or beam.name for beam in whole if beam.is_named]
        # What has no name may be one beam or a whole fraction.
        times = [beam.at for beam in whole if beam.at and not beam.is_named]
        return (
            len(names) > len(set(names))
            or len(whole) - len(names) > self.planned_beams
            or any(later - at > _LONGEST_BEAM for at, later in pairwise(times))
        )

    def __str__(self) -> str:
        if self.planned_mu and self.mu is not None:
            return f"{self.mu:.0f} of {self.planned_mu:.0f} MU for {self.words}"
        if not self.beams:
            return f"nothing of {self.words}"
        return f"{self.words} {'interrupted' if self.is_short else 'given twice'}"


def tallies(plan: Plan | None, beams: Sequence[Beam]) -> Iterator[Tally]:
    if not beams:
        return
    if plan is None or not all(map(plan.planned, beams)):
        due = plan.due(beams) if plan else []
        yield Tally("the plan", beams, total_mu(due), len(due) or len(beams))
        return
    for planned in plan.due(beams):
        own = [beam for beam in beams if planned.is_(plan.planned(beam))]
        if own or planned.mu != 0:
            yield Tally(f"beam {planned.name or planned.number}", own, planned.mu)
