import os
import uuid

import psycopg
import pytest

from isowatch_services.core.node import Node
from isowatch_services.core.settings import Settings
from tests.support import programs, servers

PUBLIC_DATA = programs.REPOSITORY.parent / "shared" / "data"

# A developer's own node must stay out of reach.
for name in [name for name in os.environ if name.upper().startswith("ISOWATCH_")]:
    del os.environ[name]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # each service would compile every library anew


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

        def create():
            name = f"test_{uuid.uuid4().hex}"
            with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {name}")
            return f"{server_url}/{name}"

        yield create


@pytest.fixture(params=["sqlite", "postgresql"])
def backend(request):
    return request.param


@pytest.fixture
def make_node(request, backend, tmp_path):
    """Each node that a test makes opens the same database and store."""
    url = request.getfixturevalue("new_postgresql_database")() if backend != "sqlite" else None
    nodes = []

    def make(**settings):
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
