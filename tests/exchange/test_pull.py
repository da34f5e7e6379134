"""Pulling days by hand, from a source with ARIA's limits and from Orthanc."""

import json
from contextlib import nullcontext
from datetime import timedelta

import pytest
from click.testing import CliRunner
from pydicom import uid

from isowatch_services.cli.main import main
from isowatch_services.cli.pulling import pull_from
from isowatch_services.core.intake import mark_transfer
from isowatch_services.core.node import open_existing_node
from isowatch_services.core.tables import Series, StoredObject
from isowatch_services.exchange.pull import fetching, search
from isowatch_services.exchange.pull.queries import Days
from isowatch_services.listener.storage import listening
from tests.support.aria import Aria
from tests.support.nodes import receive, rows
from tests.support.programs import free_ports
from tests.support.servers import Orthanc, write_config
from tests.support.treatments import DAY, Course, uids

YESTERDAY = DAY - timedelta(days=1)


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture(autouse=True)
def no_wait_for_stragglers(monkeypatch):
    monkeypatch.setattr(fetching, "_STRAGGLERS_S", 0.05)


@pytest.fixture
def pulling(make_node, request):
    """A node that pulls from this running source."""

    def start(aria, **source):
        (port,) = free_ports(1)
        running = aria.running(ISOWATCH=port)
        running.__enter__()
        request.addfinalizer(lambda: running.__exit__(None, None, None))
        return make_node(listener={"port": port}, sources=[aria.source | source])

    return start


def pull(node, first=DAY, last=DAY, **options):
    return pull_from(node, node.settings.sources[0], Days(first, last), **options)


def here(node):
    return {stored.header.sop_uid for stored in rows(node, StoredObject)}


def clinic():
    """What the source holds, and what of it belongs to the day."""
    first = Course("Zoë*", DAY - timedelta(days=900))
    replan = Course("Zoë*", DAY - timedelta(days=8), replaces=first)
    today = [*first.scan(DAY), first.record(DAY, replan.plan)]
    trial = replan.object(uid.RTPlanStorage, "RTPLAN", RTPlanDate=YESTERDAY)
    dose = replan.object(uid.RTDoseStorage, "RTDOSE", ContentDate=DAY)
    absent = Course("P2", DAY - timedelta(days=2))
    everything = [*first.planning, *replan.planning, trial, dose, *today]
    everything += first.fraction(YESTERDAY) + absent.planning + absent.fraction(YESTERDAY)
    return everything, uids(today, replan.planning, [first.plan])


def test_a_day_comes_with_just_what_it_refers_to_and_only_once(aria, pulling):
    everything, needed = clinic()
    aria.add(everything)
    node = pulling(aria)

    first, second = pull(node), pull(node)

    assert here(node) == needed
    assert aria.sent == dict.fromkeys(needed, 1)
    assert (first["fetched"], first["faults"], first["absent"]) == (len(needed), [], [])
    assert (second["fetched"], second["known"]) == (0, len(needed))


def test_a_scans_own_structure_set_comes_though_the_source_cannot_date_it(aria, pulling):
    imaged, not_imaged = Course("P1"), Course("P2")
    own, unrelated = (
        course.object(uid.RTStructureSetStorage, "RTSTRUCT", StructureSetDate=DAY)
        for course in (imaged, not_imaged)
    )
    needed = [*imaged.planning, *imaged.fraction(), own]
    needed += [*not_imaged.planning, not_imaged.record(DAY)]
    aria.add([*needed, unrelated])
    node = pulling(aria)

    pull(node)
    pull(node)

    assert aria.sent == dict.fromkeys(uids(needed), 1)


@pytest.mark.parametrize("retrieve", ["move", "get", None])
def test_orthanc_gives_the_same_and_a_planning_ct_of_the_day_is_left(make_node, tmp_path, retrieve):
    (port,) = free_ports(1)
    # Left to choose, we find that C-MOVE leads nowhere.
    (known_port,) = [port] if retrieve == "move" else free_ports(1)
    orthanc = Orthanc(tmp_path, DicomModalities={"us": ["ISOWATCH", "127.0.0.1", known_port]})
    node = make_node(
        listener={"port": port}, sources=[orthanc.destination | {"retrieve": retrieve}]
    )
    everything, needed = clinic()
    late, *early = Course("P3").scan(DAY)

    with orthanc.running():
        orthanc.add(everything + early + Course("P4", DAY).planning)
        first = pull(node)
        orthanc.add([late])
        second = pull(node)

    assert here(node) == needed | uids(early, [late])
    assert (first["faults"], first["error"], second["fetched"]) == ([], None, 1)
    assert not any(series.unfinished for series in rows(node, Series))
    assert list(node.store.incoming.iterdir()) == []


def test_what_was_pushed_is_not_fetched_and_a_ct_with_a_gap_is_completed(aria, pulling):
    course = Course()
    today = course.fraction()
    aria.add(course.planning + today)
    node = pulling(aria)
    pushed = [*course.ct[:2], course.plan, today[-1]]
    receive(node, pushed)

    pull(node)

    assert aria.sent == dict.fromkeys(uids(course.planning, today) - uids(pushed), 1)


def test_a_scan_with_failed_slices_is_unfinished_until_they_come(aria, pulling):
    course = Course()
    today = course.fraction(slices=12)
    aria.add(course.planning + today)
    aria.failing = uids(today[10:12])
    node = pulling(aria)

    (fault,) = pull(node)["faults"]

    assert fault["patient_id"] == "P1"
    assert "2 of 12 CT objects" in fault["reason"]
    assert here(node) == uids(course.planning, today) - aria.failing
    assert [s.role for s in rows(node, Series) if s.unfinished] == ["cbct"]
    aria.failing = set()
    assert pull(node)["faults"] == []
    assert not any(series.unfinished for series in rows(node, Series))
    assert set(aria.sent.values()) == {1}


def test_a_scan_whose_transfer_broke_off_after_its_last_slice_is_found_whole(aria, pulling):
    aria.add(scan := Course().scan(DAY))
    node = pulling(aria)
    mark_transfer(node, [receive(node, scan)[0].series_id], unfinished=True)

    pull(node)

    assert (rows(node, Series)[0].unfinished, aria.sent) == (False, {})


def test_a_move_that_breaks_off_is_taken_up_where_it_stopped(aria, pulling):
    course = Course()
    today = course.fraction()
    aria.add(course.planning + today)
    fatal = uids(today[2:3])

    def break_off(event, sop_uid):
        if sop_uid in fatal:
            fatal.clear()
            event.assoc.abort()

    aria.before_sending = break_off
    node = pulling(aria)

    assert pull(node)["faults"] == []
    assert aria.sent == dict.fromkeys(uids(course.planning, today), 1)


def test_success_is_not_believed_when_the_objects_went_to_another_node(aria, make_node, tmp_path):
    scan = Course().scan(DAY)
    aria.add(scan)
    ours, theirs = free_ports(2)
    node = make_node(listener={"port": ours}, sources=[aria.source])
    other = open_existing_node(write_config(tmp_path, data_dir="other", listener={"port": theirs}))

    with aria.running(ISOWATCH=theirs), listening(other):
        (fault,) = pull(node)["faults"]

    assert "another node's address" in fault["reason"]
    assert aria.sent == dict.fromkeys(uids(scan), 1)


def test_without_records_the_plan_is_found_by_the_registration(aria, pulling):
    old, course = Course(planned_on=DAY - timedelta(days=400)), Course()
    scan = old.scan(DAY)
    today = [*scan, course.match(DAY, scan)]
    today[-1].StudyInstanceUID = old.study_uid
    aria.add(old.planning + course.planning + today)
    node = pulling(aria)

    pull(node)

    assert here(node) == uids(today, course.planning, [old.plan])


def test_records_are_not_missed_where_the_source_gives_no_treatment_date(pulling):
    aria = Aria(dates=["AcquisitionDate"])
    course, ended = Course(), Course("P2")
    records = [course.record(DAY), ended.record(YESTERDAY)]
    aria.add(course.planning + ended.planning + records)
    node = pulling(aria)

    pull(node)

    assert here(node) == uids(records, course.planning)


def test_a_plan_that_the_source_lacks_is_named_and_is_no_fault(aria, pulling):
    aria.add([Course().record(DAY)])

    report = pull(pulling(aria))

    assert report["faults"] == []
    assert "no plan" in report["absent"][0]["reason"]


def test_a_source_that_caps_its_answers_is_searched_in_parts(pulling):
    aria = Aria(max_studies=2)
    scans = [Course(f"P{n}", DAY - timedelta(days=20 * n)).scan(DAY, 1)[0] for n in range(6)]
    aria.add(scans)
    node = pulling(aria)

    pull(node)

    assert here(node) == uids(scans)


def test_in_a_large_source_old_studies_are_searched_only_if_treated(pulling, monkeypatch):
    monkeypatch.setattr(search, "SEARCHED_WHOLE_UP_TO", 2)
    aria = Aria(across_studies=True)
    years_ago = DAY - timedelta(days=1000)
    recent, treated, closed = Course("P1"), Course("P2", years_ago), Course("P3", years_ago)
    today = [*recent.scan(DAY), treated.record(DAY)]
    aria.add([*today, *treated.planning, closed.record(years_ago)])
    node = pulling(aria)

    pull(node)

    assert here(node) == uids(today, treated.planning)
    assert closed.study_uid not in {query.StudyInstanceUID for query in aria.queries}


def test_one_patient_and_several_days(aria, pulling):
    course = Course("P1")
    theirs = [course.record(DAY), course.record(YESTERDAY)]
    aria.add([*theirs, course.record(YESTERDAY - timedelta(days=1)), Course("P10").record(DAY)])
    node = pulling(aria)

    pull(node, YESTERDAY, patient_id="P1")

    assert here(node) == uids(theirs)


def command(config, *arguments):
    return CliRunner().invoke(main, ["pull", "--config", str(config), *arguments])


@pytest.mark.parametrize("is_served", [False, True])
def test_the_command_moves_whether_or_not_the_node_is_running(aria, tmp_path, is_served):
    course = Course()
    aria.add(everything := course.planning + course.fraction())
    (port,) = free_ports(1)
    config = write_config(tmp_path, listener={"port": port}, sources=[aria.source])
    node = open_existing_node(config)

    with aria.running(ISOWATCH=port), listening(node) if is_served else nullcontext():
        done = command(config, "--date", "2027-01-04", "--json")

    assert done.exit_code == 0, done.output
    assert json.loads(done.stdout)["fetched"] == len(everything)
    assert here(node) == uids(everything)


def test_the_command_says_what_is_wrong_and_goes_on_to_the_next_source(aria, tmp_path):
    aria.add(Course().scan(DAY))
    (port,) = free_ports(1)
    config = write_config(
        tmp_path, listener={"port": port}, sources=[Aria("off").source, aria.source]
    )

    with aria.running():
        done = command(config, "--date", "20270104", "--json")

    away, unaware = json.loads(done.stdout)["sources"]
    assert done.exit_code == 1
    assert "does not answer" in away["error"]
    assert "move destination ISOWATCH" in unaware["error"]
    assert "use off, aria" in command(config, "--source", "mosaiq").stderr
    assert command(config, "--date", "04/01/2027").exit_code == 2
    assert command(config, "--date", "2027-01-04", "--until", "2027-01-03").exit_code == 2
