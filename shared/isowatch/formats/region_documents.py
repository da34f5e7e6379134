"""A region label as an SR and a SEG."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.sr.coding import Code

from isowatch.formats.ct_scan import CtScan
from isowatch.formats.outputs import Provenance
from isowatch.formats.report import (
    MILLIMETRE,
    NO_UNITS,
    PROBABILITY,
    UNCERTAIN,
    Group,
    Quantity,
    own_code,
    write_report,
)
from isowatch.formats.segmentation import Segment, write_segmentation
from isowatch.geometry.anatomy import Region
from isowatch.region.labeller import RegionLabel

REGION_CODES = {
    Region.HEAD_NECK: Code("774007", "SCT", "Head and Neck"),
    Region.THORAX_ABDOMEN: Code("416550000", "SCT", "Chest and Abdomen"),
    Region.PELVIS: Code("816092008", "SCT", "Pelvis"),
    Region.EXTREMITY: Code("66019005", "SCT", "Extremity"),
}
_COLOURS_RGB = {
    Region.HEAD_NECK: (230, 159, 0),
    Region.THORAX_ABDOMEN: (86, 180, 233),
    Region.PELVIS: (0, 158, 115),
    Region.EXTREMITY: (204, 121, 167),
}
_CT_PROCEDURE = Code("25045-6", "LN", "CT unspecified body region")
_REGION = own_code("REGION", "Anatomical region")
_ALSO_SHOWS = own_code("ALSO_SHOWS", "Also shows")
_COMPLETENESS = own_code("COMPLETENESS", "Scan completeness")
_COMPLETE = own_code("COMPLETE", "No gaps")
_INCOMPLETE = own_code("INCOMPLETE", "Incomplete")
_LOWER_LIMIT = own_code("FROM_Z", "Lower limit in patient z")
_UPPER_LIMIT = own_code("TO_Z", "Upper limit in patient z")


def describe(scan: CtScan, label: RegionLabel) -> str:
    """A series description that answers the question in the archive's list."""
    phase = f", phase {scan.phase[:16]}" if scan.phase else ""
    return f"region: {label.region.words if label.region else 'uncertain'}{phase}"


def region_report(
    scan: CtScan, label: RegionLabel, provenance: Provenance, predecessors: Sequence[Dataset]
) -> Dataset:
    site = REGION_CODES[label.region] if label.region else None
    summary = Group(
        "Anatomical region",
        site,
        evaluations=[
            (_REGION, site or UNCERTAIN),
            *((_ALSO_SHOWS, REGION_CODES[region]) for region in label.also_shows),
            (_COMPLETENESS, _INCOMPLETE if scan.faults else _COMPLETE),
        ],
        quantities=[
            Quantity(PROBABILITY, probability, NO_UNITS, REGION_CODES[region])
            for region, probability in label.probabilities.items()
        ],
        comment=" ".join([label.reason or "", *scan.faults]).strip(),
    )
    extents = [
        Group(
            f"Extent {number}: {span.region.words}",
            REGION_CODES[span.region],
            quantities=[
                Quantity(_LOWER_LIMIT, round(span.from_z_mm, 1), MILLIMETRE),
                Quantity(_UPPER_LIMIT, round(span.to_z_mm, 1), MILLIMETRE),
            ],
        )
        for number, span in enumerate(label.spans, start=1)
    ]
    sources = {id(ct_slice.source): ct_slice.source for ct_slice in scan.slices}
    return write_report(
        [summary, *extents],
        description=describe(scan, label),
        procedure=_CT_PROCEDURE,
        sources=list(sources.values()),
        provenance=provenance,
        predecessors=predecessors,
    )


def region_segmentation(
    scan: CtScan, label: RegionLabel, body: NDArray[np.bool_], provenance: Provenance
) -> Dataset:
    """The body, cut at the limits of the regions."""
    regions = list(dict.fromkeys(span.region for span in label.spans))
    span_numbers = np.array([regions.index(span.region) + 1 for span in label.spans], np.uint8)
    limits_mm = [span.to_z_mm for span in label.spans[:-1]]
    slice_numbers = span_numbers[np.searchsorted(limits_mm, scan.volume.z_mm)]
    return write_segmentation(
        scan.onto_slices(body * slice_numbers[:, None, None]),
        [Segment(f"Body: {r.words}", REGION_CODES[r], _COLOURS_RGB[r]) for r in regions],
        scan.slices,
        description=describe(scan, label),
        provenance=provenance,
    )
