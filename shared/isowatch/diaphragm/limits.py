"""What a user can set for the tracker."""

from typing import Annotated

from pydantic import AfterValidator, Field, FiniteFloat

from isowatch.diaphragm.dome import Dome
from isowatch.formats.toml_files import Section

Span = Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(lambda ends: tuple(sorted(ends)))]


class Limits(Section):
    lost_frames: int = Field(default=5, ge=1)
    jump_mm: FiniteFloat = Field(default=12.0, gt=0)
    predict_s: FiniteFloat = Field(default=4.0, ge=0)


class RegionOfInterest(Section):
    """Where an apex may be. A height holds at every angle; pixels suit a fixed one."""

    z_mm: Span | None = None
    columns: Span | None = None
    rows: Span | None = None

    def holds(self, dome: Dome) -> bool:
        spans = (self.z_mm, dome.z_mm), (self.columns, dome.column), (self.rows, dome.row)
        return all(span[0] <= at <= span[1] for span, at in spans if span and at is not None)
