"""What a view needs from the application."""

from flask import current_app
from werkzeug.local import LocalProxy

from isowatch_services.core.node import Node

node: Node = LocalProxy(lambda: current_app.extensions["node"])  # type: ignore[assignment]

ROW_ID = "int(max=2147483647)"  # a URL converter; PostgreSQL's keys are 32 bits wide
