from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from sqlalchemy import update

from isowatch_services.core.peers.pulls import due_at, pull_trouble
from isowatch_services.core.settings import Settings
from isowatch_services.core.tables import Job, JobState, StoredObject, now
from isowatch_services.core.tables.exchange import PullState
from isowatch_services.core.work import jobs
from isowatch_services.core.work.worker import run_job
from isowatch_services.exchange import dispatch
from isowatch_services.exchange.pull import job as pull_job
from isowatch_services.exchange.pull import link
from isowatch_services.exchange.pull.search import sole_puller
from isowatch_services.listener.storage import listening
from isowatch_services.scheduler import pulls
from tests.support.nodes import rows, skip_waits
from tests.support.programs import free_ports, wait_until
from tests.support.treatments import Course, uids

TODAY = now().date()
sqlite_only = pytest.mark.parametrize("backend", ["sqlite"])


def ago(days):
    return TODAY - timedelta(days=days)


@pytest.fixture
def node(make_node, aria):
    (port,) = free_ports(1)
    source = aria.source | {"every_minutes": 10}
    node = make_node(listener={"port": port}, sources=[source], time_zone="UTC")
    with aria.running(ISOWATCH=port), listening(node):
        yield node


@pytest.fixture
def course(aria):
    course = Course(planned_on=ago(70))
    aria.add(course.planning)
    return course


def the_job(node):
    (job,) = rows(node, Job, Job.task == "pull aria")
    return job


def take_turn(node):
    skip_waits(node)
    run_job(node, the_job(node).id, dispatch)
    return the_job(node)


def pull_again(node, **state):
    with node.database.write() as db:
        db.execute(
            update(PullState).values(finished_at=jobs.after(-3600), started_at=None, **state)
        )
    pulls.tick(node)
    while (job := take_turn(node)).is_open:
        assert job.error is None


def trouble(node):
    with node.database.read() as db:
        return pull_trouble(db, node.settings, node.settings.sources[0])


def test_recent_days_are_looked_at_again_and_downtime_is_caught_up(node, aria, course):
    recent, missed, too_old = course.fraction(ago(2)), course.record(ago(9)), course.record(ago(40))
    aria.add([*recent[1:], missed, too_old])
    pull_again(node)
    assert set(aria.sent) == uids(course.planning, recent[1:])
    pulls.tick(node)
    assert the_job(node).state == JobState.DONE

    aria.add(recent[:1])
    pull_again(node, open_from=ago(60))

    assert aria.sent == dict.fromkeys(uids(course.planning, recent, [missed]), 1)
    assert rows(node, PullState)[0].open_from == ago(3)


@sqlite_only
def test_one_series_of_records_that_grows_daily_is_followed(node, aria, course):
    first = course.record(ago(20))
    later = [course.record(ago(n), SeriesInstanceUID=first.SeriesInstanceUID) for n in (10, 1, 0)]
    aria.add([first, later[0]])
    pull_again(node)
    for record in later[1:]:
        aria.add([record])
        pull_again(node)

    assert aria.sent == dict.fromkeys(uids(course.planning, later[1:]), 1)


@sqlite_only
def test_a_pull_with_nothing_new_lists_neither_old_scans_nor_the_planning_ct(node, aria, course):
    today = course.fraction(TODAY)
    aria.add(course.fraction(ago(10)) + today)
    pull_again(node)
    aria.queries.clear()

    pull_again(node)

    listed = {q.SeriesInstanceUID for q in aria.queries if q.QueryRetrieveLevel == "IMAGE"}
    assert listed == {dataset.SeriesInstanceUID for dataset in today}


@sqlite_only
def test_a_day_stays_open_and_is_warned_of_until_all_of_it_has_come(node, aria, course):
    aria.add([course.record(ago(8))])
    pull_again(node)
    aria.failing = uids([course.structures])

    pull_again(node, open_from=ago(10))
    assert "1 of 1 RTSTRUCT" in trouble(node)
    aria.failing = set()
    pull_again(node)

    assert uids(course.planning) < set(aria.sent)
    assert trouble(node) is None


@sqlite_only
def test_a_pull_gives_way_to_other_work_and_then_goes_on(node, aria, course, monkeypatch):
    monkeypatch.setattr(pull_job, "SHORTEST_TURN_S", 0)
    aria.add(today := course.fraction(TODAY))
    with node.database.write() as db:
        jobs.request_delivery(db, "pacs")
    pulls.tick(node)

    sent_by_turn = [0]
    while take_turn(node).is_open:
        sent_by_turn.append(aria.sent.total())

    assert len(set(sent_by_turn)) > 4
    assert aria.sent == dict.fromkeys(uids(course.planning, today), 1)
    assert sum(query.QueryRetrieveLevel == "STUDY" for query in aria.queries) == 1


@sqlite_only
def test_a_retrieval_is_broken_off_short_of_the_time_limit(node, aria, course, monkeypatch):
    aria.add(scan := course.scan(TODAY, 6))
    clock = SimpleNamespace(now_s=0)
    monkeypatch.setattr(link, "time", SimpleNamespace(monotonic=lambda: clock.now_s))

    def dawdle(event, sop_uid):
        if event.identifier.QueryRetrieveLevel == "SERIES" and sop_uid in uids(scan[2:3]):
            clock.now_s += node.settings.work.time_limit_s / 2
        if event.identifier.QueryRetrieveLevel == "SERIES" and sop_uid in uids(scan[3:4]):
            clock.was_broken_off = wait_until(event.assoc.acse.is_aborted, "the abort", 30)

    aria.before_sending = dawdle
    pull_again(node)

    assert clock.was_broken_off
    assert uids(scan) <= {stored.header.sop_uid for stored in rows(node, StoredObject)}


@sqlite_only
def test_the_schedule_waits_for_a_pull_by_hand(node, aria):
    pulls.tick(node)

    with sole_puller(node, node.settings.sources[0], wait=False):
        assert take_turn(node).is_open

    assert aria.queries == []


@sqlite_only
def test_a_source_that_is_away_is_tried_again_and_warned_of(make_node, aria):
    node = make_node(sources=[aria.source | {"at": ["02:00"]}, aria.source | {"name": "by hand"}])
    pulls.tick(node)

    assert take_turn(node).is_open
    assert "does not answer" in trouble(node)
    assert len(rows(node, Job)) == 1


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({"every_minutes": 15}, datetime(2027, 1, 4, 12, 15)),
        ({"at": ["02:00"]}, datetime(2027, 1, 5, 1)),
        ({"at": ["02:00", "18:30"], "every_minutes": 600}, datetime(2027, 1, 4, 17, 30)),
    ],
)
def test_the_next_pull_is_due_by_the_clinics_clock(aria, schedule, expected):
    settings = Settings(sources=[aria.source | schedule], time_zone="Europe/Berlin")
    state = PullState(finished_at=datetime(2027, 1, 4, 12, tzinfo=UTC))

    assert due_at(settings, settings.sources[0], state) == expected.replace(tzinfo=UTC)
