"""Metrics, and the pages of a fraction whose images retention has removed."""

import re

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy.exc import OperationalError

from isowatch_services.core.tables import Delivery, Job, JobState, Review, now
from isowatch_services.core.upkeep import heartbeats, retention
from isowatch_services.core.upkeep.backup.saving import back_up
from isowatch_services.core.upkeep.metrics import metrics_token
from tests.support import scans
from tests.support.nodes import receive
from tests.support.programs import REPOSITORY, run
from tests.support.review_rows import Patient, flag, give_projections, give_scans
from tests.support.upkeep import RETENTION, grow_old, set_all

MONITORING = REPOSITORY / "ops" / "monitoring"
PEER = {"host": "127.0.0.1", "port": 1, "ae_title": "PEER"}


@pytest.fixture
def node(make_node):
    peers = {"destinations": [PEER | {"name": "pacs"}], "sources": [PEER | {"name": "aria"}]}
    return make_node(retention=RETENTION, audit={"syslog_host": "127.0.0.1"}, **peers)


def scrape(client, node):
    answer = client.get("/metrics", headers={"Authorization": f"Bearer {metrics_token(node)}"})
    assert answer.status_code == 200
    assert "SECRET" not in answer.text
    return {
        " ".join([sample.name.removeprefix("isowatch_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(answer.text)
        for sample in family.samples
    }


def test_metrics_follow_the_node_and_every_alert_has_its_metric(node, visitor, tmp_path):
    Patient(node, "SECRET").fraction(days_ago=5, alignment=flag())
    receive(node, scans.cbct(patient_id="SECRET")[:2])
    set_all(node, Job, error="SECRET")
    heartbeats.beat(node, "listener")
    with node.database.write() as db:
        db.add(Delivery(destination="pacs", digest="0", document="sr", result_id=1))
    client = visitor().client

    found = scrape(client, node)

    assert (found["service_up listener"], found["service_up imaging"]) == (1, 0)
    assert (found["objects_total"], found["open_flags"], found["accepting"]) == (2, 1, 1)
    assert found["deliveries_waiting pacs"] == 1
    assert found["jobs_failing imaging"] == 2
    assert found["open_flag_age_seconds"] > 4 * 86400
    assert found["last_backup_timestamp_seconds"] == 0
    used = set(re.findall(r"isowatch_(\w+)", (MONITORING / "alerts.yml").read_text()))
    assert used <= {name.split()[0] for name in found}

    set_all(node, Job, state=JobState.SET_ASIDE)
    back_up(node, tmp_path / "backup", "test")
    found = scrape(client, node)
    assert found["jobs set_aside"] >= 2
    assert found["last_backup_timestamp_seconds"] == pytest.approx(now().timestamp(), abs=600)


@pytest.mark.parametrize("backend", ["sqlite"])
def test_metrics_take_their_own_token_and_answer_without_a_database(node, api, monkeypatch):
    client = api("admin")
    assert client.get("/metrics").status_code == 401
    del client.environ_base["HTTP_AUTHORIZATION"]
    assert client.get("/metrics").status_code == 401
    own = {"Authorization": f"Bearer {metrics_token(node)}"}
    assert client.get("/api/v1/results", headers=own).status_code == 401

    def away():
        raise OperationalError("", None, Exception())

    monkeypatch.setattr(node.database, "read", away)
    assert scrape(client, node)["database_up"] == 0


def test_promtool_accepts_the_alerts_and_they_fire(program):
    run(program("promtool"), "check", "config", "--syntax-only", MONITORING / "prometheus.yml")
    run(program("promtool"), "test", "rules", MONITORING / "alerts_test.yml")


@pytest.mark.parametrize("backend", ["sqlite"])
def test_the_pages_say_that_retention_removed_the_images(node, visitor):
    fraction_id = Patient(node, "P1", planned=1).fraction(days_ago=100)
    give_scans(node, fraction_id, "P1")
    series_id, result_id = give_projections(node, fraction_id, "P1")
    with node.database.write() as db:
        db.add(Review(result_id=result_id, reviewer="physicist", comment=""))
    grow_old(node)
    assert retention.remove_old(node, "test")[0] == 3
    reader = visitor("viewer")

    for page in (f"/fractions/{fraction_id}", "/scans/1", "/patients/1", "/system"):
        assert reader.get(page, follow_redirects=True).status_code == 200
    for images in (f"/fractions/{fraction_id}/scans/0", f"/scans/{series_id}/frame"):
        assert "removed by retention on 20" in reader.get(images).json["error"]
