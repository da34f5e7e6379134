"""Removes old pixel data, where the settings ask for it."""

from isowatch_services.core.node import Node
from isowatch_services.core.trail.chain import NODE
from isowatch_services.core.upkeep.retention import remove_old

EVERY_S = 3600


def tick(node: Node) -> None:
    if node.settings.retention.pixel_days:
        remove_old(node, NODE)
