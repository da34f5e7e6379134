"""Keeps the audit's daily counts fresh, so that a query has few days to count itself."""

from isowatch_services.core.node import Node
from isowatch_services.core.trail import tallies

EVERY_S = 15
_MOST_DAYS = 10


def tick(node: Node) -> None:
    tallies.refresh(node, _MOST_DAYS)
