"""Which patients a model has seen, and which are left to check it on."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from isowatch.errors import InputError
from isowatch.models import StoredModel
from isowatch.simulate.collection import Subject


def patient_digest(patient_id: str) -> str:
    """What a fine-tuned model records of a patient, so that an evaluation can recognise them."""
    return hashlib.sha256(patient_id.encode()).hexdigest()[:16]


def seen_by(model: StoredModel, patients: Iterable[str]) -> list[str]:
    """Those that it was trained, fine-tuned or calibrated on."""
    validation = model.description.get("training", {}).get("validation_subjects", ())
    seen = {*trained_on(model), *model.description.get("held_out", ())}
    seen.update(map(patient_digest, validation))
    return sorted(patient for patient in set(patients) if patient_digest(patient) in seen)


def trained_on(model: StoredModel) -> set[str]:
    """The digests of the patients whose scans changed its weights."""
    description = model.description
    subjects = description.get("training", {}).get("subjects", ())
    tuned = set(description.get("fine_tuned_on", ())) - set(description.get("held_out", ()))
    return tuned.union(map(patient_digest, subjects))


def hold_out(
    labels: Iterable[tuple[str, str]], trained_before: Collection[str], share: float
) -> set[str]:
    """A share of each region's patients, from those that the starting model never trained on.

    A region's only patient stays in training, unless nobody else can be held out.
    """
    region_of = dict(sorted(labels))
    fresh = [patient for patient in region_of if patient not in trained_before]
    if not fresh:
        raise InputError(
            "The starting model has trained on all of these patients, so none is left to check it"
            " on. Add new patients, or start from the shipped model."
        )
    chosen: set[str] = set()
    for region in set(region_of.values()):
        size = sum(other == region for other in region_of.values())
        candidates = [patient for patient in fresh if region_of[patient] == region]
        if size > 1:
            chosen.update(candidates[: max(1, round(share * size))])
    return chosen or {fresh[0]}


def subject_record(
    training: Sequence[Subject],
    validation: Sequence[Subject] = (),
    start: StoredModel | None = None,
) -> dict[str, Any]:
    """What `training` in a model's description says of its CTs, and of those behind `start`."""
    before = start.description.get("training", {}) if start else {}
    return {
        key: sorted({*before.get(key, ()), *(subject.subject for subject in subjects)})
        for key, subjects in (("subjects", training), ("validation_subjects", validation))
    } | {"collections": before.get("collections", {}) | {s.collection: s.credit for s in training}}


def site_record(
    start: StoredModel, patients: Iterable[str], held_out: Iterable[str]
) -> dict[str, list[str]]:
    """What a description says of a site's patients, which are given as digests."""
    return {
        "fine_tuned_on": sorted({*start.description.get("fine_tuned_on", ()), *patients}),
        "held_out": sorted(held_out),
    }
