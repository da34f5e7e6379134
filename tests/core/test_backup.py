"""A backup brings back everything, and a restore harms nothing."""

import json
import os
import stat
import threading

import pytest
from click.testing import CliRunner
from sqlalchemy import select

from isowatch.errors import InputError
from isowatch.formats.files import file_digest
from isowatch.models import open_shipped_model
from isowatch_services.cli.main import main
from isowatch_services.core import models
from isowatch_services.core.intake import take_in_copy
from isowatch_services.core.node import Node
from isowatch_services.core.review import reviews
from isowatch_services.core.settings import Settings
from isowatch_services.core.tables import AuditEvent, Row, StoredObject
from isowatch_services.core.trail import audit, chain_check
from isowatch_services.core.upkeep import retention
from isowatch_services.core.upkeep.backup import layout, restoring, saving
from isowatch_services.core.upkeep.backup.saving import back_up
from tests.support import scans
from tests.support.nodes import analysed, receive, rows
from tests.support.programs import ISOWATCH, run, wait_until
from tests.support.review_rows import Patient, give_scans
from tests.support.servers import write_config
from tests.support.upkeep import RETENTION, grow_old

sqlite_only = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "backup"


@pytest.fixture
def elsewhere(tmp_path):
    return Settings(data_dir=tmp_path / "restored")


@pytest.fixture
def saved(node, folder):
    receive(node, scans.cbct()[:3])
    return back_up(node, folder, "test")


def tables_of(node):
    with node.database.engine.connect() as connection:
        return {
            name: connection.execute(select(table).order_by(table.c.id)).all()
            for name, table in Row.metadata.tables.items()
        }


def files_of(node):
    root = node.settings.data_dir
    paths = [path for name in ("objects", "models") for path in (root / name).rglob("*")]
    return {path.relative_to(root): file_digest(path) for path in paths if path.is_file()}


def pooled(folder):
    return sorted(folder.glob("objects/*/*"))


@pytest.mark.parametrize("into", ["sqlite", "postgresql"])
def test_every_object_result_and_review_comes_back_into_either_database(
    node, folder, tmp_path, into, request
):
    [result] = analysed(node, scans.cbct(patient_name="Müller^Zoë")[8:20])
    (junk := tmp_path / "junk").write_bytes(b"no DICOM")
    take_in_copy(node, junk, "LINAC")
    with node.database.write() as db:
        reviews.sign_off(db, result.id, "physicist", seen_review_id=None, comment="Ça va.")
    course = Patient(node, "P2", planned=1)
    course.fraction(days_ago=1)
    course.sign(comment="Complete.")
    models.activate(node, open_shipped_model("region"), "", "test")
    tables, files = tables_of(node), files_of(node)
    assert all(tables[name] for name in ("reviews", "chart_reviews", "outputs", "activations"))
    url = request.getfixturevalue("new_postgresql_database")() if into != "sqlite" else None
    settings = Settings(data_dir=tmp_path / "restored", database_url=url)

    saved = back_up(node, folder, "test")
    restored = restoring.restore(settings, folder, "test")

    assert (saved.missing, saved.damaged, restored.lost, restored.trail_faults) == ([],) * 4
    back = Node(settings)
    assert files_of(back) == files
    found, trail = tables_of(back), tables.pop("audit_events")
    assert found.pop("audit_events")[: len(trail)] == trail
    assert found == tables
    assert receive(back, scans.cbct(patient_id="P3")[:1])[0].is_new  # its numbering goes on
    assert not chain_check.verify(back, "test").faults
    back.database.engine.dispose()


def test_a_backup_is_consistent_while_the_node_writes(node, folder, elsewhere, monkeypatch):
    stopped, begun = threading.Event(), threading.Event()
    snapshot = saving.rows.snapshot

    def snapshot_and_await_a_write(*arguments):
        """Or a quick backup could end within the writer's pause."""
        snapshot(*arguments)
        count = len(rows(node, StoredObject))
        wait_until(lambda: len(rows(node, StoredObject)) > count, "a write during the backup")

    monkeypatch.setattr(saving.rows, "snapshot", snapshot_and_await_a_write)

    def write():
        while not stopped.is_set():
            receive(node, [scans.dicom_object("1.2.840.10008.5.1.4.1.1.481.5")])
            with node.database.write() as db:
                audit.record(db, "test", "received")
            begun.set()
            stopped.wait(0.02)

    writer = threading.Thread(target=write)
    writer.start()
    begun.wait()
    try:
        saved = back_up(node, folder, "test")
    finally:
        stopped.set()
        writer.join()

    assert (saved.missing, restoring.restore(elsewhere, folder, "test").trail_faults) == ([], [])
    back = Node(elsewhere)
    assert 0 < len(files_of(back)) == len(rows(back, StoredObject)) < len(rows(node, StoredObject))


def test_every_column_that_names_a_stored_file_is_backed_up():
    columns = {str(c) for t in Row.metadata.tables.values() for c in t.c if "digest" in c.name}

    assert columns - {str(column.expression) for column in saving.WRITTEN_FILES} == {
        "objects.digest",
        "deliveries.digest",  # of an object or an output
        "tokens.digest",
    }


@sqlite_only
def test_a_second_backup_copies_only_what_is_new_and_the_first_can_still_be_chosen(
    node, saved, folder, elsewhere
):
    receive(node, scans.cbct()[:2])

    second = back_up(node, folder, "test")

    assert (saved.copied, second.copied, second.files) == (3, 2, 5)
    assert restoring.restore(elsewhere, folder, "test", saved.snapshot).files == 3


@sqlite_only
def test_a_run_that_was_cut_short_is_no_snapshot_and_its_copies_are_used(node, folder, monkeypatch):
    receive(node, scans.cbct()[:3])
    with monkeypatch.context() as patch:
        patch.setattr(saving, "_seal", None)
        with pytest.raises(TypeError):
            back_up(node, folder, "test")

    with pytest.raises(InputError, match="no finished backup"):
        restoring.check(folder)
    assert back_up(node, folder, "test").copied == 0
    assert restoring.check(folder).files == 3


@sqlite_only
def test_a_decayed_copy_stops_a_restore_and_is_mended_by_verifying(node, saved, folder, elsewhere):
    pooled(folder)[0].write_bytes(b"decayed")

    with pytest.raises(InputError, match="1 of the backup's 3 files"):
        restoring.restore(elsewhere, folder, "test")
    assert not any(elsewhere.data_dir.iterdir())
    assert len(restoring.restore(elsewhere, folder, "test", partly=True).lost) == 1
    assert len(files_of(Node(elsewhere))) == 2

    assert back_up(node, folder, "test", verify=True).copied == 1
    assert restoring.check(folder).lost == []
    with (max(folder.glob("snapshots/2*")) / layout.DATABASE).open("ab") as database:
        database.write(b"x")
    with pytest.raises(InputError, match="not as it was saved"):
        restoring.check(folder)


@sqlite_only
def test_a_loss_in_the_store_is_reported_and_costs_no_older_snapshot(node, saved, folder):
    receive(node, scans.cbct()[:2])
    *_, gone, changed = (node.store.path(stored.digest) for stored in rows(node, StoredObject))
    gone.unlink()
    changed.write_bytes(changed.read_bytes()[:-2] + b"xx")

    for _ in range(2):
        found = back_up(node, folder, "test", keep=1)
        assert (found.missing, found.damaged) == ([gone.name], [changed.name])

    assert len(list(folder.glob("snapshots/2*"))) == 3
    assert len(rows(node, AuditEvent, AuditEvent.action == saving.MADE)) == 1


@sqlite_only
def test_what_retention_removed_stays_away_and_leaves_the_backup_in_time(
    make_node, folder, elsewhere
):
    node = make_node(retention=RETENTION)
    give_scans(node, Patient(node, "P1", planned=1).fraction(days_ago=100), "P1")
    grow_old(node)
    back_up(node, folder, "test")
    retention.remove_old(node, "test")

    assert back_up(node, folder, "test", keep=2).missing == []
    assert len(pooled(folder)) > 60
    restoring.restore(elsewhere, folder, "test")
    assert files_of(Node(elsewhere)) == files_of(node)
    back_up(node, folder, "test", keep=2)
    assert len(pooled(folder)) == len(files_of(node)) <= 5


def test_a_restore_never_overwrites_a_node(node, saved, folder, tmp_path):
    before = tables_of(node)

    with pytest.raises(InputError, match="holds a node already"):
        restoring.restore(node.settings, folder, "test")
    url = node.database.engine.url.render_as_string()
    with pytest.raises(InputError, match="in use"):
        restoring.restore(Settings(data_dir=tmp_path / "new", database_url=url), folder, "test")

    assert tables_of(node) == before


@sqlite_only
def test_a_latest_value_that_outlived_the_node_shows_what_the_backup_lacks(
    make_node, folder, tmp_path
):
    keys = {"key_dir": tmp_path / "keys"}
    back_up(make_node(audit=keys), folder, "test")

    found = restoring.restore(Settings(data_dir=tmp_path / "new", audit=keys), folder, "test")

    assert found.trail_faults == ["Entry 1 was removed."]


@sqlite_only
def test_a_folder_that_is_not_this_nodes_backup_is_refused(
    node, saved, folder, elsewhere, tmp_path
):
    for root, cause in [
        (tmp_path, "neither empty nor a backup"),
        (node.settings.data_dir / "backup", "another disk"),
        (tmp_path / "unmounted" / "backup", "no folder"),
    ]:
        with pytest.raises(InputError, match=cause):
            back_up(node, root, "test")
    with pytest.raises(InputError, match="another node"):
        back_up(Node(elsewhere), folder, "test")


def test_the_commands_leave_nothing_that_another_user_can_read(tmp_path, folder):
    config = write_config(tmp_path, data_dir="node")
    assert "no node" in CliRunner().invoke(main, ["backup", "x", "--config", str(config)]).output
    scans.save(scans.cbct()[:2], tmp_path / "scan")

    def command(*arguments):
        return run(*ISOWATCH, *arguments, "--config", config, umask=0).stdout

    command("import", tmp_path / "scan")
    assert json.loads(command("backup", folder, "--json"))["files"] == 2
    write_config(tmp_path, data_dir="restored")
    assert "2 files restored" in command("restore", folder)

    made = [p for name in ("node", "backup", "restored") for p in (tmp_path / name).rglob("*")]
    assert [p for p in made if os.lstat(p).st_mode & (stat.S_IRWXG | stat.S_IRWXO)] == []
