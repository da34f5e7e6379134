"""A short fault run on each set-up, and proof that its verdict can fail."""

import json
from contextlib import ExitStack

import pytest

from isowatch_services.core.tables import Result, StoredObject, now
from ops.benchmarks.fault_run import fault_run
from ops.faults.rigs import Department, Embedded
from ops.faults.senders import Scan
from ops.faults.verdict import breaches
from tests.support.nodes import rows
from tests.support.upkeep import set_all

WORKING = ("listener", "imaging", "exchange", "scheduler")


@pytest.mark.parametrize(
    ("set_up", "faults"),
    [
        (Embedded, ["kill listener", "kill imaging", "broker", "pacs", "disk"]),
        (Department, ["kill imaging", "kill exchange", "kill scheduler", "broker", "database"]),
    ],
)
def test_nothing_is_lost_doubled_or_logged_through_a_short_fault_run(tmp_path, set_up, faults):
    with ExitStack() as stack:
        rig = set_up(tmp_path, stack, services=WORKING)

        outcome = fault_run(rig, 16, only=faults, outage_s=2)

        assert outcome.breaches == []
        assert outcome.delivered >= 16
        assert outcome.revisions >= 1
        lines = [json.loads(line) for line in rig.log.read_text().splitlines() if line[:1] == "{"]
        assert any(line["message"].startswith("Series") for line in lines)

        stored = rows(rig.node, StoredObject)[0]
        scan = Scan(stored.header.series_uid, [rig.node.store.path(stored.digest)])
        set_all(rig.node, Result, superseded_at=now())
        found = " ".join(breaches(rig.node, [scan], [], stored.header.patient_id))
        for words in ("not in the store as", "has 0 current results", "PACS lacks", "log holds"):
            assert words in found
