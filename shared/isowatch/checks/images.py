"""The checks that look at images: measure once, then judge under any protocol."""

from isowatch.checks.alignment import judge_alignment, judge_identity
from isowatch.checks.anatomy import judge_anatomy
from isowatch.checks.comparison import measure_images
from isowatch.checks.measurement import ImageMeasurement
from isowatch.checks.site import SiteFacts, judge_site
from isowatch.geometry.targets import Reference, Target

__all__ = [
    "ImageMeasurement",
    "Reference",
    "SiteFacts",
    "Target",
    "judge_alignment",
    "judge_anatomy",
    "judge_identity",
    "judge_site",
    "measure_images",
]
