import re
from functools import partial

import pytest
from flask import Flask
from jinja2 import FileSystemBytecodeCache
from werkzeug.security import generate_password_hash

from isowatch_services.core.access import accounts
from isowatch_services.dashboard.app import create_app

PASSWORD = "correct horse battery"


@pytest.fixture(autouse=True)
def _cheap_applications(monkeypatch, tmp_path_factory):
    """Templates are compiled once a session, and passwords hashed in one round."""
    quick_hash = partial(generate_password_hash, method="pbkdf2:sha256:1")
    monkeypatch.setattr(accounts, "generate_password_hash", quick_hash)
    cache = FileSystemBytecodeCache(tmp_path_factory.getbasetemp())
    monkeypatch.setattr(Flask, "jinja_options", {"bytecode_cache": cache})


class Visitor:
    def __init__(self, node):
        self.client = create_app(node).test_client()
        self.get = self.client.get

    def post(self, path, **form):
        page = self.client.get("/login").text
        token = re.search(r'name="csrf_token" value="([^"]+)"', page)[1]
        return self.client.post(path, data={"csrf_token": token, **form})

    def sign_in(self, name, password=PASSWORD, path="/login"):
        return self.post(path, username=name, password=password)


@pytest.fixture
def visitor(node):
    """Makes a visitor, who is signed in where a role is given."""

    def make(role=None, name=None):
        visitor = Visitor(node)
        if role:
            with node.database.write() as db:
                accounts.add_user(db, name or role, role, PASSWORD, "test")
            assert visitor.sign_in(name or role).status_code == 303
        return visitor

    return make


@pytest.fixture
def api(node):
    def make(role="viewer"):
        with node.database.write() as db:
            accounts.add_user(db, f"script-{role}", role, PASSWORD, "test")
            user = accounts.named_user(db, f"script-{role}")
            token = accounts.issue_token(db, user, "test")
        client = create_app(node).test_client()
        client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"
        return client

    return make
