"""What the routing rules say. The first rule that applies, and speaks to the question, decides."""

from collections.abc import Iterator, Sequence

from isowatch_services.core.settings.rules import ANALYSES, CHECKS, DOCUMENTS, Rule

_SWITCHABLE = {*ANALYSES, *CHECKS}
_ROUTABLE = {*_SWITCHABLE, *DOCUMENTS}


def why_off(rules: Sequence[Rule], kind: str, *, caller: str, machine: str) -> str | None:
    """None if this analysis or check is to run. No rule can hide an unreadable object."""
    for number, rule in _applying(rules, kind, caller, machine):
        if rule.decides_running and kind in _SWITCHABLE:
            return None if rule.run else f"Rule {number} in the settings switches it off."
    return None


def may_send(
    rules: Sequence[Rule], kind: str, destination: str, *, caller: str, machine: str
) -> bool:
    """Rules only narrow: the destination's own `send` and `regions` still hold."""
    for _, rule in _applying(rules, kind, caller, machine):
        if rule.send_to is not None and kind in _ROUTABLE:
            return destination.casefold() in rule.send_to
    return True


def _applying(
    rules: Sequence[Rule], kind: str, caller: str, machine: str
) -> Iterator[tuple[int, Rule]]:
    # A fraction's report is how its checks travel.
    kinds = {kind, "check"} if kind in CHECKS or kind == "fraction" else {kind}
    for number, rule in enumerate(rules, 1):
        if (
            (rule.callers is None or caller.strip().casefold() in rule.callers)
            and (rule.machines is None or machine.strip().casefold() in rule.machines)
            and (rule.kinds is None or kinds & rule.kinds)
        ):
            yield number, rule
