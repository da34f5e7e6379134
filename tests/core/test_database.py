import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from isowatch.errors import InputError
from isowatch_services.core.database import Database
from isowatch_services.core.node import Node
from isowatch_services.core.settings import Settings
from isowatch_services.core.tables import Row
from tests.support.programs import free_ports


def test_the_migrations_build_the_tables_that_the_code_declares(node):
    with node.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Row.metadata) == []


def test_a_database_of_a_newer_version_is_refused(make_node):
    with make_node().database.write() as db:
        db.execute(text("UPDATE alembic_version SET version_num = '9999'"))

    with pytest.raises(InputError, match="newer isowatch"):
        make_node()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://me:secret@127.0.0.1:{port}/x", "cannot be opened"),
        ("mysql://me:secret@127.0.0.1/x", "PostgreSQL or SQLite"),
        ("secret", "must look like"),
    ],
)
def test_a_wrong_url_is_named_without_its_password(url, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        Database(url.format(port=free_ports(1)[0])).upgrade()

    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_node_opened_without_its_database_url_gets_no_empty_database(node):
    with pytest.raises(InputError, match="ISOWATCH_DATABASE_URL"):
        Node(Settings(data_dir=node.settings.data_dir))

    assert not (node.settings.data_dir / "database").exists()
