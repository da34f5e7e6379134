"""Binary DICOM Segmentations on a CT's own slices, or on a picture."""

from collections.abc import Sequence
from dataclasses import dataclass

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.sr.coding import Code

from isowatch.formats.ct_slices import CtSlice
from isowatch.formats.dicom import text
from isowatch.formats.outputs import Provenance, patient_and_study, reference_to

_ANATOMICAL_STRUCTURE = Code("123037004", "SCT", "Anatomical Structure")
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
_LOSSY = ("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod")


@dataclass(frozen=True)
class Segment:
    label: str
    code: Code
    colour_rgb: tuple[int, int, int]


def write_segmentation(
    labels: NDArray[np.uint8],
    segments: Sequence[Segment],
    slices: Sequence[CtSlice],
    *,
    description: str,
    provenance: Provenance,
) -> Dataset:
    """`labels` is [slice, row, column]: 0 for nothing, n for the n-th segment."""
    sources = [_source_plane(ct_slice, index == 0) for index, ct_slice in enumerate(slices)]
    segmentation = _segmentation(labels, segments, sources, "BODY", description, provenance)
    _refer_to_frames(segmentation, slices)
    return segmentation


def segment_picture(
    masks: NDArray[np.bool_],
    segments: Sequence[Segment],
    picture: Dataset,
    *,
    content_label: str,
    description: str,
    provenance: Provenance,
) -> Dataset:
    """`masks` is [row, column, segment] on a Secondary Capture. Segments may overlap."""
    pixels = masks[None].astype(np.uint8)
    found = _segmentation(pixels, segments, [picture], content_label, description, provenance)
    found.PatientOrientation = []  # required where there is no frame of reference
    return found


def _segmentation(
    pixels: NDArray[np.uint8],
    segments: Sequence[Segment],
    sources: Sequence[Dataset],
    content_label: str,
    description: str,
    provenance: Provenance,
) -> Dataset:
    algorithm = hd.AlgorithmIdentificationSequence(
        provenance.algorithm, _ARTIFICIAL_INTELLIGENCE, provenance.version
    )
    descriptions = [
        hd.seg.SegmentDescription(
            number,
            segment.label,
            _ANATOMICAL_STRUCTURE,
            segment.code,
            hd.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
            algorithm,
            display_color=hd.color.CIELabColor.from_rgb(*segment.colour_rgb),
        )
        for number, segment in enumerate(segments, start=1)
    ]
    return hd.seg.Segmentation(
        sources,
        pixels,
        hd.seg.SegmentationTypeValues.BINARY,
        descriptions,
        content_label=content_label,
        **provenance.identity("seg", 9002, description),
    )


def _source_plane(ct_slice: CtSlice, with_patient: bool) -> Dataset:
    """A slice as a classic CT image, so that enhanced frames and 4D phases need no second path."""
    source = ct_slice.source
    plane = patient_and_study(source) if with_patient else reference_to(source)
    plane.SOPClassUID = uid.CTImageStorage
    if source.SOPClassUID != uid.CTImageStorage:
        plane.SOPInstanceUID = _stand_in_uid(ct_slice)
    plane.Modality = "CT"
    plane.FrameOfReferenceUID = text(source, "FrameOfReferenceUID")
    plane.Rows, plane.Columns = ct_slice.hu.shape
    plane.ImagePositionPatient = _decimals(ct_slice.position_mm)
    plane.ImageOrientationPatient = _decimals(ct_slice.orientation)
    plane.PixelSpacing = _decimals(np.array(ct_slice.pixel_mm[::-1]))
    plane.SliceThickness = _decimals(np.array([ct_slice.thickness_mm or 1.0]))[0]
    plane.update({source[keyword].tag: source[keyword] for keyword in _LOSSY if keyword in source})
    return plane


def _decimals(values: NDArray[np.float64]) -> list[str]:
    return [f"{value:.10g}" for value in values.round(8)]  # a DS holds 16 characters


def _stand_in_uid(ct_slice: CtSlice) -> str:
    return uid.generate_uid(
        entropy_srcs=[ct_slice.source.SOPInstanceUID, f"frame {ct_slice.frame_index}"]
    )


def _refer_to_frames(segmentation: Dataset, slices: Sequence[CtSlice]) -> None:
    """Turn each reference to a stand-in into one to the enhanced object's frame."""
    frames = {_stand_in_uid(s): s for s in slices if s.source.SOPClassUID != uid.CTImageStorage}
    if not frames:
        return

    def retarget(item: Dataset) -> CtSlice:
        frame = frames[item.ReferencedSOPInstanceUID]
        item.ReferencedSOPClassUID = frame.source.SOPClassUID
        item.ReferencedSOPInstanceUID = frame.source.SOPInstanceUID
        return frame

    for group in segmentation.PerFrameFunctionalGroupsSequence:
        for item in group.DerivationImageSequence[0].SourceImageSequence:
            item.ReferencedFrameNumber = retarget(item).frame_index + 1
    series = segmentation.ReferencedSeriesSequence[0]
    objects = {retarget(i).source.SOPInstanceUID: i for i in series.ReferencedInstanceSequence}
    series.ReferencedInstanceSequence = list(objects.values())
    segmentation.SourceImageSequence = list(objects.values())
