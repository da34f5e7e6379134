"""The five classes of a projection, and the landmarks that divide them."""

from enum import StrEnum


class ProjectionRegion(StrEnum):
    """What the frame's mid-plane passes through."""

    HEAD = "head"  # down to the skull base
    NECK = "neck"  # to C7/T1
    THORAX = "thorax"  # to the higher dome
    ABDOMEN = "abdomen"  # to the iliac crest
    PELVIS = "pelvis"


REGIONS = tuple(ProjectionRegion)
LIMITS = len(REGIONS) - 1
# The network's outputs: the regions and two more classes, then two logits of their own.
LIMB, NO_PATIENT, INVERTED, UPSIDE_DOWN = range(len(REGIONS), len(REGIONS) + 4)
CLASSES = NO_PATIENT + 1
OUTPUTS = UPSIDE_DOWN + 1
