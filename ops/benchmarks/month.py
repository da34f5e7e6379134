"""A simulated month, pushed to one node out of order, and pulled by another as from ARIA.

python -m ops.benchmarks.month [--courses 60] [--seed 0] [--keep FOLDER]
"""

import argparse
import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import func, select
from tqdm import tqdm

from isowatch.checks.verdict import Check
from isowatch.simulate import department
from isowatch.simulate.normal_stories import TEMPORARY_PREFIX
from isowatch_services.core.node import open_existing_node
from isowatch_services.core.review import acknowledgements, standing
from isowatch_services.core.tables import Fraction, Job, JobState
from tests.support.aria import Aria
from tests.support.programs import storescu
from tests.support.servers import Served

FIRST_DAY, DAYS = date(2026, 6, 1), 31
VOXEL_MM = 4.0
LATE_SERIES, LATE_OBJECTS, SENT_TWICE = 0.1, 0.002, 0.05


@dataclass
class Month:
    series: dict = field(default_factory=lambda: defaultdict(list))  # paths by series UID
    tables: list = field(default_factory=list)
    truths: list = field(default_factory=list)  # with each, its story's name
    temporary_ids: set = field(default_factory=set)


def simulate(folder, courses, seed):
    month = Month()
    folder.mkdir()
    played = department.month(FIRST_DAY, courses, seed, VOXEL_MM)
    for story, treatment in tqdm(played, "Simulating", courses, unit=" courses"):
        for dataset in treatment.objects:
            path = folder / dataset.SOPInstanceUID
            dataset.save_as(path, enforce_file_format=True)
            month.series[dataset.SeriesInstanceUID].append(path)
            if dataset.PatientID.startswith(TEMPORARY_PREFIX):
                month.temporary_ids.add(dataset.PatientID)
        if treatment.table_rows:
            month.tables.append(folder / f"{treatment.patient_id}.csv")
            department.write_treatment_table(treatment, month.tables[-1])
        month.truths += [(story.name, truth) for truth in treatment.truths]
    return month


def push(served, month, seed):
    """In a random order. The late ones come after all the others have been checked."""
    rng, first, late = random.Random(seed), [], []
    for paths in month.series.values():
        shuffled = rng.sample(paths, len(paths))
        held_back = (
            set(paths)
            if rng.random() < LATE_SERIES
            else {p for p in paths if rng.random() < LATE_OBJECTS}
        )
        first.append([path for path in shuffled if path not in held_back])
        late.append([path for path in shuffled if path in held_back])
        if rng.random() < SENT_TWICE:
            late.append(shuffled)
    for wave in (first, late):
        rng.shuffle(wave)
        for paths in tqdm(list(filter(None, wave)), "Pushing", unit=" series", mininterval=10):
            storescu(served.port, *paths)
        settle(served)


def pull(served, aria):
    days = "--date", FIRST_DAY - timedelta(days=1), "--until", FIRST_DAY + timedelta(days=DAYS)
    with aria.running(ISOWATCH=served.port):
        served.command("pull", *days)
    twice = sum(count > 1 for count in aria.sent.values())
    print(
        f"The pull fetched {len(aria.sent)} objects, {twice} of them more than once;"
        f" {aria.broken_transfers} transfers broke off."
    )


def settle(served):
    node = open_existing_node(served.config)
    is_open = Job.state.in_((JobState.WAITING, JobState.RUNNING))
    with tqdm(
        desc=f"Checking, {served.config.parent.name}", unit=" looks", mininterval=10
    ) as progress:
        while True:
            with node.database.read() as db:
                if not (left := db.scalar(select(func.count(Job.id)).where(is_open))):
                    return
            progress.set_postfix(jobs_left=left, refresh=False)
            progress.update()
            time.sleep(2)


def run_node(served, month, feed):
    with served.running():
        for table in month.tables:
            served.command("import", table)
        feed()
        settle(served)
        for patient_id in month.temporary_ids:
            right_id = patient_id.removeprefix(TEMPORARY_PREFIX)
            served.command(
                "patient", "merge", patient_id, "--into", right_id, "--reason", "One person."
            )
        settle(served)
    node = open_existing_node(served.config)
    with node.database.write() as db:
        rows = db.scalars(
            select(Fraction)
            .filter_by(withdrawn_at=None)
            .where(Fraction.chart_id.is_not(None))
            .order_by(Fraction.at)
        ).all()
        acknowledge_weight_loss(db, rows, month)
        return {
            (row.chart.patient_id, row.name): {
                "is_clinical": row.is_clinical,
                "plan_uid": row.plan_uid,
                "beams": [beam["at"] for beam in row.details["beams"]],
                "state": row.review_state,
                "checks": {r.check_name: r.body for r in standing.current_checks(row)},
            }
            for row in rows
        }


def acknowledge_weight_loss(db, rows, month):
    patients = {truth.patient_id for name, truth in month.truths if name == "worsening weight loss"}
    flagged = [row for row in rows if row.chart.patient_id in patients and row.verdict == "flag"]
    for check in standing.current_checks(flagged[0]) if flagged else ():
        if check.check_name == Check.ANATOMY and check.verdict == "flag":
            until, bound = flagged[0].day + timedelta(days=14), check.body["value"] + 2.5
            acknowledgements.acknowledge(
                db, check, "physicist", reason="Known.", bound=bound, expires_on=until
            )
            for row in flagged:
                standing.refresh(db, row)
            print(
                "Weight loss, acknowledged on its first day:", [row.review_state for row in flagged]
            )


def score(name, found, month):
    clinical = {key: fraction for key, fraction in found.items() if fraction["is_clinical"]}
    counts, left = Counter(), set(clinical)
    for story, truth in month.truths:
        same = [
            key
            for key, f in clinical.items()
            if f["plan_uid"] == truth.plan_uid and truth.first_beam_at.isoformat() in f["beams"]
        ]
        counts["once"] += len(same) == 1 and same[0] in left
        left -= set(same)
        checks = clinical[same[0]]["checks"] if same else {}
        flags = {
            check: body["reason"] for check, body in checks.items() if body["verdict"] == "flag"
        }
        kind, is_right = ("errors", truth.error in flags) if truth.error else ("correct", not flags)
        counts[kind] += 1
        counts["errors flagged"] += bool(truth.error and flags)
        counts[f"{kind} wrong"] += not is_right
        if not is_right or len(same) != 1:
            print(f"  {truth.patient_id}, {story}, {truth.first_beam_at}: {flags or 'no flag'}")
    print(
        f"{name}: {counts['once']} of {len(month.truths)} treated fractions appear exactly once,"
        f" and {len(left)} others appear; {counts['errors flagged']} of {counts['errors']} errors"
        f" are flagged, {counts['errors'] - counts['errors wrong']} by their own check;"
        f" {counts['correct wrong']} of {counts['correct']} correct fractions are flagged;"
        f" {len(found) - len(clinical)} are QA."
    )


def verdicts(found):
    return {
        (key, check, body["verdict"])
        for key, fraction in found.items()
        for check, body in fraction["checks"].items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--courses", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="A new folder in which the nodes stay.")
    given = parser.parse_args()
    with nullcontext(given.keep) if given.keep else TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in ("pushed", "pulled"):
            (folder / name).mkdir(parents=True)
        month, aria = simulate(folder / "files", given.courses, given.seed), Aria()
        aria.add(path for paths in month.series.values() for path in paths)
        print(f"{sum(map(len, month.series.values()))} objects in {len(month.series)} series")
        pushed = Served(folder / "pushed", **department.CONFIG)
        pulled = Served(folder / "pulled", sources=[aria.source], **department.CONFIG)
        with ThreadPoolExecutor() as pool:
            by_push = pool.submit(run_node, pushed, month, lambda: push(pushed, month, given.seed))
            by_pull = pool.submit(run_node, pulled, month, lambda: pull(pulled, aria))
        score("Pushed", by_push.result(), month)
        score("Pulled", by_pull.result(), month)
        ours, theirs = verdicts(by_push.result()), verdicts(by_pull.result())
        print(
            f"{len(ours & theirs)} of {len(ours)} verdicts are the same;"
            f" {sorted(ours ^ theirs)[:10]} differ."
        )


if __name__ == "__main__":
    main()
