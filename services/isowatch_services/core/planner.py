"""A hint for SQLite, which chooses among indexes without knowing how the values are spread."""

from typing import Any

from sqlalchemy import ColumnElement, SQLColumnExpression
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import ReturnTypeFromArgs


class _Unindexed(ReturnTypeFromArgs[Any]):
    inherit_cache = True


def unindexed(column: SQLColumnExpression[Any]) -> ColumnElement[Any]:
    """The column, where going by its index would read years of rows to find a day's."""
    return _Unindexed(column)


@compiles(_Unindexed)
def _write(element: _Unindexed, compiler: SQLCompiler, **options: Any) -> str:
    column = compiler.process(element.clauses, **options)
    return f"+{column}" if compiler.dialect.name == "sqlite" else column
