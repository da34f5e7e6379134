"""Which plans replace which, and so belong to one course."""

import re
from collections.abc import Mapping
from datetime import datetime

from isowatch.chart.objects import Plan

_REVISION = re.compile(r"(.+):(\d+)")  # ARIA calls the revisions of "Lung" "Lung:1", "Lung:2"


class Lineage:
    def __init__(self, plans: Mapping[str, Plan], implied: Mapping[str, str]) -> None:
        """`implied` holds the predecessors that no plan names, by their successors' UIDs."""
        self._plans = plans
        self._parents = {
            uid: self._parent_of(plan) or implied.get(uid) for uid, plan in plans.items()
        }

    def ancestors(self, plan_uid: str) -> list[str]:
        """The nearest first. The last may be a plan that has not come."""
        line = [plan_uid]
        while (parent := self._parents.get(line[-1])) and parent not in line:
            line.append(parent)
        return line[1:]

    def root(self, plan_uid: str) -> str:
        line = [plan_uid, *self.ancestors(plan_uid)]
        # Plans that name each other in a ring have no first one.
        return min(line) if self._parents.get(line[-1]) else line[-1]

    def _parent_of(self, plan: Plan) -> str | None:
        if not plan.is_clinical:
            return None
        if plan.predecessor_uids:
            return plan.predecessor_uids[0]
        stem, revision = _revision(plan)
        earlier = [
            (_revision(other)[1], other.at or datetime.min, other.uid)
            for other in self._plans.values()
            if other.is_clinical and _revision(other)[0] == stem and _revision(other)[1] < revision
            if not (other.at and plan.at and other.at > plan.at)
        ]
        return max(earlier)[2] if earlier else None


def newest_plan(plans: list[Plan], at: datetime | None) -> Plan | None:
    """None where the dates do not single one out."""
    made = [plan for plan in plans if not (plan.at and at and plan.at > at)] or plans
    made.sort(key=lambda plan: plan.at or datetime.min)
    if not made or (len(made) > 1 and made[-2].at in (None, made[-1].at)):
        return None
    return made[-1]


def _revision(plan: Plan) -> tuple[str, int]:
    found = _REVISION.fullmatch(plan.label.casefold())
    return (found[1], int(found[2])) if found else (plan.label.casefold(), 0)
