"""Simulated courses, checked with no node or put through one."""

from datetime import datetime, timedelta
from functools import cache
from itertools import count

from sqlalchemy import select

from isowatch.chart.clinic import Clinic
from isowatch.formats.toml_files import validated
from isowatch.pipeline.offline import Analysed, Site, analyse_paths
from isowatch.simulate import department
from isowatch_services.core.charting import charts
from isowatch_services.core.settings import Settings
from isowatch_services.core.tables import Fraction, Job, JobState
from isowatch_services.imaging import work
from tests.support.nodes import _run_waiting, receive, rows

MONDAY = datetime(2026, 6, 1, 9)
VOXEL_MM = 4.0
STORIES = {
    story.tell.__name__: story
    for story in (*department.ERRORS, *department.UNUSUAL, department.ORDINARY[0])
}


@cache
def played(name, fractions=2, patient_id="SIM-1", start=MONDAY, seed=0):
    """A story by its name, such as "ordinary". Do not change what it returns."""
    times = [start + timedelta(days=day) for day in range(fractions)]
    return STORIES[name].play(patient_id, "LINAC1", times, seed, VOXEL_MM)


def saved(datasets, folder):
    folder.mkdir(exist_ok=True)
    for number, dataset in zip(count(len(list(folder.iterdir()))), datasets):
        dataset.save_as(folder / f"{number}.dcm", enforce_file_format=True)
    return folder


def clinic(**config) -> Clinic:
    return validated(Settings, department.CONFIG | config, "the test").clinic


def checked_offline(folder, **config):
    """Each fraction's own result, with its checks by name, in the order of time."""
    found = analyse_paths([folder], Site(clinic=clinic(**config)), with_documents=False)
    results = [item.result for item in found if isinstance(item, Analysed)]
    fractions = [result for result in results if result["kind"] == "fraction"]
    for fraction in fractions:
        own = [
            r
            for r in results
            if r["kind"] == "check" and r["fraction_id"] == fraction["fraction_id"]
        ]
        fraction |= {r["check"]: r for r in own if r["patient_id"] == fraction["patient_id"]}
    return sorted(fractions, key=lambda fraction: fraction["at"] or "")


def run_checks(node):
    """Analyses and chart jobs, until none is left but those that wait for a match."""
    imaging = Job.queue == charts.QUEUE
    for _ in range(20):
        _run_waiting(node, imaging & (Job.task != charts.TASK), work)
        before = [(job.id, job.revision) for job in rows(node, Job, imaging)]
        _run_waiting(node, Job.task == charts.TASK, work)
        waiting = rows(node, Job, imaging, Job.state == JobState.WAITING)
        assert not any(job.error for job in waiting), [job.error for job in waiting]
        unchecked = rows(
            node, Fraction, Fraction.verdict.is_(None), Fraction.withdrawn_at.is_(None)
        )
        if not unchecked and all((job.id, job.revision) in before for job in waiting):
            return


def checked(node, datasets):
    receive(node, datasets)
    run_checks(node)
    return fractions(node)


def fractions(node):
    """The rows that stand, in the order of time, each with `checks`: its current bodies by name."""
    with node.database.read() as db:
        found = db.scalars(
            select(Fraction).filter_by(withdrawn_at=None).order_by(Fraction.at)
        ).all()
        for row in found:
            row.checks = {r.part: r.body for r in row.results if not r.superseded_at}
        return found
