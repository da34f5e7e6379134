"""The paper's measures: the confusion matrix, the usable fraction and contrast to noise."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from isowatch.compton.camera import Camera
from isowatch.compton.classifier import MULTIPLICITIES
from isowatch.compton.events import (
    CLASS_RELATED_HITS,
    CLASS_SLOTS,
    CLASSES,
    Floats,
    Hits,
    Labels,
    has_split_deposit,
)

# The paper's two rectangles: their half heights about the beam, and their ends in z.
SIGNAL_MM = 4.5, 2, 72
NOISE_MM = 30, -256, -138

# [true class, answer]: whether cleaning by that answer leaves hits of one gamma in their order.
# A triple that is taken for a double with the same first two hits still gives a true double.
_USABLE = (
    (CLASS_SLOTS[:, None, :2] == CLASS_SLOTS[None, :, :2]).all(axis=2)
    & (CLASS_RELATED_HITS[:, None] >= CLASS_RELATED_HITS)
    & (CLASS_RELATED_HITS > 0)
)


def confusion_counts(hits: Hits, labels: Labels, answers: Labels) -> NDArray[np.int64]:
    """[whether the event has a split deposit, true class, answer]."""
    shape = 2, len(CLASSES), len(CLASSES)
    cells = np.ravel_multi_index((has_split_deposit(hits).astype(int), labels, answers), shape)
    return np.bincount(cells, minlength=np.prod(shape)).reshape(shape)


def accuracy_report(counts: NDArray[np.int64]) -> dict[str, dict[str, Any]]:
    """For the triples and for the doubles, if there are any."""
    report = {}
    for multiplicity in MULTIPLICITIES:
        among = multiplicity.classes
        unsplit, matrix = counts[0, among, among], counts[:, among, among].sum(axis=0)
        if not matrix.any():
            continue
        sizes, seen = matrix.sum(axis=1), matrix.any(axis=1)
        report[multiplicity.name] = {
            "events": int(sizes.sum()),
            "accuracy": _share(matrix.trace(), sizes.sum()),
            "balanced_accuracy": _share((matrix.diagonal()[seen] / sizes[seen]).sum(), seen.sum()),
            "unsplit_events": int(unsplit.sum()),
            "unsplit_accuracy": _share(unsplit.trace(), unsplit.sum()),
            "usable_before": _share(sizes[0], sizes.sum()),
            "usable_after": _share(matrix[_USABLE[among, among]].sum(), matrix[:, :-1].sum()),
            "classes": CLASSES[among],
            "confusion": matrix.tolist(),
        }
    return report


def accuracy_lines(report: dict[str, dict[str, Any]], *, with_matrix: bool) -> list[str]:
    lines = []
    for name, found in report.items():
        shown = {key: "none" if value is None else value for key, value in found.items()}
        shown |= {key: f"{value:.1%}" for key, value in found.items() if isinstance(value, float)}
        lines.append(
            "{events:,} {name}: {accuracy} right, and {unsplit_accuracy} of the {unsplit_events:,} "
            "without a split deposit. Usable: {usable_before} as recorded, {usable_after} after "
            "cleaning.".format(name=name, **shown)
        )
        if with_matrix:
            lines.append("true \\ answer, %" + "".join(f"{c:>5}" for c in found["classes"]))
            for label, row in zip(found["classes"], found["confusion"], strict=True):
                lines.append(
                    f"{label:>16}" + "".join(f"{100 * n / (sum(row) or 1):5.0f}" for n in row)
                )
    return lines


def _share(part: float, whole: float) -> float | None:
    return round(float(part / whole), 4) if whole else None


def beam_slice(image: Floats, camera: Camera) -> Floats:
    """[y, z] in the plane nearest to the beam."""
    offsets_mm = np.abs(camera.grid.centres_mm(0) - camera.beam.x_mm)
    return np.asarray(image[np.flatnonzero(offsets_mm == offsets_mm.min())[-1]])


def depth_profile(image: Floats, camera: Camera) -> Floats:
    """Along z: the mean within 3 mm of the beam in x and 10 mm in y, or of the nearest voxels."""
    near = []
    for axis, beam_mm, reach_mm in ((0, camera.beam.x_mm, 3), (1, camera.beam.y_mm, 10)):
        offsets_mm = np.abs(camera.grid.centres_mm(axis) - beam_mm)
        near.append(offsets_mm <= max(reach_mm, offsets_mm.min()))
    return np.asarray(image[np.ix_(*near)].mean(axis=(0, 1)))


def contrast_to_noise(image: Floats, camera: Camera) -> float | None:
    """None where the grid lacks one of the rectangles, or the background does not vary."""
    height_mm, z_mm = camera.grid.centres_mm(1) - camera.beam.y_mm, camera.grid.centres_mm(2)
    signal, noise = (
        beam_slice(image, camera)[np.ix_(np.abs(height_mm) <= half, (z_mm > low) & (z_mm < high))]
        for half, low, high in (SIGNAL_MM, NOISE_MM)
    )
    if not (signal.size and noise.size and noise.std()):
        return None
    return float(abs(signal.mean() - noise.mean()) / noise.std())
