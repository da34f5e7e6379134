"""What version 0.1.0 stored opens whole."""

import json
from datetime import datetime

from alembic import command
from sqlalchemy import MetaData, select

from isowatch.keys import key_of
from isowatch_services.core.database import Database, migration_config
from isowatch_services.core.node import Node
from isowatch_services.core.review.reviews import standing_review
from isowatch_services.core.settings import Settings
from isowatch_services.core.tables import Result

THEN = datetime(2026, 12, 30, 9)
HEADER = json.dumps({"role": "cbct", "patient_id": "P1", "series_uid": "1.2", "sop_uid": "1.3"})
BODY = {"kind": "region", "status": "ok", "region": "pelvis", "patient_id": "P1"}
RESULT = {
    "series_id": 1,
    "analysis": "region",
    "kind": "region",
    "part": "",
    "body": BODY,
    "inputs": ["d"],
    "created_at": THEN,
}
ROWS = [
    (
        "series",
        {
            "key": "k",
            "patient_key": key_of("P1"),
            "role": "cbct",
            "header": HEADER,
            "sender": "L",
            "received_at": THEN,
            "unfinished": False,
        },
    ),
    (
        "objects",
        {"digest": "d", "series_id": 1, "header": HEADER, "sender": "L", "received_at": THEN},
    ),
    (
        "jobs",
        {
            "key": "region 1",
            "queue": "imaging",
            "task": "region",
            "series_id": 1,
            "state": "done",
            "revision": 1,
            "attempts": 0,
            "due_at": THEN,
        },
    ),
    ("results", RESULT | {"superseded_at": THEN}),
    ("results", RESULT | {"predecessor_id": 1}),
    ("outputs", {"result_id": 2, "document": "sr", "digest": "s"}),
    (
        "deliveries",
        {
            "destination": "pacs",
            "digest": "s",
            "document": "sr",
            "result_id": 2,
            "due_at": THEN,
            "refusals": 0,
        },
    ),
    ("reviews", {"result_id": 1, "reviewer": "physicist", "comment": "Seen.", "signed_at": THEN}),
    (
        "users",
        {
            "name": "physicist",
            "role": "reviewer",
            "password_hash": "h",
            "session_key": "k",
            "failed_sign_ins": 0,
            "disabled": False,
        },
    ),
    ("tokens", {"user_id": 1, "digest": "t", "created_at": THEN}),
    (
        "activations",
        {"kind": "region", "machine": "", "name": "n", "version": "v", "activated_at": THEN},
    ),
    (
        "audit_events",
        {"at": THEN, "actor": "physicist", "action": "result signed", "details": {"result": 1}},
    ),
    ("folder_files", {"path_key": "p", "signature": "s", "pairing": {}}),
]


def test_every_row_of_the_first_schema_survives(request, backend, tmp_path):
    url = f"sqlite:///{tmp_path}/old.sqlite"
    if backend != "sqlite":
        url = request.getfixturevalue("new_postgresql_database")()
    database, old = Database(url), MetaData()
    with database.write() as db:
        command.upgrade(migration_config(db.connection()), "0001")
        old.reflect(db.connection())
        for table, row in ROWS:
            db.execute(old.tables[table].insert().values(row))
        before = {name: db.execute(select(old.tables[name])).all() for name, _ in ROWS}
    database.engine.dispose()

    node = Node(Settings(data_dir=tmp_path / "node", database_url=url))

    with node.database.read() as db:
        for name, stored in before.items():
            assert db.execute(select(old.tables[name])).all()[: len(stored)] == stored
        review = standing_review(db.get(Result, 2))
        assert (review.reviewer, review.decision) == ("physicist", "accepted")
        if backend == "sqlite":
            assert db.connection().exec_driver_sql("PRAGMA foreign_keys").scalar() == 1
            assert db.connection().exec_driver_sql("PRAGMA foreign_key_check").all() == []
    node.database.engine.dispose()
