"""A projection label as an SR."""

from collections import Counter
from collections.abc import Sequence

from pydicom import Dataset
from pydicom.sr.coding import Code

from isowatch.formats.outputs import Provenance
from isowatch.formats.report import (
    NO_UNITS,
    PROBABILITY,
    UNCERTAIN,
    Group,
    Quantity,
    own_code,
    write_report,
)
from isowatch.projection.classifier import SeriesLabel
from isowatch.projection.regions import ProjectionRegion

REGION_CODES = {
    ProjectionRegion.HEAD: Code("69536005", "SCT", "Head"),
    ProjectionRegion.NECK: Code("45048000", "SCT", "Neck"),
    ProjectionRegion.THORAX: Code("816094009", "SCT", "Chest"),
    ProjectionRegion.ABDOMEN: Code("818981001", "SCT", "Abdomen"),
    ProjectionRegion.PELVIS: Code("816092008", "SCT", "Pelvis"),
}
_X_RAY_PROCEDURE = Code("43468-8", "LN", "XR unspecified body region")
_MID_PLANE = own_code("MID_PLANE", "Region at the mid-plane")
_FRAMES = own_code("FRAMES", "Number of frames")


def describe(label: SeriesLabel) -> str:
    return f"projections: {label.region or 'uncertain'}"


def projection_report(
    label: SeriesLabel,
    notes: Sequence[str],
    sources: Sequence[Dataset],
    provenance: Provenance,
    predecessors: Sequence[Dataset],
) -> Dataset:
    """The series' verdict, and a group that counts the frames for each answer."""
    site = REGION_CODES[label.region] if label.region else None
    summary = Group(
        "Region of the series",
        site,
        evaluations=[(_MID_PLANE, site or UNCERTAIN)],
        quantities=[
            Quantity(_FRAMES, len(label.frames), NO_UNITS),
            *(
                Quantity(PROBABILITY, probability, NO_UNITS, REGION_CODES[region])
                for region, probability in label.probabilities.items()
            ),
        ],
        comment=" ".join([label.reason or "", *notes]).strip(),
    )
    counts = [
        Group(
            f"Frames called {region or 'uncertain'}",
            quantities=[
                Quantity(_FRAMES, count, NO_UNITS, REGION_CODES[region] if region else None)
            ],
        )
        for region, count in Counter(frame.region for frame in label.frames).most_common()
    ]
    return write_report(
        [summary, *counts],
        description=describe(label),
        procedure=_X_RAY_PROCEDURE,
        sources=sources,
        provenance=provenance,
        predecessors=predecessors,
    )
