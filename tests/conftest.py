import os
import shutil
import uuid

import psycopg
import pytest

from isowatch_services.core.database import Database
from isowatch_services.core.node import Node
from isowatch_services.core.settings import Settings
from tests.support import programs, servers

PUBLIC_DATA = programs.REPOSITORY.parent / "shared" / "data"

# A developer's own node must stay out of reach.
for name in [name for name in os.environ if name.upper().startswith("ISOWATCH_")]:
    del os.environ[name]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # each service would compile every library anew


def pytest_collection_modifyitems(items):
    """The slow files first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("end_to_end", "cli", "chart"))


@pytest.fixture(scope="session")
def public_data():
    if not PUBLIC_DATA.is_dir():
        programs.unavailable("the public data is not in ../shared/data")
    return PUBLIC_DATA


@pytest.fixture(scope="session")
def program():
    return programs.program


@pytest.fixture(scope="session")
def new_postgresql_database():
    with servers.postgresql() as server_url:

        def create(like="template1"):
            name, template = f"test_{uuid.uuid4().hex}", like.rpartition("/")[2]
            with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
            return f"{server_url}/{name}"

        yield create


# Most tests start from a copy of these, since migrating takes longer than they do.
@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    path = tmp_path_factory.mktemp("migrated") / "isowatch.sqlite"
    migrate(f"sqlite:///{path}")
    path.chmod(0o600)
    return path


@pytest.fixture(scope="session")
def migrated_postgresql(new_postgresql_database):
    return migrate(new_postgresql_database())


def migrate(url):
    database = Database(url)
    database.upgrade()
    database.engine.dispose()
    return url


@pytest.fixture(params=["sqlite", "postgresql"])
def backend(request):
    return request.param


@pytest.fixture
def make_node(request, backend, tmp_path):
    """Each node that a test makes opens the same database and store."""
    url, nodes, migrated = None, [], request.getfixturevalue(f"migrated_{backend}")
    if backend == "postgresql":
        url = request.getfixturevalue("new_postgresql_database")(like=migrated)

    def make(**settings):
        if url is None and not nodes:
            (tmp_path / "node").mkdir(0o700, exist_ok=True)
            if not (folder := tmp_path / "node" / "database").exists():
                folder.mkdir(0o700)
                shutil.copy(migrated, folder)
        nodes.append(Node(Settings(data_dir=tmp_path / "node", database_url=url, **settings)))
        return nodes[-1]

    yield make
    for node in nodes:
        node.database.engine.dispose()


@pytest.fixture
def node(make_node):
    return make_node()


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    chromium = programs.program("chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(60_000)
        yield page
