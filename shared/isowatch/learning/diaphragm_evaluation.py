"""The tracker against the truth of simulated scans, with error as the paper measures it."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from isowatch.diaphragm.breathing import Trace
from isowatch.diaphragm.dome import SIDES, Side
from isowatch.diaphragm.motion import Array
from isowatch.diaphragm.scan import TrackedScan
from isowatch.diaphragm.segmenter import Segmenter
from isowatch.diaphragm.shroud import shroud_column, shroud_signal_mm
from isowatch.diaphragm.tracker import TrackedFrame, Tracker
from isowatch.diaphragm.view import View
from isowatch.simulate.collection import Subject
from isowatch.simulate.detector import Beam
from isowatch.simulate.projections import MACHINES, Patient, ProjectionScan, SimulatedFrame

COLUMNS = 256  # the panel binned four times, as the paper's frames were
FRAMES_WITHOUT_DOMES = 24
SECTOR_DEG = 30
DRIFT_TERMS = 6  # of the slow curve that is taken out of both traces' errors


@dataclass(frozen=True)
class Case:
    name: str
    subject: str
    machine: str
    scan: ProjectionScan


@dataclass(frozen=True)
class Evaluation:
    points: pd.DataFrame  # a row for each side of each frame
    traces: pd.DataFrame  # a row for each scan that shows breathing


def simulated_cases(
    subjects: Iterable[Subject], per_subject: int, frames: int, *, plain: bool = False
) -> Iterator[Case]:
    """The same scans on every call, on each machine in turn. None is left out for being hard.

    A CT without domes gives one short scan. `plain` scans are bare ray sums of the CT as it is cut.
    """
    for subject in subjects:
        patient, seed = Patient.prepare(subject.load()), zlib.crc32(subject.id.encode())
        for number in range(per_subject if patient.domes else 1):
            rng = np.random.default_rng([seed, number])
            name = list(MACHINES)[(seed + number) % len(MACHINES)]
            position = str(rng.choice(["HFS", "FFS", "HFP"], p=[0.8, 0.1, 0.1]))
            machine = replace(MACHINES[name], columns=COLUMNS)
            scan = ProjectionScan.draw(patient, rng, machine, position=position)
            scan = replace(
                scan, frames=frames if patient.domes else min(frames, FRAMES_WITHOUT_DOMES)
            )
            if plain:
                scan = replace(scan, beam=Beam(), placement=replace(scan.placement, cut_ends=True))
            yield Case(f"{subject.id}_{number}", subject.subject, name, scan)


def evaluate(segmenter: Segmenter, cases: Iterable[Case]) -> Evaluation:
    points, traces = [], []
    for case in cases:
        tracker, tracked, columns, rows = Tracker(segmenter), [], [], []
        for simulated in case.scan:
            tracked.append(tracker.update(simulated.frame))
            rows += [point_row(case, simulated, tracked[-1], side) for side in SIDES]
            columns.append(open_shroud_column(case.scan, View.of(simulated.frame)))
        points += rows
        traces += trace_rows(case, TrackedScan.of(tracker, tracked).trace, rows, columns)
    return Evaluation(pd.DataFrame(points), pd.DataFrame(traces))


def open_shroud_column(scan: ProjectionScan, view: View) -> Array:
    """The baseline is told where the blades are."""
    _, _, top, bottom = scan.beam.open_field(view.intensity.shape)
    if scan.position.startswith("FF"):
        top, bottom = (len(view.intensity) - 1 - edge for edge in (bottom, top))
    return shroud_column(view, slice(round(top) + 3, round(bottom) - 2))


def point_row(
    case: Case, simulated: SimulatedFrame, tracked: TrackedFrame, side: Side
) -> dict[str, Any]:
    true, dome, geometry = simulated.domes.get(side), tracked.dome(side), simulated.frame.geometry
    assert geometry is not None
    row = {
        "scan": case.name,
        "subject": case.subject,
        "machine": case.machine,
        "index": tracked.index,
        "side": side,
        "angle_deg": tracked.view.angle_deg,
        "in_view": bool(true and true.in_view),
        "partly_in_view": bool(true and true.partly_in_view),
        "given": dome is not None,
        "found": bool(dome and not dome.predicted),
        "events": sum(event.side == side for event in tracked.events),
        "true_z_mm": true.dome.patient_z_mm if true else np.nan,
    }
    errors = dict.fromkeys(("error_mm", "along_mm", "across_mm", "overlap"), np.nan)
    if true and true.in_view and dome:
        across_mm = abs(dome.column - true.dome.column) * geometry.pixel_mm[0]
        along_mm = abs(dome.row - true.dome.row) * geometry.pixel_mm[1]
        ours, theirs = dome.mask(tracked.shape), true.mask(tracked.shape)
        both, either = int(np.count_nonzero(ours & theirs)), int(np.count_nonzero(ours | theirs))
        dice = 2 * both / max(both + either, 1)
        errors = dict(
            zip(errors, (np.hypot(across_mm, along_mm), along_mm, across_mm, dice), strict=True)
        )
    return row | errors


def trace_rows(
    case: Case, trace: Trace, points: Sequence[dict[str, Any]], columns: Sequence[Array]
) -> list[dict[str, Any]]:
    """RMS errors against the height of the dome's top in the CT, over the frames with a trace.

    The shroud has no zero and its running sum drifts, so both traces are judged twice: with their
    mean error taken out, and with the gain and slow drift that suit each best. The shroud also gets
    the better of its two variants on each scan.
    """
    true_mm = np.array([point["true_z_mm"] for point in points if point["side"] == trace.side])
    known = np.isfinite(trace.z_mm + true_mm)
    if known.sum() < 3 * DRIFT_TERMS:
        return []
    drift = np.polynomial.chebyshev.chebvander(np.linspace(-1, 1, len(true_mm)), DRIFT_TERMS - 1)

    def errors_mm(z_mm: Array) -> tuple[float, float]:
        terms = np.column_stack([z_mm, drift])[known]
        fitted_mm = terms @ np.linalg.lstsq(terms, true_mm[known])[0]
        return float(np.std((z_mm - true_mm)[known])), float(np.std(fitted_mm - true_mm[known]))

    shrouds = [errors_mm(shroud_signal_mm(columns, remove_still=still)) for still in (True, False)]
    names = ("error_mm", "fitted_error_mm", "shroud_error_mm", "shroud_fitted_error_mm")
    figures = dict(zip(names, (*errors_mm(trace.z_mm), *np.min(shrouds, axis=0)), strict=True))
    found, true = (
        trace.breathing(),
        replace(trace, z_mm=true_mm, found=np.isfinite(true_mm)).breathing(),
    )
    for key in ("amplitude_mm", "baseline_mm", "drift_mm", "period_s"):
        pair = [getattr(each, key, None) for each in (found, true)]
        figures[key.replace("_", "_error_")] = abs(np.diff(np.array(pair, float))[0])
    return [{"scan": case.name, "subject": case.subject, **figures}]


def figures_of(evaluation: Evaluation) -> dict[str, Any]:
    points, traces = evaluation.points, evaluation.traces
    seen = points[points.in_view]
    frames = points.groupby(["scan", "index"])[["in_view", "partly_in_view", "given"]].any()
    # The two sides of a lateral view, and the front and the back, are alike.
    from_front_deg = (seen.angle_deg + SECTOR_DEG / 2) % 180 // SECTOR_DEG * SECTOR_DEG
    return {
        "subjects": int(seen.subject.nunique()),
        "scans": int(seen.scan.nunique()),
        **_apexes(seen),
        "error_interval_mm": _interval(seen, "error_mm"),
        "found_interval": _interval(seen, "found"),
        "frames_without_a_dome": int((~frames.in_view).sum()),
        "false_domes": _mean(frames.given[~frames.in_view]),
        "false_domes_with_no_outline_in_view": _mean(
            frames.given[~frames.in_view & ~frames.partly_in_view]
        ),
        "events_per_scan": _mean(seen.groupby("scan").events.sum()),
        "by_angle": {f"{angle:.0f}": _apexes(part) for angle, part in seen.groupby(from_front_deg)},
        **{
            f"by_{key}": {str(name): _apexes(part) for name, part in seen.groupby(key)}
            for key in ("side", "machine", "subject")
        },
        "traces": {"scans": len(traces)} | {key: _mean(traces[key]) for key in traces.columns[2:]},
    }


def _apexes(seen: pd.DataFrame) -> dict[str, Any]:
    return {
        "domes_in_view": len(seen),
        "found": _mean(seen.found),
        "found_or_predicted": _mean(seen.given),
        "error_mm": _mean(seen.error_mm),
        "median_error_mm": round(float(seen.error_mm.median()), 4) if seen.given.any() else None,
        "cranio_caudal_error_mm": _mean(seen.along_mm),
        "sideways_error_mm": _mean(seen.across_mm),
        "mask_dice": _mean(seen.overlap),
    }


def _mean(values: "pd.Series[Any]") -> float | None:
    return round(float(values.mean()), 4) if values.notna().any() else None


def _interval(seen: pd.DataFrame, column: str) -> list[float] | None:
    """95%, from a bootstrap over subjects."""
    totals = seen.groupby("subject")[column].agg(["sum", "count"]).to_numpy(float)
    totals = totals[totals[:, 1] > 0]
    if len(totals) < 2:
        return None
    drawn = np.random.default_rng(0).choice(totals, (2000, len(totals))).sum(axis=1)
    ends: list[float] = np.quantile(drawn[:, 0] / drawn[:, 1], [0.025, 0.975]).round(4).tolist()
    return ends
