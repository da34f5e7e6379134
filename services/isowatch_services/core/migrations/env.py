"""Alembic's entry point. The caller supplies the connection and its transaction."""

from typing import Any, Literal

from alembic import context
from sqlalchemy import False_, True_
from sqlalchemy.types import TypeDecorator

from isowatch_services.core.tables import Row


def _plain_type(kind: str, item: Any, _context: object) -> str | Literal[False]:
    """A migration must not import classes that later versions will change."""
    if kind == "server_default" and isinstance(getattr(item, "arg", None), True_ | False_):
        # Drafted on SQLite it would be a number, which PostgreSQL refuses.
        return f"sa.{item.arg}()"
    is_ours = kind == "type" and isinstance(item, TypeDecorator)
    return f"sa.{item.impl_instance!r}" if is_ours else False


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Row.metadata,
    render_as_batch=True,
    render_item=_plain_type,
)
context.run_migrations()
