"""A volume of relative values as a DICOM Parametric Map."""

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.sr.coding import Code

from isowatch.formats.outputs import Provenance, patient_and_study
from isowatch.formats.report import NO_UNITS

_STEPS = 2**16 - 1


def write_parametric_map(
    values: NDArray[np.float32],
    index_to_mm: NDArray[np.float64],
    *,
    frame_uid: str,
    quantity: Code,
    description: str,
    source: Dataset,
    provenance: Provenance,
) -> Dataset:
    """`values` run from 0 to 1; the 4×4 matrix carries their indices into the frame."""
    # One frame for each step of the shortest axis, in 16 bits: more viewers read that than floats.
    order = np.argsort(values.shape, kind="stable")
    stored = np.rint(values.clip(0, 1) * _STEPS).astype(np.uint16).transpose(order)
    volume = hd.Volume(stored, index_to_mm[:, [*order, 3]], "PATIENT", frame_uid)
    mapping = hd.pm.RealWorldValueMapping(
        quantity.value, quantity.meaning, NO_UNITS, (0, _STEPS), 1 / _STEPS, 0, None, quantity
    )
    image = hd.pm.ParametricMap(
        [_stand_in_image(source, frame_uid)],
        volume,
        contains_recognizable_visual_features=False,
        real_world_value_mappings=[mapping],
        voi_lut_transformations=[hd.VOILUTTransformation(_STEPS / 2, _STEPS)],
        content_label=quantity.value,
        **provenance.identity("image", 9004, description),
    )
    del image.ReferencedSeriesSequence, image.SourceImageSequence  # they name the stand-in
    image.Laterality = ""
    return image


def _stand_in_image(source: Dataset, frame_uid: str) -> Dataset:
    """highdicom derives only from images, and list-mode data is none."""
    plane = patient_and_study(source)
    plane.SOPClassUID, plane.Modality = uid.CTImageStorage, "OT"
    plane.FrameOfReferenceUID = frame_uid
    plane.Rows = plane.Columns = 1
    plane.ImagePositionPatient, plane.ImageOrientationPatient = [0, 0, 0], [1, 0, 0, 0, 1, 0]
    plane.PixelSpacing, plane.SliceThickness = [1, 1], 1
    return plane
