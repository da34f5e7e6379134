from pathlib import Path

import pytest

from isowatch.errors import InputError
from isowatch.geometry.anatomy import Landmarks, Region
from isowatch.learning import patients
from isowatch.learning.patients import hold_out, patient_digest
from isowatch.models import StoredModel
from isowatch.simulate.collection import LANDMARK_COLUMNS, Subject, read_collection

START = StoredModel(
    Path(),
    {
        "training": {"subjects": ["a"], "validation_subjects": ["b"], "collections": {"old": "x"}},
        "fine_tuned_on": [patient_digest("c"), patient_digest("d")],
        "held_out": [patient_digest("d")],
    },
    "",
)


def test_patients_that_the_starting_model_trained_on_are_never_held_out():
    labels = [(name, Region.PELVIS) for name in "abcdefghij"] + [("k", Region.EXTREMITY)]

    assert hold_out(labels, trained_before=set("abc"), share=0.2) == {"d", "e"}


def test_a_patient_who_only_calibrated_a_model_was_seen_but_not_trained_on():
    assert patients.seen_by(START, "abcde") == list("abcd")
    assert patients.trained_on(START) == set(map(patient_digest, "ac"))


def test_a_model_that_goes_on_from_another_keeps_its_subjects_and_credit():
    new = Subject("ct", "e", "train", "new", "y", Path(), Landmarks())

    assert patients.subject_record([new], start=START) == {
        "subjects": ["a", "e"],
        "validation_subjects": ["b"],
        "collections": {"old": "x", "new": "y"},
    }


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("two,p1,test,made,,,,,,,,,,", "subject p1 is in two splits"),
        ("one,P2,test,made,,,,,,,,,,", "CT one is in two splits"),
        ("two,P2,test,made,,,,,-90,,,250,,", "c7_t1 must be above l2_l3"),
    ],
)
def test_a_manifest_that_would_leak_or_mislabel_is_refused(tmp_path, row, message):
    header = ",".join(["id,subject,split,dataset,licence,credit", *LANDMARK_COLUMNS])
    (tmp_path / "manifest.csv").write_text(f"{header}\none,P1,train,made,,,,,,,,,,\n{row}\n")

    with pytest.raises(InputError, match=message):
        read_collection(tmp_path)
