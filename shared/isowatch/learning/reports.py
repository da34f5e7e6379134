"""Evaluation reports: web pages that need no other file."""

import base64
from collections.abc import Collection
from datetime import datetime

import jinja2

from isowatch import __version__
from isowatch.learning.metrics import Estimate
from isowatch.models import StoredModel


def render(template: str, model: StoredModel, source: str, **values: object) -> str:
    """`source` says what the data is, and whether it is simulated."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("isowatch.learning"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "words": _words, "png_url": _png_url}
    return environment.get_template(template).render(
        model=model,
        source=source,
        version=__version__,
        made_at=datetime.now().astimezone(),
        **values,
    )


def describe(estimate: Estimate | None, cases: str) -> str:
    if estimate is None:
        return "not tested"
    return (
        f"{percent(estimate.value)} (95% interval {percent(estimate.low)} to"
        f" {percent(estimate.high)}; {cases}: {estimate.cases}, patients: {estimate.patients})"
    )


def leak_warning(seen: Collection[str]) -> list[str]:
    warning = f"These figures are too good: the model has seen {len(seen)} of these patients."
    return [warning] if seen else []


def percent(share: float) -> str:
    """Only a share of exactly one reads 100%."""
    return "100%" if share == 1 else f"{min(share, 0.999):.1%}"


def _words(answer: str) -> str:
    return answer.replace("_", " and ").capitalize()


def _png_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
