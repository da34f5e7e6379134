import numpy as np
import pytest

from isowatch.compton.camera import Camera, Crystals, Room
from isowatch.errors import InputError
from isowatch.formats import compton_events
from isowatch.formats.compton_camera import read_camera
from isowatch.formats.compton_events import EventTable, event_rows, read_labelled_events
from tests.support.compton_events import ideal_doubles, saved
from tests.support.programs import REPOSITORY


@pytest.fixture
def hits():
    return ideal_doubles(200, -5)


def read(path):
    return np.concatenate([batch.hits for batch in EventTable(path, Crystals()).batches()])


def test_a_table_as_a_spreadsheet_saves_it_gives_the_same_events(tmp_path, hits):
    text = event_rows(hits).rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "saved.csv").write_text("Camera run\n\n" + text.replace("\n", "\n\n"))

    np.testing.assert_array_equal(read(tmp_path / "saved.csv"), hits)


def test_a_third_hit_of_zeros_is_no_hit(tmp_path, hits):
    np.testing.assert_array_equal(read(saved(tmp_path / "a.csv", np.nan_to_num(hits))), hits)


def test_a_table_too_long_to_hold_is_read_again(tmp_path, hits, monkeypatch):
    monkeypatch.setattr(compton_events, "HELD_EVENTS", 10)

    np.testing.assert_array_equal(read(saved(tmp_path / "a.parquet", hits)), hits)


def test_impossible_events_are_counted_and_left_out(tmp_path, hits):
    hits[0, 0, 0], hits[1, 1, 0], hits[2, 0, 2] = -1, 900, 0
    path = saved(tmp_path / "a.csv", hits)

    assert EventTable(path, Crystals()).left_out == {"impossible_energy": 2, "outside_camera": 1}
    np.testing.assert_array_equal(read(path), hits[3:])


@pytest.mark.parametrize(
    ("scale", "cause"),
    [
        ((1000, 1, 1, 1), "looks like keV"),
        ((1, 0.1, 0.1, 0.1), "look like cm"),
        ((1, 1, -1, 1), "outside the camera"),
        ((-1, 1, 1, 1), "not between 0 and 20 MeV"),
    ],
)
def test_wrong_units_and_frames_are_named(tmp_path, hits, scale, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(tmp_path / "a.csv", hits * scale))


def test_a_missing_column_and_half_a_hit_are_named(tmp_path, hits):
    event_rows(hits).drop(columns="z2").to_csv(tmp_path / "a.csv")
    hits[4, 2, 0] = 0.3

    with pytest.raises(InputError, match="lacks the column z2"):
        read(tmp_path / "a.csv")
    with pytest.raises(InputError, match="line 6: only some of e3"):
        read(saved(tmp_path / "b.csv", hits))


def test_a_triples_label_on_a_double_is_refused(tmp_path, hits):
    with pytest.raises(InputError, match="line 2: the label is 123"):
        read_labelled_events(saved(tmp_path / "a.csv", hits, np.zeros(len(hits), int)), Crystals())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[beam]\nentrance_z = 3", "use entrance_z_mm"),
        ("[crystals]\nz_mm = [0, 10]", "overlap"),
        ("[room]\nx_axis = [0, 0, 1]", "right angles"),
        ("[grid]\nvoxels = [4000, 4000, 4000]", "at most 50,000,000"),
        ("", "holds no settings"),
        ("[beam]\ny_mm = -230", "below the beam"),
    ],
)
def test_a_mistake_in_the_cameras_settings_is_named(tmp_path, text, cause):
    (tmp_path / "camera.toml").write_text(text)

    with pytest.raises(InputError, match=cause):
        read_camera(tmp_path / "camera.toml")


def test_the_documented_settings_are_the_defaults(tmp_path):
    manual = (REPOSITORY / "docs/compton.md").read_text()
    (tmp_path / "camera.toml").write_text(manual.split("```toml")[1].split("```")[0])

    assert read_camera(tmp_path / "camera.toml") == Camera(room=Room())
