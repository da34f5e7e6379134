"""Small DICOM inputs whose right answers are known."""

from datetime import datetime
from functools import cache

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from skimage.measure import find_contours

from isowatch.geometry.anatomy import Region
from isowatch.geometry.volume import Volume
from isowatch.region.body import threshold_body
from isowatch.simulate.cbct import simulate_cbct
from isowatch.simulate.dicom_series import ct_series
from isowatch.simulate.phantom import make_patient


@cache
def _patient():
    return make_patient(np.random.default_rng(2027), 4.0)


def scan_of(region):
    """A scan well inside `region`."""
    marks = _patient().landmarks
    z_mm = {
        Region.HEAD_NECK: marks.skull_base_mm,
        Region.THORAX_ABDOMEN: (marks.c7_t1_mm + marks.l2_l3_mm) / 2,
        Region.PELVIS: marks.pubic_symphysis_bottom_mm + 80,
    }[region]
    return _scan_at(z_mm)


def neck_and_chest():
    return _scan_at(_patient().landmarks.c7_t1_mm)


@cache
def _scan_at(z_mm):
    volume = _patient().volume
    scan = simulate_cbct(
        _patient(),
        np.random.default_rng(1),
        geometry="varian_half_fan",
        isocentre_mm=(float(volume.x_mm.mean()), float(volume.y_mm.mean()), z_mm),
        voxel_mm=4,
        vary_body=False,
    )
    filled = scan.volume.hu.max(axis=(1, 2)) > -500
    x_mm, y_mm, _ = scan.volume.origin_mm
    origin_mm = x_mm, y_mm, float(scan.volume.z_mm[filled][0])
    return Volume(scan.volume.hu[filled], scan.volume.spacing_mm, origin_mm)


def images_of(volume, patient_id="P1", patient_name="Test^Patient", **options):
    options = {"acquired_at": datetime(2027, 1, 4, 9, 30)} | options
    return ct_series(volume, patient_id=patient_id, patient_name=patient_name, **options)


def cbct(region=Region.PELVIS, **options):
    return images_of(scan_of(region), **options)


def save(datasets, folder):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number:04}.dcm" for number in range(len(datasets))]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return paths


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def dicom_object(sop_class, patient_id="P1", **attributes):
    dataset = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        StudyInstanceUID=uid.generate_uid(),
        PatientID=patient_id,
        **attributes,
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def outlines_of(volume, shift_mm=(0, 0, 0)):
    outlines = []
    for z_mm, body in zip(volume.z_mm, threshold_body(volume), strict=True):
        for ring in find_contours(np.pad(body, 1).astype(float), 0.5):
            xy_mm = (ring[:, ::-1] - 1) * volume.spacing_mm[:2] + volume.origin_mm[:2]
            outlines.append(np.column_stack([xy_mm, np.full(len(ring), z_mm)]) + shift_mm)
    return outlines


def structure_set(outlines, frame_uid, patient_id="P1"):
    """The body comes second in one list and first in the other, beside an empty `BODY`."""
    contours = [
        item(ContourGeometricType="CLOSED_PLANAR", ContourData=[f"{v:.2f}" for v in points.flat])
        for points in outlines
    ]
    return dicom_object(
        uid.RTStructureSetStorage,
        patient_id,
        StructureSetROISequence=[
            item(ROINumber=1, ROIName="BODY", ReferencedFrameOfReferenceUID=frame_uid),
            item(ROINumber=7, ROIName="Aussen", ReferencedFrameOfReferenceUID=frame_uid),
        ],
        ROIContourSequence=[
            item(ReferencedROINumber=7, ContourSequence=contours),
            item(ReferencedROINumber=1),
        ],
        RTROIObservationsSequence=[item(ReferencedROINumber=7, RTROIInterpretedType="EXTERNAL")],
    )


def registration(from_frame, into_frame, matrix, patient_id="P1"):
    def entry(frame_uid, values):
        step = item(FrameOfReferenceTransformationMatrix=[f"{v:.6f}" for v in values.flat])
        return item(
            FrameOfReferenceUID=frame_uid, MatrixRegistrationSequence=[item(MatrixSequence=[step])]
        )

    return dicom_object(
        uid.SpatialRegistrationStorage,
        patient_id,
        FrameOfReferenceUID=into_frame,
        RegistrationSequence=[entry(into_frame, np.eye(4)), entry(from_frame, matrix)],
    )


def translation(shift_mm):
    matrix = np.eye(4)
    matrix[:3, 3] = shift_mm
    return matrix


def enhanced(images, phases=None):
    """Classic slices as the frames of one Enhanced CT object."""
    first = images[0]
    shared = item(
        PixelMeasuresSequence=[
            item(PixelSpacing=first.PixelSpacing, SliceThickness=first.SliceThickness)
        ],
        PlaneOrientationSequence=[item(ImageOrientationPatient=first.ImageOrientationPatient)],
        PixelValueTransformationSequence=[
            item(RescaleSlope=first.RescaleSlope, RescaleIntercept=first.RescaleIntercept)
        ],
    )
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=image.ImagePositionPatient)],
            FrameContentSequence=[item(TemporalPositionIndex=phase)],
        )
        for image, phase in zip(images, phases or [1] * len(images), strict=True)
    ]
    dataset = dicom_object(uid.EnhancedCTImageStorage, first.PatientID)
    dataset.update({element.tag: element for element in first.group_dataset(0x0028)})
    for keyword in ("PixelSpacing", "RescaleSlope", "RescaleIntercept"):
        delattr(dataset, keyword)
    dataset.update(
        {
            "Modality": "CT",
            "FrameOfReferenceUID": first.FrameOfReferenceUID,
            "NumberOfFrames": len(images),
            "SharedFunctionalGroupsSequence": [shared],
            "PerFrameFunctionalGroupsSequence": frames,
        }
    )
    dataset.add_new("PixelData", "OW", b"".join(image.PixelData for image in images))
    return dataset
