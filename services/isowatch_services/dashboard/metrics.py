"""The route that Prometheus scrapes."""

import hmac

from flask import Blueprint, Response, request
from flask.blueprints import BlueprintSetupState
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from isowatch_services.core.upkeep.metrics import NodeCollector, metrics_token
from isowatch_services.dashboard.access import PUBLIC, allow
from isowatch_services.dashboard.context import node

blueprint = Blueprint("metrics", __name__)


@blueprint.record_once
def _make_token(state: BlueprintSetupState) -> None:
    metrics_token(state.app.extensions["node"])


@blueprint.get("/metrics")
@allow(PUBLIC)  # it takes no account, so that it answers while the database is away
def scrape() -> Response:
    given = request.authorization
    token = given.token if given and given.type == "bearer" else None
    if not hmac.compare_digest((token or "").encode(), metrics_token(node).encode()):
        words = "Send the content of secrets/metrics-token as `Authorization: Bearer TOKEN`.\n"
        return Response(words, 401, {"WWW-Authenticate": "Bearer"}, "text/plain")
    return Response(generate_latest(NodeCollector(node)), content_type=CONTENT_TYPE_PLAIN_0_0_4)
