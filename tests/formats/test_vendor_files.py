import shutil
import struct
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from isowatch.formats.files import Skipped
from isowatch.formats.frames import FrameSeries
from isowatch.formats.header import Role
from isowatch.formats.inputs import find_inputs
from isowatch.formats.inventory import group_series
from isowatch.formats.vendor.his import HisFile
from isowatch.formats.vendor.hnd import read_hnd
from isowatch.formats.vendor.side_files import read_projection_info, read_scan_xml
from isowatch.formats.vendor.xim import decode_xim
from tests.support import vendor_files as vendor
from tests.support.seeded import seeded
from tests.support.vendor_files import SCAN_UID, picture, write


@pytest.fixture
def convert(tmp_path_factory):
    def run(*paths, **options):
        found = list(find_inputs(paths, tmp_path_factory.mktemp("scratch"), **options))
        skipped = {Path(s.path).name: s.reason for s in found if isinstance(s, Skipped)}
        return [file for file in found if not isinstance(file, Skipped)], skipped

    return run


def frames_of(files, kv_angle="source"):
    return [frame for _, frame in FrameSeries(files, kv_angle)]


def angles_of(files, kv_angle="source"):
    return [stored.view.angle_deg for stored in FrameSeries(files, kv_angle).frames]


def test_a_real_xim_reads_as_another_reader_has_it(public_data, convert):
    import ximreader

    path = public_data / "vendor/xim/truebeam_kv.xim"
    (file,), _ = convert(path)
    (frame,) = frames_of([file])

    np.testing.assert_array_equal(frame.intensity, ximreader.ximReader(str(path)))
    assert frame.intensity.sum(dtype=np.int64) == 487_419_452
    assert frame.angle_deg == pytest.approx(0, abs=0.01)
    assert frame.geometry.sid_mm == pytest.approx(1500, abs=0.1)
    assert frame.geometry.offset_mm == pytest.approx((0, 0), abs=0.1)  # despite its half-fan filter
    assert (file.header.role, file.header.acquired_at.year) == (Role.PROJECTION, 2018)


def test_a_real_xims_blades_fall_where_its_properties_put_them(public_data, convert):
    path = public_data / "vendor/xim/truebeam_kv.xim"
    (frame,), blades_cm = frames_of(convert(path)[0]), decode_xim(path)[1]

    lit = np.flatnonzero(frame.intensity[:60].mean(axis=0) > 200)[[0, -1]]

    u_mm = frame.geometry.to_panel_mm(lit, 0, frame.intensity.shape)[0]
    edges_mm = -10 * blades_cm["KVCollimatorX1"], 10 * blades_cm["KVCollimatorX2"]
    assert u_mm / frame.geometry.magnification == pytest.approx(edges_mm, abs=5)


def test_a_real_his_is_brightest_in_its_small_field_and_has_no_angle(public_data, convert):
    (frame,) = frames_of(convert(public_data / "vendor/his/iview_mv.his")[0])

    assert frame.intensity[505:520, 505:520].mean() > 20 * np.median(frame.intensity)
    assert (frame.angle_deg, frame.geometry.pixel_mm) == (None, (0.4, 0.4))


@seeded(40)
@given(
    arrays.arrays(
        int,
        arrays.array_shapes(min_dims=2, max_dims=2, max_side=9),
        elements=st.integers(0, 2**20) | st.integers(0, 200),
    ),
    st.booleans(),
)
def test_any_xim_pixels_come_back(pixels, compressed):
    with TemporaryDirectory() as scratch:
        path = write(Path(scratch), {"a": vendor.xim(pixels, compressed)}) / "a"
        np.testing.assert_array_equal(decode_xim(path)[0], pixels)


def test_xim_values_past_16_bits_keep_their_scale(tmp_path, convert):
    pixels = picture() * 16

    (frame,) = frames_of(convert(write(tmp_path, {"a.xim": vendor.xim(pixels)}))[0])

    np.testing.assert_allclose(frame.intensity, pixels, atol=8)


def test_a_truebeam_scan_is_one_series_without_its_air_scans(tmp_path, convert):
    air = {"Calibrations/AIR/Filter.xim": vendor.xim(picture(9)), "Scan.xml": vendor.SCAN_XML}

    files, skipped = convert(write(tmp_path, vendor.truebeam_frames() | air))

    assert (len(group_series(files)), list(skipped)) == (1, ["Filter.xim"])
    assert angles_of(files) == angles_of(files, "gantry") == [0, 10, 20]
    assert frames_of(files)[0].geometry.offset_mm == pytest.approx((-160, 0), abs=1e-3)


def test_scan_xml_fills_in_what_a_frame_leaves_unset(tmp_path, convert):
    unset = {"KVDetectorLat": 3.4028e38, "KVDetectorVrt": None}
    write(tmp_path, vendor.truebeam_frames(**unset) | {"Scan.xml": vendor.SCAN_XML})

    (frame,) = frames_of(convert(tmp_path / "Acquisitions/7/Proj_00001.xim")[0])

    assert (frame.geometry.sid_mm, round(frame.geometry.offset_mm[0])) == (1540, -175)


def test_an_mv_xim_is_a_portal_image(tmp_path, convert):
    write(tmp_path, {"a.xim": vendor.xim(picture(), ImageSourceId="MVModule", MVEnergy="6x")})

    assert convert(tmp_path)[0][0].header.role is Role.PORTAL


@pytest.mark.parametrize(("fan", "offset_mm"), [("HalfFan", -146.5), ("FullFan", 1.5)])
def test_an_obi_scan(tmp_path, convert, fan, offset_mm):
    scan = {f"Scan0/Proj_{at}.hnd": vendor.hnd(picture(at), -at, "V7") for at in (9, 10)}

    files, skipped = convert(
        write(tmp_path, scan | {"ProjectionInfo.xml": vendor.projection_info(fan)})
    )

    first, second = frames_of(files)
    np.testing.assert_array_equal(second.intensity, picture(10))
    assert (first.angle_deg, second.angle_deg, first.geometry.sid_mm) == (351, 350, 1499)
    assert first.geometry.offset_mm == pytest.approx((offset_mm, -0.5), abs=1e-3)
    assert (files[0].header.patient_id, files[0].header.acquired_at.hour, skipped) == ("V7", 9, {})


def test_an_hnd_without_its_side_file_keeps_its_angle(tmp_path, convert):
    files, _ = convert(write(tmp_path, {"a.hnd": vendor.hnd(picture(), 42.0)}))

    assert (angles_of(files), frames_of(files)[0].geometry) == ([42], None)


def test_an_xvi_scan_is_the_same_from_a_folder_a_copy_and_a_zip(tmp_path, convert):
    side = {"_Frames.xml": vendor.frames_xml([-180, -90, 0.5])}
    folder = write(tmp_path / "img", vendor.xvi_frames() | side)
    copy = shutil.copytree(folder, tmp_path / "elsewhere")
    zipped = Path(shutil.make_archive(tmp_path / "scan", "zip", tmp_path, "img"))

    (files, skipped), *others = map(convert, (folder, copy, zipped))

    assert all({f.digest for f in again} == {f.digest for f in files} for again, _ in others)
    assert [skipped, *(again for _, again in others)] == [{}] * 3
    header, frames = files[0].header, frames_of(files)
    assert (header.patient_id, header.patient_name, header.machine) == ("E1", "Case^Test", "VERSA")
    assert (angles_of(files), angles_of(files, "gantry")) == ([180, 270, 0.5], [270, 0, 90.5])
    np.testing.assert_array_equal(frames[1].intensity, picture(1))
    # UCentre and VCentre lead from the array's middle to the central ray, along rows and columns.
    central_ray = frames[2].geometry.to_pixels(0, 0, (24, 32))
    assert central_ray == pytest.approx((15.5 + 117 / 12.8, 11.5 - 1.5 / 12.8))
    assert frames[2].time_s - frames[0].time_s == pytest.approx(0.364)


def test_a_missing_frame_does_not_shift_the_angles(tmp_path, convert):
    scan = vendor.xvi_frames() | {"_Frames.xml": vendor.frames_xml([10, 20, 30])}
    del scan[f"00002.{SCAN_UID}.his"]

    assert angles_of(convert(write(tmp_path, scan))[0]) == [10, 30]


def test_one_his_file_can_hold_a_whole_scan(tmp_path, convert):
    scan = {"all.his": vendor.his(picture(), picture()), "_Frames.xml": vendor.frames_xml([5, 6])}

    files, _ = convert(write(tmp_path, scan))

    assert (angles_of(files), len({file.header.sop_uid for file in files})) == ([5, 6], 2)


@pytest.mark.parametrize(
    ("old", "new", "angles", "fault"),
    [
        ("GantryAngle>20</GantryAngle", "antryAngle>20</antryAngle", [10, 20, 30], None),
        ("GantryAngle>20</GantryAngle", "Gantryngle>20,5</Gantryngle", [10, 20.5, 30], None),
        ("UCentre", "Uentre", [10, 20, 30], None),
        ("GantryAngle>20</GantryAngle", "Gntrngle>20</Gntrngle", [10, None, 30], "frame 2"),
        ("<UCentre>116</UCentre>", "", [10, 20, 30], "frame 2 has no readable panel centre"),
        ("</Frames>", "", [None] * 3, "not well-formed XML"),
        ("<ProjectionSet>", "<!DOCTYPE a [<!ENTITY b 'c'>]><ProjectionSet>", [None] * 3, "DOCTYPE"),
        (SCAN_UID, "1.2.3.4", [None] * 3, "another scan"),
        ("<Seq>2<", "<Seq>1<", [None] * 3, "same Seq"),
    ],
)
def test_a_spoilt_frames_xml_is_mended_or_named(tmp_path, convert, old, new, angles, fault):
    side = {"_Frames.xml": vendor.frames_xml([10, 20, 30]).replace(old, new)}

    files, skipped = convert(write(tmp_path, vendor.xvi_frames() | side))

    assert angles_of(files) == angles
    assert fault in skipped["_Frames.xml"] if fault else not skipped


FRAME_COLUMNS = ["IMA_DBID", "PROJ_ANG", "U_CENTRE", "V_CENTRE"]
DATABASE = {
    "IMAGE.DBF": vendor.dbf(["DBID", "DICOM_UID"], [("a", "1.2.3.4"), ("b", SCAN_UID)]),
    "FRAME.DBF": vendor.dbf(
        FRAME_COLUMNS,
        [("a", 99, 0, 0), ("b", -10, 115, 0), ("b", 20, 115, 0)],
    ),
}


def test_an_older_xvi_has_its_angles_in_a_database_above(tmp_path, convert):
    write(tmp_path, DATABASE)

    files, _ = convert(
        write(tmp_path / "patient_1/IMAGES" / f"img_{SCAN_UID}", vendor.xvi_frames(2))
    )

    assert (angles_of(files), round(frames_of(files)[0].geometry.offset_mm[0])) == ([350, 20], -115)


def test_a_bad_file_is_named_and_the_others_are_read(tmp_path, convert):
    scan = vendor.truebeam_frames()
    scan["Acquisitions/7/Proj_00001.xim"] = scan["Acquisitions/7/Proj_00001.xim"][:900]
    huge = vendor.xim(picture()).replace(struct.pack("<2i", 32, 24), struct.pack("<2i", 9000, 24))
    bad = {"b.his": vendor.his(picture())[:-1], "c.xim": "not an image" * 9, "d.xim": huge}

    files, skipped = convert(write(tmp_path, scan | bad | {"e.hnd": vendor.hnd(picture())[:-5]}))

    assert angles_of(files) == [0, 20]
    assert all("truncated" in skipped[name] for name in ("Proj_00001.xim", "b.his", "e.hnd"))
    assert "not an XIM" in skipped["c.xim"]
    assert "past the limit" in skipped["d.xim"]


def test_a_patient_is_given_and_never_guessed_or_overruled(tmp_path, convert):
    nameless = write(tmp_path / "P1", {"a.xim": vendor.xim(picture())})
    named = write(tmp_path / "obi", {"a.hnd": vendor.hnd(picture(), patient_id="V7")})
    write(tmp_path, {"patient.toml": 'patient_id = "ABOVE"'})
    values = {"patient_id": "P2", "patient_position": "ffs"}

    assert "names no patient" in convert(nameless, needs_patient=True)[1]["a.xim"]
    assert "two patient IDs" in convert(named, given=values)[1]["a.hnd"]
    (file,), _ = convert(nameless, given=values, needs_patient=True)
    assert (file.header.patient_id, frames_of([file])[0].geometry.patient_position) == ("P2", "FFS")


def test_two_scans_of_one_patient_stay_two_series(tmp_path, convert):
    scans = {f"{day}/Scan0/Proj_0.hnd": vendor.hnd(picture(day), 0, "V7") for day in (1, 2)}

    assert len(group_series(convert(write(tmp_path, scans))[0])) == 2


SMALL = picture(shape=(5, 8))
SOUND_SCANS = [
    {"a.xim": vendor.xim(SMALL, StartTime=1_700_000_000), "Scan.xml": vendor.SCAN_XML.encode()},
    {"a.hnd": vendor.hnd(SMALL), "ProjectionInfo.xml": vendor.projection_info().encode()},
    {"1.his": vendor.his(SMALL), "_Frames.xml": vendor.frames_xml([1]).encode()},
    {f"1.{SCAN_UID}.his": vendor.his(SMALL), **DATABASE},
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("scan", "name"), [(scan, name) for scan in SOUND_SCANS for name in scan], ids=lambda v: ""
)
@seeded(40)
@given(data=st.data())
def test_damage_gives_frames_or_a_named_error_and_nothing_else(scan, name, data):
    damaged = bytearray(scan[name])
    places = st.integers(0, len(damaged) - 1)
    for at, value in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=6)):
        damaged[at] = value
    damaged = damaged[: data.draw(st.none() | places)]

    with TemporaryDirectory() as folder, TemporaryDirectory() as scratch:
        found = list(find_inputs([write(Path(folder), scan | {name: damaged})], Path(scratch)))
        files = [file for file in found if not isinstance(file, Skipped)]

        assert found
        assert len(frames_of(files)) == len(files)


@seeded(40)
@given(st.integers(2, 9), st.integers(1, 4), st.integers(0, 2**31))
def test_any_hnd_pixels_come_back(rows, fours, seed):
    pixels = picture(seed, (rows, 4 * fours)) >> seed % 10
    with TemporaryDirectory() as scratch:
        path = write(Path(scratch), {"a": vendor.hnd(pixels)}) / "a"
        np.testing.assert_array_equal(read_hnd(path).intensity, pixels)


@seeded(15)
@given(st.lists(st.integers(-1800, 1800), min_size=1, max_size=4), st.sampled_from(["xml", "dbf"]))
def test_any_angles_come_back_from_xvis_side_files(tmp_path_factory, convert, tenths, kind):
    angles_deg = [tenth / 10 for tenth in tenths]
    rows = [("b", angle, 115, 0) for angle in angles_deg]
    side = {
        "xml": {"_Frames.xml": vendor.frames_xml(angles_deg)},
        "dbf": DATABASE | {"FRAME.DBF": vendor.dbf(FRAME_COLUMNS, rows)},
    }[kind]

    files, _ = convert(write(tmp_path_factory.mktemp("scan"), vendor.xvi_frames(len(rows)) | side))

    assert angles_of(files) == pytest.approx([angle % 360 for angle in angles_deg])


@seeded(15)
@given(st.integers(1, 3), st.tuples(st.integers(1, 9), st.integers(1, 9)), st.integers(0, 2**31))
def test_any_his_pixels_come_back(saved, count, shape, seed):
    frames = [picture(seed + at, shape) for at in range(count)]

    images = HisFile.open(saved(vendor.his(*frames)))

    np.testing.assert_array_equal([image.intensity for image in images], frames)


@seeded(15)
@given(st.integers(900, 1100), st.integers(1300, 1800), st.floats(-200, 200))
def test_any_distances_come_back_from_varians_side_files(saved, sad_mm, sid_mm, lateral_mm):
    scan = vendor.SCAN_XML.replace("1540", "{1}").replace("1000", "{0}").replace("-175", "{2}")
    info = vendor.projection_info().replace("1000.5", "{0}").replace("1499", "{1}")
    texts = [t.format(sad_mm, sid_mm, lateral_mm) for t in (scan, info.replace("-148", "{2}"))]

    truebeam = read_scan_xml(saved(texts[0].encode()))
    obi = read_projection_info(saved(texts[1].encode()))

    assert (truebeam.sad_mm, truebeam.sid_mm) == (obi.sad_mm, obi.sid_mm) == (sad_mm, sid_mm)
    assert (truebeam.offset_mm[0], obi.offset_mm[0]) == (lateral_mm, lateral_mm + 1.5)
