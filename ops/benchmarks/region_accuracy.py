"""How often the region model is right, on subjects and objects that it did not train on.

    python -m ops.benchmarks.region_accuracy CT_FOLDER [REAL_SCAN...]

Tune with `--split validation`, and keep the test split for the figures that are published.
`uncertain` on a patient counts as wrong.
"""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import click
import numpy as np
import pandas as pd
from tqdm import tqdm

from isowatch.formats.volumes import find_scans
from isowatch.geometry.anatomy import Region, RegionSpan
from isowatch.learning.metrics import proportion, reliability
from isowatch.learning.region_examples import (
    SCANS_PER_PROCEDURAL_PATIENT,
    non_patient_examples,
    procedural_scans,
    whole_ct_examples,
)
from isowatch.models import open_model, shipped_model_path
from isowatch.region.labeller import RegionLabel, RegionLabeller
from isowatch.region.spans import REGIONS, dominant_region, region_shares
from isowatch.simulate.collection import EvaluationScan, Subject, evaluation_scans, read_collection

CLEAR_SHARE = 0.6
CLEARLY_SHOWN_MM = 30.0  # three times the landmarks' own error
SEED = 2027  # training draws from the children of another


def judge(label: RegionLabel, truth: tuple[RegionSpan, ...], subject: str) -> dict[str, object]:
    def clearly_shown(spans: Iterable[RegionSpan]) -> set[Region]:
        return {s.region for s in spans if s.to_z_mm - s.from_z_mm >= CLEARLY_SHOWN_MM}

    def limits_mm(spans: Iterable[RegionSpan]) -> dict[str, float]:
        return {f"{low.region} | {high.region}": low.to_z_mm for low, high in pairwise(spans)}

    present = {span.region for span in truth}
    true_mm, found_mm = limits_mm(truth), limits_mm(label.spans)
    return {
        "subject": subject,
        "single": len(truth) == 1,
        "clear": region_shares(truth).max() >= CLEAR_SHARE,
        "right": label.region == dominant_region(truth),
        "answered": label.region is not None,
        "in_scan": label.region in present,
        "probability": label.probabilities[label.region or REGIONS[0]],
        "none_missed": clearly_shown(truth) <= {label.region, *label.also_shows},
        "none_invented": clearly_shown(label.spans) <= present,
        **{key: abs(found_mm[key] - true_mm[key]) for key in true_mm.keys() & found_mm.keys()},
    }


def print_share(title: str, scans: pd.DataFrame, column: str = "right") -> None:
    if share := proportion(scans[column], scans.subject):
        print(
            f"  {title:52}{scans[column].sum():4} of {share.cases:<4}{share.value:7.1%}"
            f" ({share.low:.1%} to {share.high:.1%}; {share.patients} subjects)"
        )


def print_accuracy(title: str, scans: pd.DataFrame) -> None:
    several = scans[~scans.single]
    print(f"\n{title}: {len(scans)}, {(~scans.answered).sum()} uncertain")
    print_share("one region: right", scans[scans.single])
    print_share("several: the dominant one", several)
    print_share(f"several, one fills {CLEAR_SHARE:.0%}: that one", several[several.clear])
    print_share("several: one that is in the scan", several, "in_scan")
    print_share(f"every region of {CLEARLY_SHOWN_MM:.0f} mm or more is named", scans, "none_missed")
    print_share(f"no absent region gets {CLEARLY_SHOWN_MM:.0f} mm or more", scans, "none_invented")
    for limit, errors_mm in scans.filter(like="|").items():
        print(
            f"  limit {limit}: median error {errors_mm.median():.0f} mm,"
            f" 95th centile {errors_mm.quantile(0.95):.0f} mm, {errors_mm.count()} scans"
        )


def report_cbcts(labeller: RegionLabeller, cases: Iterable[EvaluationScan]) -> None:
    scans = pd.DataFrame(
        judge(labeller.label(case.scan.volume), case.scan.spans, case.subject.subject)
        | {"collection": case.subject.collection}
        for case in tqdm(cases, "Labelling", mininterval=10)
    )
    print_accuracy("CBCTs simulated from real CT", scans)
    unseen = scans[~scans.collection.isin(labeller.model.description["training"]["collections"])]
    print("\nCollections that training never saw")
    for collection, part in unseen.groupby("collection"):
        print_share(str(collection), part)
    print_share("all", unseen)

    answered = scans[scans.answered]
    if calibration := reliability(answered.probability, answered.right, answered.subject):
        print(f"\nExpected calibration error {calibration.expected_error:.1%}")
        for part in calibration.bins:
            print(
                f"  mean probability {part.mean_probability:.1%}:"
                f" {part.accuracy.value:.1%} right of {part.accuracy.cases}"
            )


def report_whole_cts(labeller: RegionLabeller, subjects: Iterable[Subject]) -> None:
    scans = [
        judge(labeller.label_slabs(example.slabs), example.spans, subject.subject)
        for subject in subjects
        for example in whole_ct_examples([subject.load()])
    ]
    print_accuracy("Real CTs, whole", pd.DataFrame(scans))


def report_synthetic(labeller: RegionLabeller, count: int) -> None:
    rng = np.random.default_rng(SEED)
    scans = [
        judge(labeller.label(scan.volume), scan.spans, str(number // SCANS_PER_PROCEDURAL_PATIENT))
        for number, scan in enumerate(procedural_scans(count, rng))
    ]
    print_accuracy("CBCTs of procedural patients", pd.DataFrame(scans))
    answers = [labeller.label_slabs(e.slabs).region for e in non_patient_examples(2 * count, rng)]
    print(f"\nSynthetic QA phantoms and noise: {answers.count(None)} of {len(answers)} uncertain")


@click.command(help=__doc__)
@click.argument("ct_folder", type=click.Path(exists=True, path_type=Path))
@click.argument("real_scans", type=click.Path(exists=True, path_type=Path), nargs=-1)
@click.option("--split", type=click.Choice(["validation", "test"]), default="test")
@click.option("--model", type=click.Path(exists=True, path_type=Path), help="[default: shipped]")
def main(ct_folder: Path, real_scans: tuple[Path, ...], split: str, model: Path | None) -> None:
    labeller = RegionLabeller(open_model(model or shipped_model_path("region"), "region"))
    print(f"Model {labeller.model.version}, {split} split")
    subjects = [subject for subject in read_collection(ct_folder) if subject.split == split]
    report_cbcts(labeller, evaluation_scans(subjects, split))
    report_whole_cts(labeller, subjects)
    report_synthetic(labeller, 10 * SCANS_PER_PROCEDURAL_PATIENT)
    for path in real_scans:
        for scan in find_scans(path):
            label = labeller.label(scan.load())
            print(f"{scan.name}: {label.region or label.reason}")


if __name__ == "__main__":
    main()
