"""Draft the migration for a change to the tables: `python ops/new_migration.py "what changed"`."""

import sys
from tempfile import TemporaryDirectory

from alembic import command
from alembic.script import ScriptDirectory

from isowatch_services.core.database import Database, migration_config

with TemporaryDirectory() as scratch:
    database = Database(f"sqlite:///{scratch}/draft.sqlite")
    database.upgrade()
    with database.write() as db:
        config = migration_config(db.connection())
        number = int(ScriptDirectory.from_config(config).get_current_head() or 0) + 1
        command.revision(config, sys.argv[1], autogenerate=True, rev_id=f"{number:04}")
