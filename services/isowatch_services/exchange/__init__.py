"""The worker for outbound DICOM."""

from isowatch_services.core.jobs import EXCHANGE_QUEUE
from isowatch_services.core.node import Node
from isowatch_services.core.worker import run_worker
from isowatch_services.exchange.delivery import deliver


def run(node: Node) -> None:
    run_worker(node, EXCHANGE_QUEUE, deliver)
