"""The HTTP API."""

from typing import Any

from flask import Blueprint, g, request, url_for
from flask.typing import ResponseReturnValue
from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import joinedload, selectinload
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import BadRequest, Unauthorized

from isowatch.errors import InputError
from isowatch.formats.toml_files import Section, validated
from isowatch.keys import key_of
from isowatch_services.core import accounts, audit
from isowatch_services.core.reviews import standing_review
from isowatch_services.core.tables import Result, Series
from isowatch_services.dashboard.access import READERS, REVIEWERS, allow
from isowatch_services.dashboard.context import node
from isowatch_services.dashboard.uploads import upload_delivery

blueprint = Blueprint("api", __name__, url_prefix="/api/v1")
blueprint.post("/prompt-gamma")(allow(REVIEWERS)(upload_delivery))


class ResultQuery(Section):
    """An unknown parameter is refused: ignored, it would answer with other patients' results."""

    patient_id: str | None = None
    kind: str | None = Field(None, pattern=r"^\w*$")
    superseded: bool = False
    before: int | None = Field(None, ge=1, lt=2**31)
    limit: int = Field(1000, ge=1, le=10_000)


@blueprint.before_request
def require_token() -> None:
    given = request.authorization
    with node.database.read() as db:
        user = given and given.type == "bearer" and accounts.token_holder(db, given.token or "")
        if not user:
            raise Unauthorized(
                "Send a token from `isowatch user token` as `Authorization: Bearer TOKEN`.",
                www_authenticate=WWWAuthenticate("bearer"),
            )
        g.name, g.role = user.name, user.role


@blueprint.errorhandler(InputError)
def refuse(error: InputError) -> ResponseReturnValue:
    return {"error": str(error)}, BadRequest.code


@blueprint.get("/results")
@allow(READERS)
def results() -> ResponseReturnValue:
    asked = validated(ResultQuery, request.args.to_dict(), "The query")
    query = select(Result).join(Series).order_by(Result.id.desc()).limit(asked.limit + 1)
    if asked.patient_id is not None:
        query = query.where(Series.patient_key == key_of(asked.patient_id.strip()))
    if asked.kind is not None:
        query = query.where(Result.kind == asked.kind.lower())
    if not asked.superseded:
        query = query.where(Result.superseded_at.is_(None))
    if asked.before:
        query = query.where(Result.id < asked.before)
    series = joinedload(Result.series)
    query = query.options(
        series.selectinload(Series.jobs),
        series.selectinload(Series.results).selectinload(Result.reviews),
        selectinload(Result.reviews),
    )
    with node.database.read() as db:
        found = db.scalars(query).all()
        page = [_as_json(result) for result in found[: asked.limit]]
    with node.database.write() as db:
        audit.record(db, g.name, "results queried", **asked.model_dump(exclude_defaults=True))
    following = None
    if len(found) > asked.limit:
        arguments = asked.model_dump(exclude_defaults=True) | {"before": page[-1]["id"]}
        following = url_for(".results", **arguments)
    return {"results": page, "next": following}


def _as_json(result: Result) -> dict[str, Any]:
    review = standing_review(result)
    return {
        "id": result.id,
        **result.body,
        "issuer": result.series.header.issuer or None,
        "created_at": result.created_at.isoformat(),
        "inputs": result.inputs,
        "supersedes": result.predecessor_id,
        "superseded": result.superseded_at is not None,
        "rerun_pending": any(job.is_open for job in result.series.jobs),
        "transfer_unfinished": result.series.unfinished,
        "review": review
        and {
            "reviewer": review.reviewer,
            "signed_at": review.signed_at.isoformat(),
            "corrected_region": review.corrected_region,
            "comment": review.comment,
        },
    }
