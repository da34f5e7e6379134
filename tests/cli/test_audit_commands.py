import csv
import json
import zipfile

import pytest
from click.testing import CliRunner
from sqlalchemy import text

from isowatch_services.cli.main import main
from isowatch_services.core.access import accounts
from isowatch_services.core.node import open_existing_node
from isowatch_services.core.tables import Token, now
from tests.support.audit_rows import Audited
from tests.support.review_rows import flag
from tests.support.servers import write_config


@pytest.fixture
def node(tmp_path):
    node = open_existing_node(write_config(tmp_path, audit={"key_dir": "keys"}))
    course = Audited(node)
    course.review(course.treat(0, site=flag()), "site")
    return node


@pytest.fixture
def isowatch(node, tmp_path):
    def call(*arguments, status=0, **options):
        words = [*map(str, arguments), "--config", str(tmp_path / "isowatch.toml")]
        done = CliRunner().invoke(main, words, catch_exceptions=False, **options)
        assert done.exit_code == status, done.output
        return json.loads(done.stdout) if "--json" in arguments else done.output

    return call


def test_results_and_figures_come_as_text_json_and_csv(isowatch, tmp_path):
    question, file = ("--machine", "TB1", "--verdict", "flag"), tmp_path / "flags.csv"

    assert "accepted by ann" in isowatch("audit", "results", *question)
    (row,) = isowatch("audit", "results", *question, "--json")["results"]
    isowatch("audit", "results", *question, "--csv", file)
    assert next(csv.DictReader(file.read_text("utf-8-sig").splitlines()))["id"] == str(row["id"])
    assert "exists" in isowatch("audit", "results", "--csv", file, status=1)
    assert "Use TB1" in isowatch("audit", "results", "--machine", "TB", status=1)
    assert isowatch("audit", "results", "--since", "2026-01-01", "--json") == {"results": []}
    isowatch("audit", "recount")
    assert isowatch("audit", "figures", "--json")["flags"][0]["median_hours"] == 1
    assert "2025-03" in isowatch("audit", "figures") + isowatch("audit", "figures", "--csv", "-")
    assert "results exported" in isowatch("audit", "--since", "2020-01-01")


def test_verify_fails_on_a_removed_last_entry_until_that_is_explained(node, isowatch, tmp_path):
    assert isowatch("audit", "verify", "--json")["intact"]
    with node.database.write() as db:
        db.execute(text("DELETE FROM audit_events"))

    assert "Entry 1 was removed." in isowatch("audit", "verify", status=1)
    isowatch("audit", "explain", "--reason", "Restored.")
    assert "Restored." in isowatch("audit", "verify")
    assert (tmp_path / "keys" / "audit-key").exists()
    early = ["audit", "--config", str(tmp_path / "isowatch.toml"), "--json", "verify"]
    assert json.loads(CliRunner().invoke(main, early).stdout)["intact"]


def test_a_hold_is_placed_listed_exported_and_released(isowatch, tmp_path):
    assert "Hold 1" in isowatch("audit", "hold", "P1", "--reason", "Incident 17")
    isowatch("audit", "export", 1, "--out", tmp_path / "hold.zip")
    isowatch("audit", "release", 1, "--reason", "Closed.")

    assert zipfile.ZipFile(tmp_path / "hold.zip").testzip() is None
    assert "released by shell:" in isowatch("audit", "holds")
    assert "no hold 2" in isowatch("audit", "export", 2, "--out", tmp_path / "x.zip", status=1)
    assert not (tmp_path / "x.zip").exists()


def test_tokens_are_kept_as_digests_and_end_one_by_one(node, isowatch):
    isowatch("user", "add", "script", "--role", "viewer", "--password-stdin", input="long enough\n")
    tokens = [isowatch("user", "token", "script", "--days", 1).strip() for _ in range(3)]
    isowatch("user", "role", "script", "Auditor")
    isowatch("user", "token", "script", "--revoke-id", 1)
    with node.database.write() as db:
        db.get(Token, 2).expires_at = now()
        holders = [accounts.token_holder(db, token) for token in tokens]
        stored = str(db.execute(text("SELECT * FROM tokens")).all())

    assert [holder and holder.role for holder in holders] == [None, None, "auditor"]
    assert not any(token in stored + isowatch("audit") for token in tokens)
    assert [token["id"] for token in isowatch("user", "tokens", "--json")["tokens"]] == [2, 3]
