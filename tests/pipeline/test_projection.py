from dataclasses import replace
from io import BytesIO

import numpy as np
import pydicom
import pytest
from PIL import Image

from isowatch.formats import header
from isowatch.pipeline.offline import Analysed, analyse_paths, save_documents
from isowatch.pipeline.projection_frames import FEET_FIRST, OTHER_POLARITY
from isowatch.pipeline.run import Document
from isowatch.pipeline.wording import headline
from isowatch_services.core.importing import import_paths
from isowatch_services.core.tables import Job, JobState
from tests.support import scans
from tests.support import vendor_files as vendor
from tests.support.nodes import analysed, rows
from tests.support.programs import dciodvfy_errors
from tests.support.projections import rt_images, scan_of


@pytest.fixture
def backend():
    return "sqlite"


def classified(paths, **options):
    found = analyse_paths(paths, **{"with_documents": False} | options)
    return [f for f in found if isinstance(f, Analysed) and f.result["kind"] == "projection"]


@pytest.fixture
def result_of(tmp_path):
    return lambda images: classified(scans.save(images, tmp_path / "in"))[0].result


def test_a_series_gets_its_frames_a_valid_report_and_a_picture(tmp_path):
    frames = scan_of("abdomen")
    paths = scans.save(rt_images(frames)[::-1], tmp_path / "in")

    (found,) = classified(paths, with_documents=True, with_capture=True)

    result, documents = found.result, found.finding.documents
    assert (result["status"], result["region"], result["complete"]) == ("ok", "abdomen", True)
    assert [(f["index"], f["angle_deg"]) for f in result["frames"]] == [
        (at, round(frame.angle_deg, 3)) for at, frame in enumerate(frames)
    ]
    assert headline(result).startswith("abdomen in ")
    report = pydicom.dcmread(BytesIO(documents[Document.SR]))
    (series,) = report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert ("818981001" in str(report), len(series.ReferencedSOPSequence)) == (True, 6)
    assert Image.open(BytesIO(documents[Document.PICTURE])).width == 900
    saved = [path for path in save_documents(found, tmp_path) if path.suffix == ".dcm"]
    assert [dciodvfy_errors(path) for path in saved] == [[], []]


def test_the_real_phantoms_are_uncertain_and_the_mv_image_is_not_analysed(public_data):
    paths = [public_data / "vendor" / name for name in ("rt_images", "xim", "his")]

    results = [found.result for found in classified(paths, with_documents=True)]

    assert [(r["status"], r["region"]) for r in results] == [("uncertain", None)] * 4


@pytest.mark.parametrize("rises", [True, False])
def test_an_undeclared_polarity_is_settled_by_what_the_frames_show(result_of, rises):
    frames = [f if rises else replace(f, intensity=~f.intensity) for f in scan_of("thorax")]

    result = result_of(rt_images(frames, without=["PixelIntensityRelationshipSign"]))

    assert (result["region"], OTHER_POLARITY in result["notes"]) == ("thorax", rises)


def test_a_declared_polarity_is_never_overruled(result_of):
    result = result_of(rt_images(scan_of("thorax"), PixelIntensityRelationshipSign=-1))

    assert (result["status"], result["region"]) == ("uncertain", None)


@pytest.mark.parametrize("without", [[], ["PatientPosition"]])
def test_a_patient_who_lies_feet_first(result_of, without):
    result = result_of(rt_images(scan_of("neck", position="FFS"), without=without))

    assert (result["region"], FEET_FIRST in result["notes"]) == ("neck", bool(without))


def test_frames_that_contradict_the_declared_position_get_no_region(result_of):
    result = result_of(rt_images(scan_of("thorax"), PatientPosition="FFS"))

    assert (result["region"], "other way round" in result["reason"]) == (None, True)


def test_a_lone_radiograph_without_geometry(result_of):
    frame = scan_of("pelvis")[0]
    shown = -np.log(frame.intensity.clip(20) / 60_000) * 500
    radiograph = replace(frame, intensity=shown, geometry=None)
    sop_class = pydicom.uid.ComputedRadiographyImageStorage
    undeclared = ["PixelIntensityRelationshipSign", "PixelIntensityRelationship"]

    result = result_of(rt_images([radiograph], without=undeclared, SOPClassUID=sop_class))

    assert (headline(result), result["frames"][0]["angle_deg"]) == ("pelvis", None)


def test_a_truncated_frame_and_a_gap_are_named_and_the_rest_is_analysed(tmp_path):
    paths = scans.save(rt_images(scan_of("head")), tmp_path)
    paths[1].write_bytes(paths[1].read_bytes()[:-100])
    del paths[3]

    result = classified(paths)[0].result

    assert (result["region"], result["complete"]) == ("head", False)
    assert [frame["index"] for frame in result["frames"]] == [0, 2, 3, 4]
    assert "0001.dcm: It is truncated" in result["notes"][0]
    assert "1 of the series' images" in result["notes"][1]
    assert "0001.dcm: It is truncated" in classified(paths[1:2])[0].result["reason"]


def test_a_turned_couch_leaves_no_mid_plane(result_of):
    result = result_of(rt_images(scan_of("head"), PatientSupportAngle=270))

    assert (result["status"], "couch" in result["reason"]) == ("uncertain", True)


def test_imported_files_are_classified_once_with_the_machines_angle(make_node, tmp_path):
    node = make_node(machines=[{"name": "VERSA", "kv_angle": "gantry"}])
    frames = scan_of("pelvis", "elekta-half-fan")
    files = {f"{at + 1}.his": vendor.his(frame.intensity) for at, frame in enumerate(frames)}
    folder = vendor.write(tmp_path / "scan", files | {"_Frames.xml": vendor.frames_xml(range(6))})

    first, again = (list(import_paths(node, [folder], "import")) for _ in range(2))
    (result,) = (r.body for r in analysed(node, []) if r.kind == "projection")

    assert [receipt.is_new for receipt in (*first, *again)] == [True] * 6 + [False] * 6
    assert (result["patient_id"], result["region"]) == ("E1", "pelvis")
    assert [frame["angle_deg"] for frame in result["frames"]] == list(range(90, 96))


def test_an_mv_image_that_was_stored_as_a_projection_gets_no_result(node, monkeypatch):
    images = rt_images(scan_of("head")[:1], without=["ExposureSequence"], KVP=6000)
    monkeypatch.setattr(header, "is_portal_image", lambda _: False)

    assert analysed(node, images) == []
    assert [job.state for job in rows(node, Job, Job.task == "projection")] == [JobState.DONE]
