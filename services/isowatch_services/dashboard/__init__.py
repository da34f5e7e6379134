"""The web pages and the HTTP API."""

import logging

from isowatch_services.core.access import accounts
from isowatch_services.core.node import Node
from isowatch_services.core.upkeep.heartbeats import beating
from isowatch_services.dashboard.app import create_app
from isowatch_services.dashboard.server import listening

log = logging.getLogger(__name__)


def run(node: Node) -> None:
    settings = node.settings.dashboard
    accounts.make_first_administrator(node)
    with listening(create_app(node), settings) as serve:
        log.info("The dashboard is at %s", settings.url)
        if (password_file := accounts.first_password_file(node)).exists():
            name = accounts.FIRST_ADMINISTRATOR
            log.info("Sign in as %s. The password is in %s", name, password_file)
        with beating(node, "dashboard"):
            serve()
