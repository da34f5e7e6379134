"""The worker for prompt gammas. Its own queue keeps it and imaging out of each other's way."""

from isowatch_services.core.node import Node
from isowatch_services.core.work.analysis import analyse, warm_up
from isowatch_services.core.work.worker import run_worker


def run(node: Node) -> None:
    if node.settings.detectors:  # a site without any is spared the memory
        warm_up(node, "compton")
        warm_up(node, "pgt")
    run_worker(node, "pg", analyse)
