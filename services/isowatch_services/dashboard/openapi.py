"""What every route of the API shares: its description, its paging and its errors."""

from collections.abc import Callable, Sequence
from typing import Any

from flask import Blueprint, Flask, request, url_for
from flask.typing import ResponseReturnValue
from pydantic import BaseModel, ValidationError
from spectree import Response, SecurityScheme, SpecTree
from werkzeug.exceptions import BadRequest, HTTPException

from isowatch import __version__
from isowatch.errors import InputError

PREFIX = "/api/v1"


class Error(BaseModel):
    error: str


def _refuse_invalid(_request: object, _response: object, error: object, *_: object) -> None:
    if isinstance(error, ValidationError):
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise InputError(f"The request is wrong. {'; '.join(faults)}.")


_spec = SpecTree(
    "flask",
    title="isowatch",
    version=__version__,
    mode="strict",
    annotations=True,
    before=_refuse_invalid,
    validation_error_status=400,
    validation_error_model=Error,
    naming_strategy=lambda model: model.__name__,
    nested_naming_strategy=lambda _parent, child: child,
    security_schemes=[SecurityScheme(name="token", data={"type": "http", "scheme": "bearer"})],
    security={"token": []},
)


def api_blueprint(name: str) -> Blueprint:
    blueprint = Blueprint(name, __name__, url_prefix=PREFIX)
    blueprint.register_error_handler(InputError, lambda e: error_answer(BadRequest(str(e))))
    return blueprint


def described(answer: type[BaseModel] | None = None, status: int = 200) -> Callable[..., Any]:
    """List a view by its docstring, and fill its argument `query` or `json` by its annotation."""
    answers = {f"HTTP_{status}": answer, "HTTP_401": Error, "HTTP_403": Error}
    return _spec.validate(resp=Response(**answers))


def description(app: Flask) -> dict[str, Any]:
    with app.app_context():
        return dict(_spec.spec)


def error_answer(error: HTTPException) -> ResponseReturnValue:
    headers = [pair for pair in error.get_headers() if pair[0] != "Content-Type"]
    return {"error": error.description}, error.code or 500, headers


def page_of(name: str, rows: Sequence[dict[str, Any]], limit: int) -> dict[str, Any]:
    """`rows` are newest first, and one more than `limit` where another page follows."""
    following = None
    if len(rows) > limit:
        asked: dict[str, Any] = {**request.args.to_dict(), "before": rows[limit - 1]["id"]}
        following = url_for(str(request.endpoint), **(request.view_args or {}), **asked)
    return {name: rows[:limit], "next": following}
