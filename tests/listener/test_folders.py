import pytest

from isowatch.errors import InputError
from isowatch.formats.list_mode import unwrap
from isowatch_services.core.objects import series_files
from isowatch_services.core.tables import Series, StoredObject
from isowatch_services.listener import folders
from isowatch_services.listener.folders import FolderWatcher
from tests.support import scans
from tests.support.nodes import analysed, rows

EVENTS = "field,spot,time_ns,energy_mev\n" + "A,0,1.5,4.4\n" * 500


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "watched").mkdir()
    return tmp_path / "watched"


@pytest.fixture
def node(make_node, folder):
    return make_node(watched_folders=[folder])


def watch(node, **options):
    """As after a restart: only the database remembers."""
    watcher = FolderWatcher(node, **options)
    watcher.poll()
    watcher.poll()


def tables_in_use(node, tmp_path):
    with node.database.read() as db:
        files = [series_files(db, node.store, series.id)[0] for series in rows(node, Series)]
    return [
        {name: path.read_text() for name, path in unwrap(file.path, tmp_path / "out").items()}
        for file in files
    ]


def test_dicom_files_are_taken_once_and_left_in_place(node, folder):
    paths = scans.save(scans.cbct(), folder / "today" / "P1")
    (folder / "Thumbs.db").write_text("litter")
    (folder / "next.dcm.part").write_text("still coming")
    watch(node)
    watch(node)

    (result,) = analysed(node, [])

    assert (result.body["region"], len(rows(node, StoredObject))) == ("pelvis", len(paths))
    assert all(path.exists() for path in paths)


def test_a_file_that_is_still_growing_waits(node, folder):
    watcher = FolderWatcher(node)
    for copies in (1, 2, 3):
        (folder / "events.csv").write_text(EVENTS * copies)
        watcher.poll()

    assert rows(node, StoredObject) == []


def test_late_rows_and_spots_amend_a_delivery_but_another_under_its_name_is_new(
    node, folder, tmp_path
):
    (folder / "Beam1_Events.CSV").write_text(EVENTS)
    watch(node)
    (folder / "Beam1_Events.CSV").write_text(EVENTS + "A,0,2,4\n")
    (folder / "beam1_spots.csv").write_text("the spots")
    (folder / "beam2_spots.csv").write_text("another beam's")
    watch(node)
    assert tables_in_use(node, tmp_path) == [{"events": EVENTS + "A,0,2,4\n", "spots": "the spots"}]

    (folder / "Beam1_Events.CSV").write_text(EVENTS.replace("1.5", "1.6"))
    watch(node)
    assert len(rows(node, Series)) == 2


def test_a_description_ties_the_table_to_its_patient(node, folder):
    (folder / "a.csv").write_text(EVENTS)
    (folder / "a.toml").write_text('Patient_ID = "007"\nplan_uid = "1.2.3"\nbeam = 2\nfraction = 4')

    watch(node)

    header = rows(node, Series)[0].header
    assert (header.patient_id, header.plan_uid, header.beam, header.fraction) == (
        "007",
        "1.2.3",
        2,
        4,
    )


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"notes.txt": "hello"}, "notes.txt"),
        ({"a.csv": "x,y\n1,2\n"}, "a.csv is no table of prompt-gamma events"),
        ({"a.csv": EVENTS, "a.toml": "patient = 'P1'"}, "a.toml: there is no key 'patient'"),
        ({"a.csv": EVENTS, "a.toml": "plan_uid = '1.2'"}, "a plan needs patient_id"),
    ],
)
def test_what_cannot_be_read_shows_as_failed(node, folder, files, cause):
    for name, text in files.items():
        (folder / name).write_text(text)
    watch(node)

    (result,) = analysed(node, [])

    assert result.body["status"] == "failed"
    assert cause in result.body["reason"]


def test_a_folder_that_holds_the_node_is_refused(make_node, tmp_path):
    with pytest.raises(InputError, match="watched_folders"):
        FolderWatcher(make_node(watched_folders=[tmp_path]))


def next_delivery(folder):
    return {
        "table": lambda: (folder / "latest.csv").write_text(EVENTS.replace("1.5", "2.55")),
        "description": lambda: (folder / "latest.toml").write_text('patient_id = "SECOND"'),
    }


@pytest.fixture
def first_delivery(node, folder):
    (folder / "latest.toml").write_text('patient_id = "FIRST"')
    (folder / "latest.csv").write_text(EVENTS)
    watch(node)


@pytest.mark.usefixtures("first_delivery")
@pytest.mark.parametrize("order", [("table", "description"), ("description", "table")])
def test_reused_names_never_give_one_patients_events_to_another(node, folder, tmp_path, order):
    for file in order:
        next_delivery(folder)[file]()
        watch(node)

    assert [series.header.patient_id for series in rows(node, Series)] == ["FIRST", "SECOND"]
    assert ["2.55" in t["events"] for t in tables_in_use(node, tmp_path)] == [False, True]


@pytest.mark.usefixtures("first_delivery")
@pytest.mark.parametrize("file", ["table", "description"])
def test_half_of_a_new_delivery_shows_as_failed_in_the_end(node, folder, file):
    next_delivery(folder)[file]()

    watch(node, patience_s=0)

    assert "latest.csv is not analysed" in rows(node, Series)[1].header.fault


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_file_that_trips_its_reader_is_failed_and_holds_up_no_other(node, folder, monkeypatch):
    (folder / "a.csv").write_text(EVENTS)
    scans.save(scans.cbct()[:1], folder / "later")
    monkeypatch.setattr(folders, "is_treatment_table", lambda _path: 1 / 0)

    watch(node)

    assert [series.role for series in rows(node, Series)] == ["unreadable", "cbct"]


@pytest.mark.parametrize("backend", ["sqlite"])
def test_files_wait_out_a_full_disk_which_is_logged_once(node, folder, monkeypatch, caplog):
    scans.save(scans.cbct()[:3], folder)
    watcher = FolderWatcher(node)
    with monkeypatch.context() as patch:
        patch.setattr(node.store, "has_room", lambda: False)
        for _ in range(4):
            watcher.poll()
    watcher.poll()

    assert caplog.text.count("ENOSPC") == 1
    assert len(rows(node, StoredObject)) == 3
