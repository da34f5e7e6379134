"""A fraction's checks as one structured report."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydicom import Dataset

from isowatch.formats.outputs import Provenance
from isowatch.formats.report import (
    MILLIMETRE,
    NO_UNITS,
    Group,
    Quantity,
    own_code,
    verdict_of,
    write_report,
)

NOT_COMMISSIONED = "This machine's checks are not recorded as commissioned."

_COMMISSIONED = own_code("COMMISSIONED", "Commissioned")


def fraction_report(
    fraction: Mapping[str, Any],
    checks: Sequence[Mapping[str, Any]],
    *,
    sources: Sequence[Dataset],
    provenance: Provenance,
    predecessors: Sequence[Dataset],
) -> Dataset:
    """From the results as `analyze --json` gives them, so that both say the same."""
    protocol = fraction["protocol"]
    answer = "Yes" if fraction["commissioned"] else "No"
    about = [
        *[NOT_COMMISSIONED] * (not fraction["commissioned"]),
        f"Fraction {fraction['fraction_id']} on {fraction['machine'] or 'an unnamed machine'}.",
        f"Protocol: {protocol['name']}; {protocol['technique']}, matched on",
        f"{protocol['matched'].replace('_', ' ')}, imaging {protocol['imaging']}.",
    ]
    summary = Group(
        "Fraction",
        evaluations=[
            verdict_of(fraction["verdict"]),
            (_COMMISSIONED, own_code(answer.upper(), answer)),
        ],
        comment=" ".join(about),
    )
    state = "" if fraction["commissioned"] else ", not commissioned"
    return write_report(
        [summary, *map(_group, checks)],
        description=f"chart checks: {fraction['verdict'].replace('_', ' ')}{state}",
        procedure=own_code("CHART_CHECK", "Automatic chart check"),
        sources=sources,
        provenance=provenance,
        predecessors=predecessors,
    )


def _group(check: Mapping[str, Any]) -> Group:
    unit = MILLIMETRE if check["unit"] == "mm" else NO_UNITS
    return Group(
        check["check"],
        evaluations=[verdict_of(check["verdict"])],
        quantities=[
            Quantity(own_code(key.upper(), name), check[key], unit)
            for key, name in (("value", "Measured value"), ("tolerance", "Tolerance"))
            if check[key] is not None
        ],
        comment=" ".join([check["reason"], *check["notes"]]),
    )
