"""Train the published DenseNet and SVM, and compare them with isowatch on the same test scans.

    python -m ops.benchmarks.region_baseline CT_FOLDER WORK_FOLDER

The work folder keeps the training slices and the DenseNet's checkpoint, so that a second run goes
on from the first. Empty it after a change to the simulator or to the baselines.
"""

from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import click
import keras
import numpy as np
import pandas as pd
from tqdm import tqdm

from isowatch.learning import paper_region_models as paper
from isowatch.learning.paper_region import TRAINING_OFFSETS, coronal_slices
from isowatch.learning.region_examples import procedural_scans, real_scans
from isowatch.learning.training import Schedule, digest, train
from isowatch.models import open_model, shipped_model_path
from isowatch.region.labeller import RegionLabeller
from isowatch.region.spans import REGIONS, region_shares
from isowatch.simulate.cbct import SimulatedCbct
from isowatch.simulate.collection import EvaluationScan, Subject, evaluation_scans, read_collection

# About 2,100 are left once those that span regions are dropped; the paper trains on 2,280.
REAL_SCANS, PROCEDURAL_SCANS = 2400, 288
VALIDATION_SCANS_PER_CT = 10
VOXEL_MM = 2.0  # as the test scans
MIN_DOMINANT_SHARE = 0.65  # the paper drops scans whose regions overlap substantially
BATCH = 16
ENOUGH_ERRORS = 10
METAL_HU = 3100
METHODS = ["isowatch", "densenet", "svm"]

Classify = Callable[[np.ndarray], np.ndarray]


class Slices(NamedTuple):
    images: np.ndarray
    classes: np.ndarray


def cached_slices(path: Path, scans: Iterable[SimulatedCbct]) -> Slices:
    """Three slices of each scan that is mostly one region."""
    if not path.exists():
        images, classes = [], []
        for scan in scans:
            if region_shares(scan.spans).max() >= MIN_DOMINANT_SHARE:
                images.extend(coronal_slices(scan.volume, TRAINING_OFFSETS).astype(np.float16))
                classes.extend([REGIONS.index(scan.region)] * len(TRAINING_OFFSETS))
        np.savez(path, images=images, classes=classes)
    with np.load(path) as saved:
        return Slices(**saved)


def train_densenet(training: Slices, steps: int, work: Path) -> Classify:
    images, classes = training

    def draw_batch(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        chosen = rng.integers(len(classes), size=BATCH)
        batch = images[chosen].astype(np.float32)
        batch[::2] = batch[::2, :, ::-1]  # mirroring is not in the paper; isowatch gets it too
        return batch[..., None], classes[chosen]

    keras.utils.set_random_seed(0)
    model = paper.build_densenet(paper.NARROW)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    schedule = Schedule(steps, learning_rate=1e-3, weight_decay=0.01, steps_per_checkpoint=100)
    train(model, loss, draw_batch, schedule, work / "checkpoints", data_id=digest(classes.tolist()))
    return lambda slices: model.predict(slices[..., None], BATCH, 0).argmax(axis=1)


def train_baselines(subjects: list[Subject], steps: int, work: Path) -> dict[str, Classify]:
    """On scans from the sampler that isowatch's own training uses."""
    rng = np.random.default_rng(0)
    scans = chain(
        real_scans([s for s in subjects if s.split == "train"], REAL_SCANS, rng, VOXEL_MM),
        procedural_scans(PROCEDURAL_SCANS, rng, VOXEL_MM),
    )
    training = cached_slices(work / "training.npz", scans)
    cases = evaluation_scans(subjects, "validation", VALIDATION_SCANS_PER_CT)
    validation = cached_slices(work / "validation.npz", (case.scan for case in cases))
    densenet = train_densenet(training, steps, work)
    svm = paper.fit_svm(*training, *validation)
    baselines = {"densenet": densenet, "svm": svm.predict}

    epochs = steps * BATCH / len(training.classes)
    print(f"DenseNet: {steps} steps, {epochs:.1f} epochs. SVM: degree {svm.degree}.")
    brightest = slice(None, None, len(TRAINING_OFFSETS))
    for split, (images, classes) in {"training": training, "validation": validation}.items():
        for method, classify in baselines.items():
            right = classify(images[brightest]) == classes[brightest]
            print(f"{method}: {right.mean():.1%} right on {right.size} {split} scans")
    return baselines


def answer(cases: Iterable[EvaluationScan], baselines: dict[str, Classify]) -> pd.DataFrame:
    labeller = RegionLabeller(open_model(shipped_model_path("region"), "region"))
    print(f"isowatch model {labeller.model.version}")
    rows, slices = [], []
    for case in tqdm(cases, "Testing", unit="scan", mininterval=10):
        scan = case.scan
        slices.append(coronal_slices(scan.volume)[0])
        rows.append(
            {
                "subject": case.subject.subject,
                "region": scan.region,
                "one_region": len({span.region for span in scan.spans}) == 1,
                "small_field": not scan.geometry.half_fan,
                "metal": scan.volume.hu.max() > METAL_HU,
                "isowatch": labeller.label(scan.volume).region or "uncertain",
            }
        )
    found = {method: classify(np.array(slices)) for method, classify in baselines.items()}
    return pd.DataFrame(rows).assign(**{m: np.take(REGIONS, found[m]) for m in found})


def print_comparison(scans: pd.DataFrame) -> None:
    wrong = scans[METHODS].ne(scans.region, axis=0).assign(scans=1)
    one = scans.one_region
    subsets = {
        "one region": one,
        **{f"  {region}": one & (scans.region == region) for region in REGIONS},
        "  small field": one & scans.small_field,
        "  metal": one & scans.metal,
        "several regions": ~one,
    }
    errors = pd.DataFrame({name: wrong[chosen].sum() for name, chosen in subsets.items()}).T
    errors["subjects"] = [scans.subject[chosen].nunique() for chosen in subsets.values()]
    print(f"\nErrors, with `uncertain` as one\n{errors}\n")

    by_subject = wrong[one].groupby(scans.subject).sum()
    ours, theirs = by_subject.isowatch.to_numpy(), by_subject.densenet.to_numpy()
    if theirs.sum() < ENOUGH_ERRORS:
        print(f"The DenseNet made fewer than {ENOUGH_ERRORS} errors: raise --scans-per-ct.")
        return
    draws = np.random.default_rng(0).integers(len(ours), size=(10_000, len(ours)))
    ratios = ours[draws].sum(axis=1) / theirs[draws].sum(axis=1).clip(1)
    low, high = np.quantile(ratios, [0.025, 0.975])
    print(
        f"One region: isowatch makes {ours.sum() / theirs.sum():.2f} of the DenseNet's errors"
        f" (95% bootstrap interval by subject: {low:.2f} to {high:.2f}; target: at most 0.5)"
    )


@click.command(help=__doc__)
@click.argument("ct_folder", type=click.Path(exists=True, path_type=Path))
@click.argument("work", type=click.Path(path_type=Path))
@click.option("--steps", default=3000, show_default=True, help="Of the DenseNet's training.")
@click.option("--scans-per-ct", default=20, show_default=True, help="Of the test subjects.")
@click.option("--train-only", is_flag=True, help="Stop before the test subjects.")
def main(ct_folder: Path, work: Path, steps: int, scans_per_ct: int, train_only: bool) -> None:
    work.mkdir(parents=True, exist_ok=True)
    subjects = read_collection(ct_folder)
    baselines = train_baselines(subjects, steps, work)
    if not train_only:
        print_comparison(answer(evaluation_scans(subjects, "test", scans_per_ct), baselines))


if __name__ == "__main__":
    main()
