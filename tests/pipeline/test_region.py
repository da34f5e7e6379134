"""From DICOM files to a region, an SR and a SEG."""

from io import BytesIO

import highdicom as hd
import numpy as np
import pydicom
import pytest
from pydicom import uid

from isowatch.formats.structures import read_body_contours
from isowatch.geometry.anatomy import Region
from isowatch.geometry.volume import Volume
from isowatch.pipeline.offline import Analysed, analyse_paths, save_documents
from isowatch.region.body import threshold_body
from tests.support import scans
from tests.support.programs import dciodvfy_errors, program, run

SHIFT_MM = (20, -35, 150)


@pytest.fixture
def analyse(tmp_path):
    def analyse(datasets):
        found = analyse_paths(scans.save(datasets, tmp_path / "in"), with_capture=True)
        (analysed,) = [item for item in found if isinstance(item, Analysed)]
        return analysed

    return analyse


def dataset(analysed, kind):
    return pydicom.dcmread(BytesIO(analysed.finding.documents[kind]))


def segmented(analysed, images):
    segmentation = hd.seg.Segmentation.from_dataset(dataset(analysed, "seg"))
    return segmentation.get_pixels_by_source_instance(
        [image.SOPInstanceUID for image in images],
        combine_segments=True,
        assert_missing_frames_are_empty=True,
    )


def assert_valid(analysed, folder):
    paths = [path for path in save_documents(analysed, folder) if path.suffix == ".dcm"]
    assert {path.name: dciodvfy_errors(path) for path in paths} == {p.name: [] for p in paths}
    assert len(paths) >= 2


@pytest.mark.parametrize(
    ("region", "code"),
    [
        (Region.HEAD_NECK, "774007"),
        (Region.THORAX_ABDOMEN, "416550000"),
        (Region.PELVIS, "816092008"),
    ],
)
def test_the_report_holds_the_coded_region_its_probabilities_and_the_model(analyse, region, code):
    images = scans.cbct(region)
    analysed = analyse(images)

    report = hd.sr.srread(BytesIO(analysed.finding.documents["sr"]))
    summary = report.content.get_image_measurement_groups()[0]
    assert analysed.result["region"] == region
    assert summary.get_qualitative_evaluations()[0].value.value == code
    probabilities = {m.finding_sites[0].value.value: m.value for m in summary.get_measurements()}
    assert probabilities[code] == analysed.result["probabilities"][region]
    assert sum(probabilities.values()) == pytest.approx(1, abs=1e-4)
    assert analysed.result["model"]["version"] in str(report)
    assert report.StudyInstanceUID == images[0].StudyInstanceUID


@pytest.mark.parametrize("position", ["HFS", "FFS", "HFP", "FFP"])
def test_the_segmentation_lies_on_the_body_in_the_slices_own_pixels(analyse, position):
    images = scans.cbct(patient_position=position)

    body = segmented(analyse(images), images) > 0

    hu = np.array([image.pixel_array for image in images]).astype(int) - 1000
    assert (hu[body] > -600).mean() > 0.95
    assert body[hu > -200].mean() > 0.9


def test_the_segments_follow_the_limits_of_the_regions(analyse):
    images = scans.images_of(scans.neck_and_chest())
    analysed = analyse(images)

    lower, upper = analysed.result["spans"]
    assert (lower["region"], upper["region"]) == ("thorax_abdomen", "head_neck")
    numbers = segmented(analysed, images).max(axis=(1, 2))
    expected = [1 + (image.ImagePositionPatient[2] > lower["to_z_mm"]) for image in images]
    assert list(numbers) == expected


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Müller^Zoë"),
        ("ISO_IR 144", "Иванова^Анна"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎"),
        ("GB18030", "Wang^XiaoDong=王^小东"),
    ],
)
def test_names_survive_and_a_faulty_header_still_gives_valid_documents(
    analyse, tmp_path, character_set, name
):
    images = scans.cbct()
    for image in images:
        image.SpecificCharacterSet, image.PatientName = character_set, name
        image.PatientSex, image.PatientBirthDate = "U", "00010101"
        del image.AccessionNumber, image.ReferringPhysicianName, image.StudyID

    analysed = analyse(images)

    assert {str(dataset(analysed, kind).PatientName) for kind in ("sr", "seg", "capture")} == {name}
    assert_valid(analysed, tmp_path)


def test_an_enhanced_ct_gets_valid_documents_that_refer_to_its_frames(analyse, tmp_path):
    source = scans.enhanced(scans.cbct())

    analysed = analyse([source])

    frame = dataset(analysed, "seg").PerFrameFunctionalGroupsSequence[0]
    reference = frame.DerivationImageSequence[0].SourceImageSequence[0]
    assert reference.ReferencedSOPInstanceUID == source.SOPInstanceUID
    origin = source.PerFrameFunctionalGroupsSequence[reference.ReferencedFrameNumber - 1]
    assert frame.PlanePositionSequence[0].ImagePositionPatient == pytest.approx(
        origin.PlanePositionSequence[0].ImagePositionPatient, abs=1e-3
    )
    assert_valid(analysed, tmp_path)


@pytest.mark.parametrize("content", ["air", "noise", "one slice", "mostly missing"])
def test_unsure_says_unsure_and_segments_nothing(analyse, tmp_path, content):
    noise = np.random.default_rng(0).normal(0, 300, (40, 64, 64)).astype(np.int16)
    images = {
        "air": scans.images_of(Volume(np.full_like(noise, -1000), (4, 4, 4), (0, 0, 0))),
        "noise": scans.images_of(Volume(noise, (4, 4, 4), (0, 0, 0))),
        "one slice": scans.cbct()[10:11],
        "mostly missing": scans.cbct()[::3],
    }[content]

    analysed = analyse(images)

    assert (analysed.result["status"], analysed.result["region"]) == ("uncertain", None)
    assert "seg" not in analysed.finding.documents
    assert_valid(analysed, tmp_path)
    report = save_documents(analysed, tmp_path)[0]
    assert analysed.result["reason"][:25] in run(program("dsrdump"), "+Pl", report).stdout


@pytest.mark.parametrize("direction", ["scan into plan", "plan into scan", "same frame"])
def test_the_body_contour_comes_through_a_registration_in_either_direction(analyse, direction):
    volume, images = scans.scan_of(Region.PELVIS), scans.cbct()
    trimmed = Volume(volume.hu.copy(), volume.spacing_mm, volume.origin_mm)
    edge = np.flatnonzero(threshold_body(volume).any(axis=(0, 1)))[8]
    trimmed.hu[:, :, :edge] = -1000  # so that the contour differs from the threshold
    scan_frame, plan_frame = images[0].FrameOfReferenceUID, uid.generate_uid()
    contours = scans.structure_set(scans.outlines_of(trimmed, SHIFT_MM), plan_frame)
    match = scans.translation(SHIFT_MM)
    related = {
        "scan into plan": [contours, scans.registration(scan_frame, plan_frame, match)],
        "plan into scan": [
            contours,
            scans.registration(plan_frame, scan_frame, np.linalg.inv(match)),
        ],
        "same frame": [scans.structure_set(scans.outlines_of(trimmed), scan_frame)],
    }[direction]

    analysed = analyse(images + related)

    body, expected = segmented(analysed, images) > 0, threshold_body(trimmed)
    assert analysed.result["body_source"] == "contour"
    assert not body[:, :, : edge - 1].any()
    assert (body & expected).sum() / (body | expected).sum() > 0.95


def test_a_contour_of_another_site_does_not_shape_the_scan(analyse):
    images, head = scans.cbct(), scans.scan_of(Region.HEAD_NECK)
    shift_mm = np.subtract(scans.scan_of(Region.PELVIS).origin_mm, head.origin_mm)
    contours = scans.structure_set(scans.outlines_of(head, shift_mm), images[0].FrameOfReferenceUID)

    result = analyse([*images, contours]).result

    assert (result["region"], result["body_source"]) == ("pelvis", "threshold")
    assert "does not fit" in result["notes"][0]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_contour_over_64_kib_is_read_though_encoded_as_unknown(tmp_path):
    angles = np.linspace(0, 2 * np.pi, 5000)
    ring_mm = np.column_stack([150 * np.cos(angles), 100 * np.sin(angles), 0 * angles + 12])
    (path,) = scans.save([scans.structure_set([ring_mm], "1.2.3")], tmp_path)
    assert b"\x06\x30\x50\x00UN" in path.read_bytes()

    (contour,) = read_body_contours(pydicom.dcmread(path))

    np.testing.assert_allclose(contour, ring_mm, atol=0.01)


def test_the_real_patient_is_labelled_with_valid_documents(public_data, tmp_path):
    folder = public_data / "vendor" / "pancreas_patient"

    found = analyse_paths([folder / "cbct1.zip", folder / "rtstruct_cbct1.dcm"], with_capture=True)

    (analysed,) = [item for item in found if isinstance(item, Analysed)]
    assert analysed.result["region"] == "thorax_abdomen"
    assert_valid(analysed, tmp_path)
