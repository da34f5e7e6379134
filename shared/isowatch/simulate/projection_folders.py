"""A simulated projection scan as a folder: RT Images, the truth, and a preview."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from isowatch.diaphragm.dome import SIDES
from isowatch.diaphragm.scan import plain
from isowatch.formats import rt_image
from isowatch.formats.tables import write_table
from isowatch.pictures.diaphragm import Tile, draw_tracking
from isowatch.simulate.projections import ProjectionScan, SimulatedFrame

PREVIEW_FRAMES = 4


def write_projections(
    scan: ProjectionScan, identity: rt_image.ProjectionScan, out: Path, *, with_masks: bool = False
) -> None:
    """A mask is a PNG in which 1 is the right dome, 2 the left and 3 both."""
    for folder in ("frames", "masks")[: 1 + with_masks]:
        (out / folder).mkdir(parents=True)
    previewed = {len(scan) * step // PREVIEW_FRAMES for step in range(PREVIEW_FRAMES)}
    rows, tiles = [], []
    for index, simulated in enumerate(tqdm(scan, "Simulating", unit=" frames", delay=2)):
        frame, domes = simulated.frame, simulated.domes
        image = rt_image.rt_image(frame, identity, index + 1)
        image.save_as(out / "frames" / f"{index:05}.dcm", enforce_file_format=True)
        rows.append(
            plain(
                {
                    "index": index,
                    "time_s": frame.time_s,
                    "angle_deg": frame.angle_deg,
                    **dict(_truth(simulated)),
                }
            )
        )
        if with_masks:
            mask = np.zeros(frame.intensity.shape, np.uint8)
            for side, true in domes.items():
                mask[true.mask(mask.shape)] += SIDES.index(side) + 1
            Image.fromarray(mask).save(out / "masks" / f"{index:05}.png")
        if index in previewed:
            shown = {side: true.dome for side, true in domes.items()}
            tiles.append(Tile.of(f"Frame {index}, {frame.angle_deg:.0f}°", frame, shown))
    write_table(out / "truth.csv", pd.DataFrame(rows))
    line = f"{len(scan)} frames, {scan.position}. The parabolas are the truth."
    (out / "preview.png").write_bytes(draw_tracking(tiles, None, "simulated projections", line))


def _truth(simulated: SimulatedFrame) -> Iterator[tuple[str, Any]]:
    for side, true in simulated.domes.items():
        yield f"{side}_in_view", true.in_view
        for key, value in asdict(true.dome).items():
            if key not in ("predicted", "confidence"):
                yield f"{side}_{key}", value
