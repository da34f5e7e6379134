import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from alembic import command
from sqlalchemy import text

from isowatch_services.core.database import migration_config
from isowatch_services.core.tables import AuditEvent
from isowatch_services.core.trail import audit, chain, chain_check
from isowatch_services.core.trail.settings_record import record_settings
from tests.support.audit_rows import sqlite_only
from tests.support.nodes import rows


def write(node, count=1, **details):
    for number in range(count):
        with node.database.write() as db:
            audit.record(db, "ann", "fraction viewed", number=number, **details)


def sql(node, statement):
    with node.database.engine.begin() as connection:
        connection.execute(text(statement))


def faults(node):
    return [(f.kind, f.first, f.last) for f in chain_check.verify(node, "test").unexplained]


def test_any_details_are_sealed_as_the_database_gives_them_back(node):
    write(node, text="Zoë\0\ud800", ratio=0.1, nan=float("nan"), keys={2: (1, None), 10: 1e30})
    write(node, patient_id=" A\0" + "x" * 9000, day=rows(node, AuditEvent)[0].at.date())

    assert faults(node) == []
    assert stat.S_IMODE(node.chain.key_file.stat().st_mode) == 0o600


def test_an_edit_of_any_column_is_found_where_it_is(node):
    edits = ["actor = 'bob'", "action = 'x'", "details = '{}'", "at = '2020-01-01 00:00:00.000000'"]
    edits += ["patient_id = 'P9'", "previous = 'x'", "seal = 'x'"]
    write(node, 2 * len(edits))
    for number, edit in enumerate(edits, 1):
        sql(node, f"UPDATE audit_events SET {edit} WHERE id = {2 * number}")

    assert faults(node) == [("edited", 2 * n, 2 * n) for n in range(1, len(edits) + 1)]


@pytest.mark.parametrize(("first", "last"), [(2, 3), (5, 5), (1, 5)])
def test_a_removal_is_found_and_later_entries_do_not_heal_it(node, first, last):
    write(node, 5)
    sql(node, f"DELETE FROM audit_events WHERE id BETWEEN {first} AND {last}")

    assert faults(node) == [("removed", first, last)]
    write(node, 6)
    assert faults(node) == [("removed", first, last)]


@sqlite_only
def test_rows_that_cannot_be_read_or_were_slipped_in_are_faults(node):
    write(node, 3)
    sql(node, "UPDATE audit_events SET at = 'soon', details = 'no json' WHERE id = 2")
    columns = "INSERT INTO audit_events (at, actor, action, details)"
    sql(node, f"{columns} VALUES ('2027-01-04 08:00:00', 'bob', 'result signed', '{{}}')")
    write(node)

    assert faults(node) == [("edited", 2, 2), ("unsealed", 4, 4)]


@sqlite_only
def test_stripping_the_seals_does_not_get_entries_sealed_anew(node):
    write(node, 3)
    sql(node, "UPDATE audit_events SET seal = NULL, previous = NULL, actor = 'bob'")

    assert ("unsealed", 1, 3) in faults(node)


@sqlite_only
def test_a_lost_latest_value_or_key_is_not_passed_over(node):
    write(node, 3)
    sql(node, "DELETE FROM audit_events WHERE id = 3")
    node.chain.latest_file.unlink()
    write(node)
    assert faults(node) == [("unanchored", 3, 3)]

    node.chain.key_file.unlink()
    assert faults(node) == [("edited", 1, 5)]


@sqlite_only
def test_an_explanation_covers_the_faults_that_it_saw_and_no_others(node):
    write(node, 5)
    sql(node, "DELETE FROM audit_events WHERE id > 3")
    sql(node, "UPDATE audit_events SET actor = 'bob' WHERE id = 1")
    chain_check.explain(node, "shell:root", "Restored from Monday's backup.")

    report = chain_check.verify(node, "test")
    assert (len(report.faults), report.unexplained) == (2, [])
    sql(node, "UPDATE audit_events SET actor = 'eve' WHERE id = 1")
    assert faults(node) == [("edited", 1, 1)]


def test_what_is_rolled_back_leaves_no_entry_and_no_gap(node):
    with suppress(KeyError), node.database.write() as db:
        audit.record(db, "ann", "undone")
        raise KeyError
    with node.database.write() as db:
        audit.record(db, "ann", "before")
        with suppress(KeyError), db.begin_nested():
            audit.record(db, "ann", "undone")
            raise KeyError
        with db.begin_nested():
            audit.record(db, "ann", "within")

    assert [entry.action for entry in rows(node, AuditEvent)] == ["before", "within"]
    assert faults(node) == []


def test_a_crash_on_either_side_of_the_commit_raises_no_alarm(node, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    write(node)
    for target, name in ((node.database.engine.dialect, "do_commit"), (chain, "_store")):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr(target, name, die)
            write(node)

    assert (node.chain.latest().id, len(rows(node, AuditEvent))) == (1, 2)
    assert faults(node) == []
    assert node.chain.latest().id == 3


def test_writers_at_once_make_one_chain(make_node):
    nodes = [make_node() for _ in range(4)]
    with ThreadPoolExecutor(5) as pool:
        writing = [pool.submit(write, node, 15) for node in nodes]
        meanwhile = pool.submit(lambda: [faults(nodes[0]) for _ in range(3)])

    assert [future.result() for future in writing] == [None] * 4
    assert meanwhile.result() == [[]] * 3
    assert [entry.id for entry in rows(nodes[0], AuditEvent)] == list(range(1, 64))
    assert faults(nodes[0]) == []


def test_the_entries_of_the_first_release_are_taken_into_the_chain(make_node):
    node = make_node()
    with node.database.engine.begin() as connection:
        for table in reversed(AuditEvent.metadata.sorted_tables):
            cascade = " CASCADE" * (connection.dialect.name == "postgresql")
            connection.execute(text(f"DROP TABLE {table.name}{cascade}"))
        connection.execute(text("DROP TABLE alembic_version"))
        command.upgrade(migration_config(connection), "0001")
    for number in (1, 2, 7):  # PostgreSQL skipped the numbers of what was rolled back
        values = f"""{number}, '2026-05-04 08:00:00', 'ann', 'queried', '{{"patient_id": "P1"}}'"""
        sql(node, f"INSERT INTO audit_events (id, at, actor, action, details) VALUES ({values})")
    node = make_node()

    assert faults(node) == []
    assert [entry.id for entry in rows(node, AuditEvent, AuditEvent.patient_id == "P1")] == [
        1,
        2,
        7,
    ]
    sql(node, "DELETE FROM audit_events WHERE id = 2")
    assert faults(node) == [("removed", 2, 6)]


@sqlite_only
def test_a_start_records_what_changed_in_the_settings_and_no_secret(make_node):
    pacs = [{"name": "pacs", "host": "localhost", "port": 4242, "ae_title": "PACS"}]
    for secret, idle in (("hunter2", 30), ("hunter2", 30), ("hunter3", 5)):
        given = {"notify": {"webhook_secret": secret}, "dashboard": {"idle_minutes": idle}}
        record_settings(node := make_node(destinations=pacs, **given))

    first, second = rows(node, AuditEvent)
    assert first.details["settings"]["destinations[1].send"] == ["seg", "sr"]
    assert second.details["changes"]["dashboard.idle_minutes"] == {"from": 30, "to": 5}
    assert set(second.details["changes"]) == {"dashboard.idle_minutes", "notify.webhook_secret"}
    assert "hunter" not in f"{first.details}{second.details}"
