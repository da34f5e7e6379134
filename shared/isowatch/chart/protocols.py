"""The protocol that a fraction is held to."""

from dataclasses import replace

from isowatch.chart.clinic import Clinic
from isowatch.chart.fraction import Fraction
from isowatch.checks.protocol import Protocol
from isowatch.checks.protocol_defaults import default_protocol
from isowatch.geometry.anatomy import Region


def protocol_for(
    fraction: Fraction, region: Region | None, has_markers: bool, clinic: Clinic
) -> Protocol:
    """The default for its plan, under whatever the config's first fitting rule sets."""
    plan = fraction.adapted_from or fraction.plan
    rule = clinic.protocol_rule(fraction.machine, plan.label if plan else fraction.plan_label)
    protocol = default_protocol(
        region,
        plan.dose_per_fraction_gy if plan else None,
        has_markers=has_markers,
        label=plan.site_text if plan else "",
        technique=rule.technique if rule else None,
        matched=rule.matched if rule else None,
    )
    if rule is None:
        return protocol
    return replace(
        protocol, **rule.model_dump(exclude={"machine", "plan_label"}, exclude_none=True)
    )
