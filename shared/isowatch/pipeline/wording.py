"""A result in words, the same on the command line and on the dashboard."""

from collections.abc import Mapping
from typing import Any

from isowatch.geometry.anatomy import Region

Result = Mapping[str, Any]


def headline(result: Result) -> str:
    if result["status"] != "ok":
        return "no answer" if result["status"] == "uncertain" else "not analysed"
    return Region(result["region"]).words


def sentence(result: Result) -> str:
    parts = [result["reason"]]
    if also_shows := result.get("also_shows"):
        parts.append(f"Also shows {', '.join(Region(region).words for region in also_shows)}.")
    return " ".join(filter(None, [*parts, *result.get("notes", [])]))
