"""Scans from several senders, while each part of the node and its surroundings breaks in turn.

From the repository's root: `python -m ops.benchmarks.fault_run [--set-up department]`. It starts
its own servers on loopback. Needs dcmtk, and for a department PostgreSQL and Redis.
"""

import random
import sys
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from sqlalchemy import func, select
from tqdm import tqdm

from isowatch_services.core.tables import Job, JobState, Result
from ops.faults.rigs import Department, Embedded
from ops.faults.senders import SLICES, Senders, make_scans
from ops.faults.verdict import breaches
from tests.support.programs import wait_until

SET_UPS = {"embedded": Embedded, "department": Department}
_STALLED_S = 180


@dataclass
class Outcome:
    faults: Counter
    sent_again: int  # transfers that ended without a success for every object
    revisions: int  # results that a late slice superseded
    delivered: int
    delivered_twice: int
    breaches: list[str]


def fault_run(rig, scans, *, senders=8, rounds=1, only=None, outage_s=4.0, seed=0, side=32):
    """Each fault strikes `rounds` times, in a seeded order, in the middle of a burst of scans."""
    rng = random.Random(seed)
    rig.start()
    made = make_scans(rig.folder / "scans", scans, side)
    faults = rig.faults()
    deck = list(only or faults) * rounds
    rng.shuffle(deck)
    with Senders(rig.port, made, senders) as sending, tqdm(total=scans, unit=" scans") as bar:

        def wait(condition, what="the senders", timeout_s=3600):
            def look():
                rig.revive()
                bar.update(len(sending.sent) - bar.n)
                return condition()

            wait_until(look, what, timeout_s)

        for name in rig.services:
            wait(lambda name=name: rig.ready(name), name, _STALLED_S)
        allowed = 0
        for number, name in enumerate(deck, start=1):
            before, allowed = allowed, scans * number // len(deck)
            sending.allow(allowed - before)
            strike_at = before + rng.randint(0, (allowed - before) // 2)
            wait(lambda strike_at=strike_at: len(sending.sent) >= strike_at)
            time.sleep(rng.uniform(0.1, 1))
            bar.set_description(name)
            faults[name](outage_s * rng.uniform(0.5, 1.5))
        wait(lambda: len(sending.sent) == scans)
        bar.close()
        _drain(rig)
        sending.send_the_rest()
    _drain(rig)
    with rig.node.database.read() as db:
        revisions = db.scalar(select(func.count(Result.superseded_at)).filter_by(kind="region"))
    uids = Counter(dataset.SOPInstanceUID for dataset in rig.pacs.received)
    found = breaches(rig.node, sending.sent, rig.pacs.received, rig.log.read_text())
    twice = sum(count > 1 for count in uids.values())
    return Outcome(Counter(deck), len(sending.retries), revisions, len(uids), twice, found)


def _drain(rig):
    """Until no job is open, or their number has stood still so long that they must be stuck."""
    is_open = Job.state.in_((JobState.WAITING, JobState.RUNNING))
    last, changed_s = None, time.monotonic()
    with tqdm(desc="Working off", bar_format="{desc}: {n} jobs left") as bar:
        while last != 0 and time.monotonic() - changed_s < _STALLED_S:
            time.sleep(0.5)
            rig.revive()
            with rig.node.database.read() as db:
                left = db.scalar(select(func.count()).where(is_open))
            if left != last:
                last, changed_s = left, time.monotonic()
                bar.n = left
                bar.refresh()


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--set-up", type=click.Choice(list(SET_UPS)), default="embedded")
@click.option("--scans", type=click.IntRange(1), default=1000)
@click.option("--senders", type=click.IntRange(1), default=8)
@click.option("--workers", type=click.IntRange(1), default=2, help="Imaging and exchange, each.")
@click.option("--rounds", type=click.IntRange(1), default=3, help="How often each fault strikes.")
@click.option("--outage-s", default=4.0, help="The mean length of an outage.")
@click.option("--side", type=click.IntRange(16, 128), default=32, help="A slice's pixels across.")
@click.option("--seed", default=0)
@click.option("--log", type=click.Path(path_type=Path), help="Keep the node's log here.")
def main(set_up, scans, workers, log, **options):
    started_s = time.monotonic()
    with TemporaryDirectory() as folder, ExitStack() as stack:
        more = {"workers": workers} if set_up == "department" else {}
        rig = SET_UPS[set_up](Path(folder), stack, **more)
        rig.log = log or rig.log
        outcome = fault_run(rig, scans, **options)
    side, disk = options["side"], "a tmpfs, to its last byte" if rig.disk.is_real else "min_free_mb"
    print(
        f"{set_up}: {scans} scans of {side}×{side}×{SLICES}, {time.monotonic() - started_s:.0f} s"
    )
    print(f"  faults: {', '.join(f'{name} ×{n}' for name, n in sorted(outcome.faults.items()))}")
    print(f"  the disk that filled: {disk}")
    print(f"  transfers cut short: {outcome.sent_again}; superseded results: {outcome.revisions}")
    print(f"  documents in the PACS: {outcome.delivered}, {outcome.delivered_twice} sent again")
    print(f"  breaches: {len(outcome.breaches)}", *outcome.breaches[:20], sep="\n    ")
    sys.exit(bool(outcome.breaches))


if __name__ == "__main__":
    main()
