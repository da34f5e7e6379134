"""Evaluation reports: web pages that need no other file."""

import base64

import jinja2

from isowatch import __version__


def render(template: str, **values: object) -> str:
    """A template that extends `report.html` needs `model`, `source` and `made_at`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("isowatch.learning"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "words": _words, "png_url": _png_url}
    return environment.get_template(template).render(version=__version__, **values)


def percent(share: float) -> str:
    """Only a share of exactly one reads 100%."""
    return "100%" if share == 1 else f"{min(share, 0.999):.1%}"


def _words(answer: str) -> str:
    return answer.replace("_", " and ").capitalize()


def _png_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
