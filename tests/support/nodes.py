"""Driving a node's parts in the test's own process, one step at a time."""

from sqlalchemy import select, update
from sqlalchemy.orm import undefer

from isowatch.formats.dicom import read_dicom
from isowatch.pipeline.routes import ROUTES
from isowatch_services.core.intake import take_in_dataset
from isowatch_services.core.tables import Delivery, Job, JobState, Result, now
from isowatch_services.core.work import jobs
from isowatch_services.core.work.analysis import analyse
from isowatch_services.core.work.worker import run_job
from isowatch_services.exchange import dispatch


def receive(node, datasets):
    return [take_in_dataset(node, dataset, "LINAC") for dataset in datasets]


def rows(node, table, *conditions):
    with node.database.read() as db:
        query = select(table).where(*conditions).order_by(table.id)
        return db.scalars(query.options(undefer("*"))).all()


def current_results(node):
    return rows(node, Result, Result.superseded_at.is_(None))


def document(node, result, kind):
    with node.database.read() as db:
        return read_dicom(node.store.path(db.get(Result, result.id).digest_of(kind)))


def skip_waits(node):
    with node.database.write() as db:
        for table in (Job, Delivery):
            db.execute(update(table).values(due_at=now()))


def run_analyses(node, work=analyse):
    _run_waiting(node, Job.task.in_(ROUTES), work)


def run_deliveries(node):
    _run_waiting(node, Job.queue == jobs.EXCHANGE_QUEUE, dispatch)


def _run_waiting(node, which, work):
    skip_waits(node)
    for job in rows(node, Job, Job.state == JobState.WAITING, which):
        run_job(node, job.id, work)


def analysed(node, datasets):
    receive(node, datasets)
    run_analyses(node)
    return current_results(node)
