from dataclasses import replace
from datetime import datetime
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from isowatch.formats.files import FoundFile
from isowatch.formats.frame_header import Turn
from isowatch.formats.frames import FrameSeries
from isowatch.formats.header import Role, header_of, read_header
from isowatch.formats.rt_image import ProjectionScan, rt_image
from isowatch.geometry.projection import PATIENT_POSITIONS, Frame, PanelGeometry
from tests.support.seeded import seeded
from tests.support.vendor_files import picture

SCAN = ProjectionScan("P1", "Test^Case", "LINAC1", datetime(2027, 1, 4, 23, 59, 59))
PANEL = PanelGeometry(30.0, 1000.0, 1500.0, (4.0, 5.0), (-160.0, 2.0), "FFS")


def frame(at=0):
    return Frame(picture(at), replace(PANEL, angle_deg=30.0 + at), at * 0.6)


def image(frames=None, number=1, **attributes):
    """An attribute of None is left out."""
    dataset = rt_image(frames or frame(), replace(SCAN, attributes=attributes), number)
    for keyword in (keyword for keyword, value in attributes.items() if value is None):
        delattr(dataset, keyword)
    return dataset


@pytest.fixture
def series(tmp_path):
    def read(*datasets, kv_angle="source", spoil=lambda _: None):
        files = [FoundFile(f"{at}.dcm", tmp_path / str(at)) for at in range(len(datasets))]
        for dataset, file in zip(datasets, files, strict=True):
            dataset.save_as(file.path, enforce_file_format=True)
        spoil([file.path for file in files])
        return FrameSeries(files, kv_angle)

    return read


def only(series):
    ((_, found),) = series
    return found


def test_frames_come_back_in_acquisition_order_across_midnight(series):
    found = series(image([frame(2), frame(3)], 1), image(frame(1), 7), image(frame(0), 9))

    for at, (stored, read) in enumerate(found):
        np.testing.assert_array_equal(read.intensity, picture(at))
        assert (stored.index, read.geometry) == (at, frame(at).geometry)
        assert read.time_s - found.frames[0].time_s == pytest.approx(0.6 * at, abs=1e-4)
    assert len(found) == 4


def test_a_clock_that_stands_still_leaves_the_order_to_the_numbers(series):
    found = series(*(image(replace(frame(n), time_s=0), n) for n in (10, 2, 1)))

    assert [(f.view.angle_deg, f.time_s) for f in found.frames] == [(a, None) for a in (31, 32, 40)]


@pytest.mark.parametrize(
    "syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.DeflatedExplicitVRLittleEndian]
)
def test_compressed_frames(series, syntax):
    dataset = image([frame(0), frame(1)])
    if syntax.is_compressed:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax

    np.testing.assert_array_equal(
        [f.intensity for _, f in series(dataset)], [picture(0), picture(1)]
    )


@pytest.mark.parametrize(
    ("inverted", "attributes"),
    [
        (True, {"PixelIntensityRelationshipSign": -1}),
        (True, {"PixelIntensityRelationshipSign": None}),
        (
            False,
            {"PixelIntensityRelationshipSign": None, "PhotometricInterpretation": "MONOCHROME1"},
        ),
        (False, {"PhotometricInterpretation": "MONOCHROME1"}),
    ],
)
def test_either_polarity_gives_the_radiation(series, inverted, attributes):
    stored = replace(frame(), intensity=65_535 - picture()) if inverted else frame()

    np.testing.assert_allclose(
        only(series(image(stored, **attributes))).intensity, picture(), atol=1
    )


@pytest.mark.parametrize(
    ("name", "angle_deg", "sid_mm"), [("truebeam_kv", 360, 1000), ("mosaiq_kv", 90, 1500)]
)
def test_real_kv_images_are_brightest_outside_their_phantom(public_data, name, angle_deg, sid_mm):
    path = public_data / f"vendor/rt_images/{name}.dcm"

    found = only(FrameSeries([FoundFile(name, path)]))

    assert read_header(path).role is Role.PROJECTION
    assert (round(found.angle_deg), round(found.geometry.sid_mm)) == (angle_deg, sid_mm)
    assert found.geometry.offset_mm == pytest.approx((0, 0), abs=0.3)
    assert np.percentile(found.intensity, 90) > 1.5 * found.intensity[370:400, 500:530].mean() > 0


def test_a_real_mv_image_is_stored_and_not_read(public_data):
    path = public_data / "vendor/rt_images/obi_mv.dcm"

    found = FrameSeries([FoundFile("mv", path)])

    assert (read_header(path).role, len(found), found.portal_images) == (Role.PORTAL, 0, 1)


@pytest.mark.parametrize(
    ("attributes", "role"),
    [
        ({"ManufacturerModelName": "iViewGT"}, Role.PORTAL),
        ({"RTImageLabel": "MV_0_1a"}, Role.PORTAL),
        ({"KVP": 6}, Role.PORTAL),
        ({"RTImageLabel": "kV_0_1a"}, Role.PROJECTION),
    ],
)
def test_without_an_exposure_other_signs_tell_mv_from_kv(attributes, role):
    assert (
        header_of(image(ExposureSequence=None, RTImageDescription=None, **attributes)).role is role
    )


@pytest.mark.parametrize(
    ("maker", "kv_angle", "angle_deg"),
    [
        ("Varian Medical Systems", "source", 30),
        ("Varian Medical Systems", "gantry", 300),
        ("ELEKTA", "gantry", 120),
        ("IMPAC Medical Systems, Inc.", "gantry", None),
        ("IMPAC Medical Systems, Inc.", "gantry+90", 120),
    ],
)
def test_the_machines_setting_says_which_angle_the_header_holds(series, maker, kv_angle, angle_deg):
    dataset = image(Manufacturer=maker, RTImageDescription=None)

    assert only(series(dataset, kv_angle=kv_angle)).angle_deg == angle_deg


def test_what_is_missing_is_unknown_and_not_zero(series):
    turning = image([frame(0), frame(1), frame(2)])
    del turning.ExposureSequence[1].GantryAngle

    assert [f.angle_deg for _, f in series(turning)] == [30, None, 32]
    assert only(series(image(GantryAngle=None))).geometry.angle_deg is None
    (stored,) = series(image(RTImageSID=0)).frames
    assert (stored.view.angle_deg, stored.view.geometry) == (30, None)


def test_a_panel_read_out_sideways_is_turned_back(series):
    sideways = Frame(picture().T[::-1], replace(PANEL, pixel_mm=(5.0, 4.0)))
    dataset = image(sideways, RTImageOrientation=[0, -1, 0, -1, 0, 0], RTImagePosition=[62, 57.5])

    ((stored, found),) = series(dataset)

    np.testing.assert_array_equal(found.intensity, picture())
    assert found.geometry == replace(PANEL)
    column, row = stored.view.turn.stored_pixel(5, 2, found.intensity.shape)
    assert dataset.pixel_array[row, column] == picture()[2, 5]


@seeded(25)
@given(
    st.sampled_from(PATIENT_POSITIONS),
    st.integers(0, 359),
    st.sampled_from([0, 90, 180, 270]),
    st.builds(Turn, st.booleans(), st.booleans(), st.booleans()),
)
def test_a_panel_gives_one_view_however_it_is_turned_and_read_out(
    series, position, angle_deg, receptor_deg, turn
):
    panel = replace(PANEL, angle_deg=angle_deg, patient_position=position, offset_mm=(-100, 8))
    rows, columns = np.indices(picture().shape)
    # Each pixel's place in the receptor's own axes, whose origin is 3 mm from the array's middle.
    u_mm, v_mm = panel.to_panel_mm(columns, rows, rows.shape)
    places = turn.apply((u_mm + 103 + 1j * (v_mm - 8)) * np.exp(-1j * np.radians(receptor_deg)))
    along, down = places[0, 1] - places[0, 0], places[1, 0] - places[0, 0]
    cosines = [round(v / abs(step)) for step in (along, down) for v in (step.real, step.imag, 0)]
    dataset = image(
        Frame(turn.apply(picture()), panel),
        XRayImageReceptorAngle=receptor_deg,
        XRayImageReceptorTranslation=[-103, 8, -500],
        RTImageOrientation=cosines,
        RTImagePosition=[round(places[0, 0].real, 6), round(places[0, 0].imag, 6)],
        ImagePlanePixelSpacing=[round(abs(down)), round(abs(along))],
    )

    found = only(series(dataset))

    np.testing.assert_array_equal(found.intensity, picture())
    assert found.geometry.offset_mm == pytest.approx(panel.offset_mm)
    assert replace(found.geometry, offset_mm=panel.offset_mm) == panel


def test_a_rotational_x_ray_run_has_an_angle_and_a_time_for_each_frame(series):
    dataset = image(
        [frame(0), frame(1)],
        SOPClassUID=uid.XRayAngiographicImageStorage,
        PositionerPrimaryAngle=-10,
        PositionerPrimaryAngleIncrement=[0, 15],
        DistanceSourceToPatient=750,
        DistanceSourceToDetector=1200,
        ImagerPixelSpacing=[0.6, 0.3],
        FrameTimeVector=None,
        FrameTime=100,
    )

    first, second = (found for _, found in series(dataset))

    assert (first.angle_deg, second.angle_deg, first.geometry.pixel_mm) == (350, 5, (0.3, 0.6))
    assert second.time_s - first.time_s == pytest.approx(0.1, abs=1e-4)


@pytest.mark.parametrize(
    ("angle_deg", "orientation", "stored"),
    [
        (0, ["L", "F"], picture()),
        (0, ["R", "F"], picture()[:, ::-1]),
        (-90, ["P", "H"], picture()[::-1, ::-1]),
        (90, ["F", "P"], picture().T),
        (180, ["H", "L"], picture()[::-1, ::-1].T),
    ],
)
def test_a_film_is_turned_to_the_view_that_its_angle_gives(series, angle_deg, orientation, stored):
    dataset = image(
        Frame(stored),
        SOPClassUID=uid.XRayAngiographicImageStorage,
        PositionerPrimaryAngle=angle_deg,
        PatientOrientation=orientation,
    )

    np.testing.assert_array_equal(only(series(dataset)).intensity, picture())


@pytest.mark.parametrize("signed", [False, True])
def test_values_that_start_below_zero_lose_none_of_their_dark_half(series, signed):
    dataset = image(RescaleIntercept=0 if signed else -(2**15), PixelRepresentation=int(signed))
    if signed:
        dataset.PixelData = (picture() - 2**15).astype("<i2").tobytes()

    np.testing.assert_array_equal(only(series(dataset)).intensity, picture() - picture().min())


def test_a_radiograph_for_viewing_has_white_bone_and_may_stand_on_its_head(series):
    dataset = image(
        SOPClassUID=uid.DigitalXRayImageStorageForPresentation,
        PixelIntensityRelationship="LOG",
        PatientOrientation=["R", "H"],
    )

    found = only(series(dataset))

    assert found.geometry is None
    assert found.intensity.argmin() == picture()[::-1, ::-1].argmax()


def test_bad_files_are_named_and_the_other_frames_keep_their_places(series):
    def spoil(paths):
        paths[0].write_bytes(paths[0].read_bytes()[:-10])
        paths[2].write_bytes(b"rubbish" * 50)

    found = series(
        image([frame(0), frame(1)]), image(frame(2), 2), image(), image(Rows=9000), spoil=spoil
    )

    assert [stored.index for stored, _ in found] == [0, 2]
    reasons = {bad.name: bad.reason for bad in found.bad_files}
    assert sorted(reasons) == ["0.dcm", "2.dcm", "3.dcm"]
    assert "truncated" in reasons["0.dcm"]
    assert "past the limit" in reasons["3.dcm"]


def test_a_claim_of_too_many_frames_is_refused_at_once(series):
    assert "limit of 20,000" in series(image(NumberOfFrames=10**9)).bad_files[0].reason


@pytest.mark.filterwarnings("ignore")
@seeded(150)
@given(st.lists(st.tuples(st.integers(132, 1500), st.integers(0, 255)), min_size=1, max_size=5))
def test_a_damaged_header_gives_frames_or_a_named_error(damage):
    sound = BytesIO()
    fixed = {"SeriesInstanceUID": "1.2", "StudyInstanceUID": "1.3", "SOPInstanceUID": "1.4"}
    image([frame(0), frame(1)], **fixed).save_as(sound, enforce_file_format=True)
    content = bytearray(sound.getvalue())
    for at, value in damage:
        content[at] = value

    with TemporaryDirectory() as scratch:
        Path(scratch, "a").write_bytes(content)
        found = FrameSeries([FoundFile("a", Path(scratch, "a"))])
        frames = [read for _, read in found]

    assert frames or found.bad_files or found.portal_images
    assert all(np.isfinite(read.intensity).all() for read in frames)
