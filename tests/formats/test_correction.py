from datetime import UTC, datetime

import pytest

from isowatch.formats.correction import save_corrected
from isowatch.formats.dicom import read_dicom


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_vendors_objects_change_in_nothing_but_their_patient(public_data, tmp_path):
    originals = sorted((public_data / "vendor").rglob("*.dcm"))
    assert len(originals) > 10
    name = "山田^太郎"  # so that all their text must be encoded anew
    values, at = {"PatientID": "RIGHT", "PatientName": name}, datetime.now(UTC)

    for original in originals:
        save_corrected(original, tmp_path / "copy", values, at)

        before, after = read_dicom(original), read_dicom(tmp_path / "copy")
        assert (after.PatientID, after.PatientName) == ("RIGHT", name)
        changed = [
            element.name
            for element in before
            if element.tag.group != 0x0010
            and element.tag.element  # group lengths are retired
            and element.keyword != "SpecificCharacterSet"
            and element.value != after[element.tag].value
        ]
        assert changed == [], original
