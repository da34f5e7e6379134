import csv
import io
from dataclasses import replace
from functools import cache

import highdicom as hd
import numpy as np
import pydicom
import pytest

from isowatch.pipeline.diaphragm import ANGLES_OFF, HEADS_ANGLE
from isowatch.pipeline.diaphragm_files import track_paths
from isowatch.pipeline.offline import AS_SHIPPED, save_documents
from isowatch.pipeline.run import Document
from tests.support import domes
from tests.support.programs import dciodvfy_errors
from tests.support.projections import rt_images
from tests.support.scans import save


def frames(count=None):
    return [each.frame for each in domes.breathing_frames()[:count]]


def tracked(folder, with_documents=False, **given):
    (analysed,) = track_paths([folder], AS_SHIPPED, given, with_documents=with_documents)
    return analysed


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    save(rt_images(frames())[::-1], folder)
    surrogate = {"side": "left", "slope": (0, 0, 0.5), "intercept_mm": (1, 2, 3)}
    return tracked(folder, with_documents=True, surrogate=surrogate)


def test_the_result_has_each_frame_in_acquisition_order(whole):
    result = whole.result

    assert (result["kind"], result["status"], result["events"]) == ("diaphragm", "ok", [])
    assert result["breathing"]["period_s"] == pytest.approx(3, abs=0.2)
    for index, (frame, truth) in enumerate(
        zip(result["frames"], domes.breathing_frames(), strict=True)
    ):
        assert frame["index"] == index
        assert frame["right"]["predicted"] is False
        assert frame["right"]["z_mm"] == pytest.approx(truth.domes["right"].dome.z_mm, abs=3)
        assert frame["tumour_mm"][2] == pytest.approx(
            3 + frame["left"]["patient_z_mm"] / 2, abs=0.01
        )


def test_the_csv_and_the_sr_hold_the_trace(whole):
    documents, trace_mm = whole.finding.documents, [f["trace_mm"] for f in whole.result["frames"]]

    rows = list(csv.DictReader(io.StringIO(documents[Document.TABLE].decode())))
    report = hd.sr.srread(io.BytesIO(documents[Document.SR]))

    assert [float(row["trace_mm"]) for row in rows] == trace_mm
    groups = {g.tracking_identifier: g for g in report.content.get_image_measurement_groups()}
    assert [m.value for m in groups["Breathing trace"].get_measurements()[1::2]] == trace_mm
    amplitude = groups["Breathing"].get_measurements()[0]
    assert amplitude.value == whole.result["breathing"]["amplitude_mm"]


def test_the_seg_lies_on_the_key_frames_and_all_are_valid(whole, tmp_path):
    documents = whole.finding.documents
    capture = pydicom.dcmread(io.BytesIO(documents[Document.KEY_FRAMES]))
    segmentation = hd.seg.segread(io.BytesIO(documents[Document.SEG]))

    masks = segmentation.get_pixels_by_source_instance(
        [capture.SOPInstanceUID], ignore_spatial_locations=True
    )[0]

    labels = [segment.SegmentLabel for segment in segmentation.SegmentSequence]
    assert labels == ["right hemidiaphragm", "left hemidiaphragm"]
    column = int(np.median(np.nonzero(masks[:534, :512, 0])[1]))
    edge, grey = masks[:, column, 0].argmax(), capture.pixel_array[:, column].astype(int)
    assert grey[edge + 25] > grey[edge - 15] + 30  # liver under it, lung above
    for path in save_documents(whole, tmp_path):
        assert path.suffix != ".dcm" or dciodvfy_errors(path) == []


def test_a_truncated_file_is_named_and_the_others_keep_their_indices(tmp_path):
    save(rt_images(frames(5)), tmp_path)
    broken = next(p for p in tmp_path.iterdir() if pydicom.dcmread(p).InstanceNumber == 3)
    broken.write_bytes(broken.read_bytes()[:-20_000])

    *skipped, analysed = track_paths([tmp_path], AS_SHIPPED, {}, with_documents=False)

    named = [item.path for item in skipped] + [bad["path"] for bad in analysed.result["bad_files"]]
    assert named == [str(broken)]
    assert [frame["time_s"] for frame in analysed.result["frames"]] == pytest.approx(
        [0, 0.2, 0.6, 0.8]
    )


def test_the_apex_of_a_turned_panel_is_in_the_files_own_pixels(tmp_path):
    (image,) = rt_images(frames(1))
    image.PixelData = image.pixel_array[::-1].tobytes()
    image.RTImageOrientation = [1, 0, 0, 0, 1, 0]
    image.RTImagePosition = [image.RTImagePosition[0], -image.RTImagePosition[1]]
    save([image], tmp_path)

    dome = tracked(tmp_path).result["frames"][0]["right"]

    true = domes.breathing_frames()[0].domes["right"].dome
    assert (dome["row"], dome["upright"]["row"]) == pytest.approx(
        (159 - true.row, true.row), abs=1.5
    )


@pytest.mark.parametrize(
    "declared", [{"PixelIntensityRelationshipSign": -1}, {"PatientPosition": "FFS"}]
)
def test_frames_that_contradict_their_header_are_uncertain_and_not_without_domes(
    tmp_path, declared
):
    save(rt_images(frames(4), **declared), tmp_path)

    result = tracked(tmp_path).result

    assert (result["status"], "header says" in result["reason"]) == ("uncertain", True)


@cache
def whole_turn():
    return tuple(domes.scan(24, arc_deg=360))


def with_angles_off(off_deg, folder, maker):
    images = rt_images([each.frame for each in whole_turn()], Manufacturer=maker)
    for image in images:
        image.GantryAngle = round(image.GantryAngle + off_deg, 2) % 360
        del image.RTImageDescription
    save(images, folder)
    return tracked(folder).result


@pytest.mark.parametrize(("maker", "off_deg"), [("Elekta", -90), ("Varian", 90), ("Varian", 0)])
def test_the_domes_show_whether_the_angles_are_the_treatment_heads(tmp_path, maker, off_deg):
    result = with_angles_off(off_deg, tmp_path, maker)

    assert (result["status"], HEADS_ANGLE in result["notes"]) == ("ok", bool(off_deg))
    true = [each.domes["right"].dome.column for each in whole_turn()]
    assert [frame["right"]["column"] for frame in result["frames"]] == pytest.approx(true, abs=4)


def test_angles_a_quarter_turn_off_from_an_unknown_maker_are_uncertain(tmp_path):
    assert with_angles_off(90, tmp_path, "IMPAC")["reason"] == ANGLES_OFF


def test_blank_frames_are_uncertain_and_get_no_seg(tmp_path):
    save(rt_images([replace(f, intensity=np.zeros((160, 160))) for f in frames(3)]), tmp_path)

    analysed = tracked(tmp_path, with_documents=True)

    assert (analysed.result["status"], analysed.result["reason"]) == (
        "uncertain",
        "The frames are blank.",
    )
    assert Document.SR in analysed.finding.documents
    assert Document.SEG not in analysed.finding.documents


@pytest.mark.parametrize(
    "name", ["rt_images/truebeam_kv.dcm", "rt_images/mosaiq_kv.dcm", "xim/truebeam_kv.xim"]
)
def test_real_frames_of_test_objects_show_no_dome(public_data, name):
    (frame,) = tracked(public_data / "vendor" / name).result["frames"]

    assert frame["right"] is None
    assert frame["left"] is None
