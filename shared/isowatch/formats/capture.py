"""A result as a Secondary Capture picture, for archives that take neither SR nor SEG."""

import textwrap
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import highdicom as hd
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydicom import Dataset

from isowatch.formats.outputs import Provenance, patient_and_study

_FONT_PX = 18
_LINE_PX = 26


def write_capture(
    picture_png: bytes,
    lines: Sequence[str],
    *,
    description: str,
    source: Dataset,
    provenance: Provenance,
) -> Dataset:
    picture = Image.open(BytesIO(picture_png)).convert("RGB")
    lines = [*lines, f"{provenance.algorithm} {provenance.version}. Automatic and unverified."]
    rows = [row for line in lines for row in textwrap.wrap(line, picture.width // 10)]
    page = Image.new("RGB", (picture.width, picture.height + _LINE_PX * (len(rows) + 1)))
    page.paste(picture)
    font = ImageFont.load_default(_FONT_PX)
    for number, row in enumerate(rows):
        ImageDraw.Draw(page).text((12, picture.height + _LINE_PX * (number + 0.5)), row, font=font)

    return secondary_capture(page, source, provenance.identity("capture", 9003, description))


def secondary_capture(page: Image.Image, source: Dataset, identity: dict[str, Any]) -> Dataset:
    """An RGB or grey picture in the study of `source`."""
    patient = patient_and_study(source)
    capture = hd.sc.SCImage(
        np.asarray(page),
        "RGB" if page.mode == "RGB" else "MONOCHROME2",
        bits_allocated=8,
        coordinate_system=hd.CoordinateSystemNames.PATIENT,
        study_instance_uid=patient.StudyInstanceUID,
        patient_orientation=("L", "F"),  # highdicom insists on one
        **identity,
    )
    capture.copy_patient_and_study_information(patient)
    capture.PatientOrientation = []  # a page of several views has none
    capture.Laterality = ""
    capture.BurnedInAnnotation = "NO"  # no name or ID is drawn
    return capture
