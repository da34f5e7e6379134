"""A newly trained model's description and card."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from isowatch.models import DESCRIPTION_FILE, StoredModel, open_model

_CHECK_NAMES = {
    "validation_cts": "CBCTs simulated from the validation CTs",
    "held_out_patients": "Scans of the held-out patients",
    "procedural_and_phantom": "New synthetic scans of procedural patients and QA phantoms",
}
_TRUNK_CREDIT = (
    "The first layers started from timm's resnet18.a1_in1k (Apache-2.0; Wightman, Touvron and"
    " Jégou, ResNet strikes back, 2021), which learnt from ImageNet-1k."
)


def write_description(folder: Path, description: Mapping[str, Any]) -> StoredModel:
    """The last file of a model, so a folder that has it holds a finished run."""
    text = json.dumps(description, indent=2) + "\n"
    (folder / DESCRIPTION_FILE).write_text(text, encoding="utf-8")
    return open_model(folder)


def write_with_card(folder: Path, description: Mapping[str, Any]) -> StoredModel:
    """Of an imaging model."""
    model = write_description(folder, description)
    (folder / "CARD.md").write_text("\n\n".join(_paragraphs(model)) + "\n", encoding="utf-8")
    return model


def check_sentences(description: Mapping[str, Any]) -> list[str]:
    """How the model did on what was held out from its training."""
    checks = [
        (_CHECK_NAMES[key], c["scans"], c) for key, c in description.get("checks", {}).items()
    ]
    if frames := description.get("held_out_frames"):
        checks.append(("Frames of held-out subjects", frames["frames"], frames))
    return [
        f"{name}: {check['right']} of {count} right"
        + (f" ({check['right_before']} before)." if "right_before" in check else ".")
        for name, count, check in checks
    ]


def _paragraphs(model: StoredModel) -> Iterator[str]:
    description, training = model.description, model.description["training"]
    yield f"# {model.kind.capitalize()} model {model.name}, version {model.version}"
    if tuning := description.get("fine_tuning"):
        unit = "scans" if "scans" in tuning else "series"
        yield (
            f"Fine-tuned from {tuning['started_from']} for {tuning['steps']} steps, on"
            f" {tuning[unit]} {unit} of {tuning['patients']} patients."
        )
        if skipped := tuning.get("skipped"):
            yield f"Scans that could not be used: {skipped}."
    else:
        yield (
            f"Trained for {training['steps']} steps with seed {training['seed']}, on images"
            f" simulated from the CTs of {len(training['subjects'])} subjects, from procedural"
            " patients and from synthetic QA objects. `model.json` lists the subjects."
        )
    yield "## Checks"
    if checks := check_sentences(description):
        yield "\n".join(f"- {sentence}" for sentence in checks)
        yield "The probabilities were calibrated on the first set."
    yield (
        f"Before you rely on the model, measure it on other patients with `isowatch evaluate"
        f" {model.kind}`. Expect the known failures on the shipped model's card."
    )
    if patients := description.get("fine_tuned_on"):
        held_out = description.get("held_out", ())
        yield "## Patients"
        yield "Each is the first 16 digits of the SHA-256 of a patient ID."
        yield "\n".join(
            f"- `{patient}`" + " (held out)" * (patient in held_out) for patient in patients
        )
    yield "## Data behind the network"
    if training.get("pretrained_trunk"):
        yield _TRUNK_CREDIT
    collections = training.get("collections", {})
    yield "\n".join(f"- {name}: {credit}" for name, credit in collections.items())
