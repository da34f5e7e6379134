"""What the results of the Compton camera and of prompt gamma timing have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from isowatch.formats.ion_plan import IonBeam, IonPlan


@dataclass(frozen=True, kw_only=True)
class RangeResult(ABC):
    plan: "IonPlan | None" = None
    beam: "IonBeam | None" = None

    @property
    @abstractmethod
    def reason(self) -> str | None:
        """Why it is uncertain."""

    @property
    def status(self) -> Literal["ok", "uncertain"]:
        return "uncertain" if self.reason else "ok"

    @property
    def plan_keys(self) -> dict[str, Any] | None:
        return {"uid": self.plan.uid, "beam": self.beam.number} if self.plan and self.beam else None


def planned_beam(
    plan: Path | None, beam: int | str | None
) -> "tuple[IonPlan, IonBeam] | tuple[None, None]":
    if plan is None:
        return None, None
    from isowatch.formats.ion_plan import read_ion_plan  # pydicom is slow to import

    ion_plan = read_ion_plan(plan)
    return ion_plan, ion_plan.beam(beam)
