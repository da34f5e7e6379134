"""What every route of the API shares: its description, its paging and its errors."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, cast

from flask import Blueprint, Flask, request, url_for
from pydantic import BaseModel
from spectree import Response, SecurityScheme, SpecTree
from spectree.models import SecureType, SecuritySchemeData

from isowatch import __version__
from isowatch.errors import InputError
from isowatch.formats.toml_files import validated
from isowatch_services.dashboard.access import View

PREFIX = "/api/v1"


class Error(BaseModel):
    error: str


_spec = SpecTree(
    "flask",
    title="isowatch",
    version=__version__,
    mode="strict",
    annotations=True,
    validation_error_status=400,
    validation_error_model=Error,
    naming_strategy=lambda model: model.__name__,
    nested_naming_strategy=lambda _parent, child: child,
    security_schemes=[
        SecurityScheme(name="token", data=SecuritySchemeData(type=SecureType.HTTP, scheme="bearer"))
    ],
    security={"token": []},
)


def api_blueprint(name: str) -> Blueprint:
    blueprint = Blueprint(name, __name__, url_prefix=PREFIX)
    blueprint.register_error_handler(InputError, lambda error: ({"error": str(error)}, 400))
    return blueprint


def described(answer: type[BaseModel] | None = None, status: int = 200) -> Callable[[View], View]:
    """List a view by its docstring, and fill its argument `query` or `json` by its annotation."""
    answers: dict[str, Any] = {f"HTTP_{status}": answer, "HTTP_401": Error, "HTTP_403": Error}

    def decorate(view: View) -> View:
        models = view.__annotations__

        # SpecTree only describes: its own wrapper would read a stream whole to check it.
        @wraps(_spec.validate(resp=Response(**answers))(view))
        def checked(**arguments: Any) -> Any:
            if "query" in models:
                arguments["query"] = validated(models["query"], query_arguments(), "The query")
            if "json" in models:
                if not isinstance(body := request.get_json(force=True, silent=True), dict):
                    raise InputError("Send a JSON object.")
                arguments["json"] = validated(models["json"], body, "The body")
            return view(**arguments)

        return cast(View, checked)

    return decorate


def query_arguments() -> dict[str, str]:
    for name, values in request.args.lists():
        if len(values) > 1:
            raise InputError(f"The query gives {name} more than once.")
    return request.args.to_dict()


def description(app: Flask) -> dict[str, Any]:
    with app.app_context():
        return dict(_spec.spec)


def page_of(name: str, rows: Sequence[dict[str, Any]], limit: int) -> dict[str, Any]:
    """`rows` are newest first, and one more than `limit` where another page follows."""
    following = None
    if len(rows) > limit:
        asked: dict[str, Any] = {**request.args.to_dict(), "before": rows[limit - 1]["id"]}
        following = url_for(str(request.endpoint), **(request.view_args or {}), **asked)
    return {name: rows[:limit], "next": following}
