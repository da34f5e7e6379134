"""The worker for CBCTs."""

from isowatch_services.core.analysis import analyse, warm_up
from isowatch_services.core.node import Node
from isowatch_services.core.worker import run_worker


def run(node: Node) -> None:
    warm_up(node, "region")
    run_worker(node, "imaging", analyse)
