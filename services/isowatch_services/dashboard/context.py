"""What a view needs from the application."""

from typing import Annotated

from flask import current_app
from pydantic import Field
from werkzeug.local import LocalProxy

from isowatch_services.core.node import Node

node: Node = LocalProxy(lambda: current_app.extensions["node"])  # type: ignore[assignment]

ROW_ID = "int(max=2147483647)"  # a URL converter; PostgreSQL's keys are 32 bits wide
RowId = Annotated[int, Field(ge=0, lt=2**31)]
