"""A result in words, the same on the command line, on the dashboard and in a report."""

from collections.abc import Callable, Mapping
from typing import Any

from isowatch.diaphragm.wording import headline as diaphragm_headline
from isowatch.geometry.anatomy import Region

Result = Mapping[str, Any]


def _compton(result: Result) -> str:
    return f"range {result['range_mm']:.1f} ± {result['range_uncertainty_mm']:.1f} mm"


def _pgt(result: Result) -> str:
    areas = sum(len(field["areas"]) for field in result["fields"])
    return f"{len(result['spots'])} spots, {areas or 'no'} deviating area{'s' * (areas > 1)}"


def _projection(result: Result) -> str:
    count = len(result["frames"])
    agreeing = sum(frame["region"] == result["region"] for frame in result["frames"])
    return str(result["region"]) + (f" in {agreeing} of {count} frames" if count > 1 else "")


_HEADLINES: dict[str, Callable[[Result], str]] = {
    "region": lambda result: Region(result["region"]).words,
    "check": lambda result: f"{result['check']} check: {result['verdict'].replace('_', ' ')}",
    "fraction": lambda result: f"fraction: {result['verdict'].replace('_', ' ')}",
    "projection": _projection,
    "diaphragm": diaphragm_headline,
    "compton": _compton,
    "pgt": _pgt,
}


def headline(result: Result) -> str:
    if result["status"] != "ok":
        return "no answer" if result["status"] == "uncertain" else "not analysed"
    return _HEADLINES[result["kind"]](result)


def sentence(result: Result) -> str:
    parts = [result["reason"]]
    if also_shows := result.get("also_shows"):
        parts.append(f"Also shows {', '.join(Region(region).words for region in also_shows)}.")
    return " ".join(filter(None, [*parts, *result.get("notes", [])]))
