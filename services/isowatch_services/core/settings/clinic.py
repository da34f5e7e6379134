"""The clinic's machines and detectors, and what the checks expect of them."""

from datetime import date
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from isowatch.checks.proton_range import DEFAULT_TOLERANCE_MM
from isowatch.formats.toml_files import Section
from isowatch_services.core.settings.values import Name


class Detector(Section):
    """A prompt-gamma detector, by the name that its data carries."""

    name: Name
    camera: Path | None = None
    tolerance_mm: float = Field(default=DEFAULT_TOLERANCE_MM, gt=0)
    commissioned_by: Name | None = None
    commissioned_on: date | None = None

    @model_validator(mode="after")
    def _commissioned_in_full(self) -> Self:
        if (self.commissioned_by is None) != (self.commissioned_on is None):
            raise ValueError("give both commissioned_by and commissioned_on, or neither")
        return self
