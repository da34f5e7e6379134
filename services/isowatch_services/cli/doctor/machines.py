"""Which checks each machine's data supports, going by its recent fractions."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from sqlalchemy import select

from isowatch.checks.verdict import Check, Verdict
from isowatch_services.cli.doctor.findings import Finding, ok, warning
from isowatch_services.core.charting.commissioning import commissioned_machines
from isowatch_services.core.node import Node
from isowatch_services.core.tables import Fraction, Result, now


def support(node: Node, days: int) -> list[dict[str, Any]]:
    since = now().astimezone(node.settings.time_zone).date() - timedelta(days=days)
    recent = (
        select(Fraction.machine, Fraction.id, Result.check_name, Result.verdict)
        .add_columns(Result.body["reason"].as_string())
        .join(Result, Result.fraction_id == Fraction.id)
        .where(Fraction.day >= since, Fraction.withdrawn_at.is_(None))
        # Neither a machine's silence nor a phantom says what patients' data allows.
        .where(Fraction.chart_id.is_not(None), Fraction.is_clinical)
        .where(Result.kind == "check", Result.superseded_at.is_(None))
    )
    fractions: dict[str, set[int]] = {machine.name: set() for machine in node.settings.machines}
    outcomes: dict[str, dict[str, list[tuple[str, str]]]] = defaultdict(lambda: defaultdict(list))
    with node.database.read() as db:
        for machine, fraction_id, check, verdict, reason in db.execute(recent):
            fractions.setdefault(machine, set()).add(fraction_id)
            outcomes[machine][check].append((verdict, reason))
        commissioned = commissioned_machines(db, node.settings.clinic)
    return [
        {
            "machine": machine,
            "commissioned": machine.casefold() in commissioned,
            "fractions": len(fractions[machine]),
            "checks": {
                check: _tally(outcomes[machine][check])
                for check in dict.fromkeys([*map(str, Check), *outcomes[machine]])
                if check in outcomes[machine]
            },
        }
        for machine in sorted(fractions)
    ]


def findings(machines: list[dict[str, Any]], days: int) -> Iterator[Finding]:
    if not machines:
        yield warning("machines", f"No fraction in {days} days shows what their data supports.")
    for machine in machines:
        subject = f"machine {machine['machine'] or '(unnamed)'}"
        is_well = machine["commissioned"] and machine["fractions"]
        state = "Commissioned" if machine["commissioned"] else "Not commissioned"
        detail = f"{state}. {machine['fractions']} fractions in {days} days."
        detail += "" if machine["commissioned"] else " See `isowatch checks commission`."
        yield (ok if is_well else warning)(subject, detail)
        for check, tally in machine["checks"].items():
            checked, due = tally["checked"], tally["checked"] + tally["not_checked"]
            counts = f"{check}: checked in {checked} of {due}."
            if not due:
                yield ok(subject, f"{check}: not applicable.")
            elif checked == due:
                yield ok(subject, counts)
            else:
                yield warning(subject, f"{counts} Mostly: {tally['reason']}")


def _tally(outcomes: list[tuple[str, str]]) -> dict[str, Any]:
    verdicts = Counter(verdict for verdict, _ in outcomes)
    reasons = Counter(reason for verdict, reason in outcomes if verdict == Verdict.NOT_CHECKED)
    checked = verdicts[Verdict.PASS] + verdicts[Verdict.FLAG]
    if_checked, if_never_checked = ("partly", "no") if reasons else ("yes", None)
    return {
        "supported": if_checked if checked else if_never_checked,
        "checked": checked,
        "not_checked": reasons.total(),
        "not_applicable": verdicts[Verdict.NOT_APPLICABLE],
        "reason": reasons.most_common(1)[0][0] if reasons else None,
    }
