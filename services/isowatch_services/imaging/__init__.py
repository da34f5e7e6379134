"""The worker for CBCTs, projections and the chart checks."""

from isowatch.pipeline.routes import ROUTES
from isowatch_services.core.charting import charts
from isowatch_services.core.node import Node
from isowatch_services.core.work import jobs
from isowatch_services.core.work.analysis import analyse, warm_up
from isowatch_services.core.work.worker import run_worker
from isowatch_services.imaging.chart_job import check_chart


def work(node: Node, lease: jobs.Lease) -> None:
    (check_chart if lease.task == charts.TASK else analyse)(node, lease)


def run(node: Node) -> None:
    for route in ROUTES.values():
        if route.queue == charts.QUEUE:
            warm_up(node, route.kind)
    run_worker(node, charts.QUEUE, work)
