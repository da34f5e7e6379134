"""Counting a plan's fraction groups, each against its own number."""

from collections import Counter
from collections.abc import Iterator, Sequence

from isowatch.chart.fraction import Fraction
from isowatch.chart.objects import FractionGroup, Plan
from isowatch.checks.verdict import Judgement, flag, not_checked


def count_groups(fractions: Sequence[Fraction]) -> None:
    given: Counter[FractionGroup] = Counter()
    last: dict[Plan, list[FractionGroup]] = {}
    for fraction in fractions:
        if (plan := fraction.plan) and fraction.beams and len(plan.groups) > 1:
            groups = plan.groups_of(fraction.beams)
            fraction.group_doubts = list(_doubts(groups, last.get(plan, []), given))
            given.update(groups)
            last[plan] = groups


def _doubts(
    groups: list[FractionGroup], before: list[FractionGroup], given: Counter[FractionGroup]
) -> Iterator[Judgement]:
    def left(group: FractionGroup) -> int:
        return group.fractions - given[group]

    for group in groups:
        if group.fractions and left(group) <= 0:
            yield flag(
                "extra_fraction",
                f"This is fraction {given[group] + 1} of the plan's fraction group {group.number},"
                f" which has {group.fractions}.",
            )
    # Groups may follow each other, alternate, or run together until one of them is complete.
    goes_on = any(group in before for group in groups)
    dropped = [group for group in before if group not in groups and left(group) > 0]
    joined = [group for group in groups if group not in before]
    for group in (*dropped, *joined) if goes_on else ():
        change = "was left out" if group in dropped else "was added"
        yield not_checked(
            f"Fraction group {group.number} {change}, and the plan does not say on which days its"
            " groups go together."
        )
