"""Fractions that are known to be right, to which an evaluation adds errors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from isowatch.checks.protocol import Protocol
from isowatch.checks.site import SiteFacts
from isowatch.geometry.rigid import Matrix, rigid
from isowatch.geometry.targets import Reference
from isowatch.geometry.volume import Volume


class Error(StrEnum):
    NONE = "correct"
    VERTEBRA = "one_vertebra"
    OFFSET = "offset_10_mm_or_more"
    SMALL_OFFSET = "offset_3_mm_stereotactic_bone"
    PATIENT = "wrong_patient"
    SITE = "wrong_site"
    SIDE = "wrong_side"


@dataclass(frozen=True, eq=False)
class Treated:
    scan: Volume
    match: Matrix | None  # from the scan to the plan; None asks for the best that can be made

    def mirrored(self, about_x_mm: float) -> "Treated":
        """Left for right, about a plane of the plan."""
        flip = np.diag([-1.0, 1, 1, 1])
        if self.match is None:
            return Treated(self.scan.mirrored(), None)
        return Treated(
            self.scan.mirrored(), rigid((2 * about_x_mm, 0, 0)) @ flip @ self.match @ flip
        )


@dataclass(frozen=True, eq=False)
class KnownFraction:
    name: str
    patient: str
    reference: Reference
    protocol: Protocol
    treated: Treated
    on_spine: bool = False
    facts: SiteFacts = field(default_factory=SiteFacts)  # the regions are labelled afresh
    # Scans that might have been taken in its place, made only when they are tried.
    swaps: Mapping[Error, Callable[[], Treated]] = field(default_factory=dict)
