"""The web pages and the HTTP API."""

import logging

from waitress.server import create_server

from isowatch.errors import InputError
from isowatch.formats.list_mode import MAX_TABLE_BYTES
from isowatch_services.core import accounts
from isowatch_services.core.heartbeats import beating
from isowatch_services.core.node import Node
from isowatch_services.dashboard.app import create_app

log = logging.getLogger(__name__)


def run(node: Node) -> None:
    settings = node.settings.dashboard
    accounts.make_first_administrator(node)
    try:
        server = create_server(
            create_app(node),
            host=settings.host,
            port=settings.port,
            threads=8,
            ident="isowatch",
            max_request_body_size=MAX_TABLE_BYTES,
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"The dashboard cannot use {settings.host}:{settings.port}: {error}"
        ) from error
    log.info("The dashboard is at %s", settings.url)
    if (password_file := accounts.first_password_file(node)).exists():
        log.info(
            "Sign in as %s. The password is in %s", accounts.FIRST_ADMINISTRATOR, password_file
        )
    with beating(node, "dashboard"):
        server.run()
