"""The files that go with a region label."""

import numpy as np
from numpy.typing import NDArray

from isowatch.formats.capture import write_capture
from isowatch.formats.ct_scan import CtScan
from isowatch.formats.outputs import encode, load_standard
from isowatch.formats.region_documents import describe, region_report, region_segmentation
from isowatch.geometry.volume import Volume
from isowatch.pictures.region import draw_region
from isowatch.pipeline.provenance import provenance_of
from isowatch.pipeline.run import Document, Run
from isowatch.region.body import threshold_body
from isowatch.region.labeller import RegionLabel


def warm_up(volume: Volume, label: RegionLabel) -> None:
    draw_region(volume, label)
    load_standard()


def documents(
    run: Run, scan: CtScan, label: RegionLabel, contoured: NDArray[np.bool_] | None
) -> dict[Document, bytes]:
    provenance, predecessors = provenance_of(run, scan.phase)
    picture = draw_region(scan.volume, label)
    files = {
        Document.SR: encode(region_report(scan, label, provenance, predecessors)),
        Document.PICTURE: picture,
    }
    if label.region and run.header.frame_uids:
        body = threshold_body(scan.volume) if contoured is None else contoured
        files[Document.SEG] = encode(region_segmentation(scan, label, body, provenance))
    if run.with_capture:
        shares = ", ".join(f"{r.words} {p:.1%}" for r, p in label.probabilities.items())
        description = describe(scan, label)
        capture = write_capture(
            picture,
            [description.capitalize(), label.reason or shares, *scan.faults],
            description=description,
            source=scan.slices[0].source,
            provenance=provenance,
        )
        files[Document.CAPTURE] = encode(capture)
    return files
