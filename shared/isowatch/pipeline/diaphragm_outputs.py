"""The files that go with a diaphragm result."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import ImageColor

from isowatch.diaphragm.dome import SIDES
from isowatch.diaphragm.scan import TrackedScan
from isowatch.diaphragm.wording import headline
from isowatch.formats.capture import secondary_capture, write_capture
from isowatch.formats.diaphragm_documents import DIAPHRAGM, diaphragm_report, trace_csv
from isowatch.formats.frames import StoredFrame
from isowatch.formats.outputs import encode
from isowatch.formats.segmentation import Segment, segment_picture
from isowatch.pictures.diaphragm import SIDE_COLOURS, Tile, contact_sheet, draw_tracking
from isowatch.pipeline.projection_outputs import sources_of
from isowatch.pipeline.provenance import provenance_of
from isowatch.pipeline.run import Document, Run

KEY_FRAMES = 4


def documents(
    run: Run,
    frames: Sequence[StoredFrame],
    scan: TrackedScan,
    details: Mapping[str, Any],
    doubt: str | None,
) -> dict[Document, bytes]:
    provenance, predecessors = provenance_of(run)
    sources = sources_of(run, [frames[tracked.index] for tracked in scan.frames])
    tiles = []
    for at, why in sorted(_key_frames(scan).items()):
        tracked = scan.frames[at]
        angle = "" if tracked.angle_deg is None else f", {round(tracked.angle_deg) % 360}°"
        domes = {side: tracked.dome(side) for side in SIDES}
        tiles.append(
            Tile.of(f"Frame {tracked.index}{angle}{why}", frames[tracked.index].read(), domes)
        )
    title = "uncertain" if doubt else headline(details)
    comment = " ".join(filter(None, [doubt, *details["notes"]]))
    picture = draw_tracking(tiles, scan, title, comment or _figures(details["breathing"]))
    report = diaphragm_report(details, title, comment, sources, provenance, predecessors)
    files = {
        Document.SR: encode(report),
        Document.PICTURE: picture,
        Document.TABLE: trace_csv(details["frames"]).encode(),
    }
    sheet, masks = contact_sheet(tiles)
    if (shown := np.flatnonzero(masks.any(axis=(0, 1)))).size:
        # A SEG cannot refer to an RT Image, so it lies on a capture of the key frames.
        identity = provenance.identity("frames", 9004, "diaphragm: key frames")
        capture = secondary_capture(sheet, sources[0], identity)
        segments = [
            Segment(f"{side} hemidiaphragm", DIAPHRAGM, ImageColor.getrgb(SIDE_COLOURS[side])[:3])
            for side in (SIDES[number] for number in shown)
        ]
        segmentation = segment_picture(
            masks[..., shown],
            segments,
            capture,
            content_label="DIAPHRAGM",
            description="diaphragm: domes",
            provenance=provenance,
        )
        files |= {Document.KEY_FRAMES: encode(capture), Document.SEG: encode(segmentation)}
    if run.with_capture:
        page = write_capture(
            picture,
            [comment],
            description=f"diaphragm: {title}",
            source=sources[0],
            provenance=provenance,
        )
        files[Document.CAPTURE] = encode(page)
    return files


def _key_frames(scan: TrackedScan) -> dict[int, str]:
    """The trace's extremes and the first event, then frames spread over the scan."""
    trace, keys = scan.trace, {}
    if trace.found.sum() > KEY_FRAMES:
        z_mm = np.where(trace.found, trace.z_mm, np.nan)
        keys = {int(np.nanargmax(z_mm)): ": highest", int(np.nanargmin(z_mm)): ": lowest"}
    for at, frame in enumerate(scan.frames):
        if frame.events:
            keys[at] = f": {frame.events[0].kind}"
            break
    seen = [at for at, frame in enumerate(scan.frames) if frame.right or frame.left]
    others = seen or list(range(len(scan.frames)))
    for step in (0, 2, 1, 3):
        if len(keys) < KEY_FRAMES:
            keys.setdefault(others[len(others) * step // KEY_FRAMES], "")
    return keys


def _figures(breathing: Mapping[str, Any] | None) -> str:
    if breathing is None:
        return ""
    line = "The {side} dome: baseline {baseline_mm:+.1f} mm, drift {drift_mm:+.1f} mm".format_map(
        breathing
    )
    if breathing["irregularity"] is not None:
        line += ", {breaths} breaths, irregularity {irregularity:.2f}".format_map(breathing)
    return line + "."
