"""The card that goes with a newly trained region model."""

from collections.abc import Iterator
from typing import Any

from isowatch.models import StoredModel

CHECK_NAMES = {
    "validation_cts": "CBCTs simulated from the validation CTs",
    "held_out_patients": "Scans of the held-out patients",
    "procedural_and_phantom": "New synthetic scans of procedural patients and QA phantoms",
}


def write_card(model: StoredModel) -> None:
    card = "\n".join(_lines(model, model.description))
    (model.path / "CARD.md").write_text(card + "\n", encoding="utf-8")


def describe_checks(description: dict[str, Any]) -> Iterator[str]:
    for key, check in description["checks"].items():
        before = f" ({check['right_before']} before)" if "right_before" in check else ""
        yield f"{CHECK_NAMES[key]}: {check['right']} of {check['scans']} right{before}."


def _lines(model: StoredModel, description: dict[str, Any]) -> Iterator[str]:
    yield f"# Region model {model.name}, version {model.version}\n"
    if tuning := description.get("fine_tuning"):
        yield (
            f"Fine-tuned from {tuning['started_from']} for {tuning['steps']} steps, on"
            f" {tuning['scans']} scans of {tuning['patients']} patients."
            f" Scans that could not be used: {tuning['skipped']}.\n"
        )
    yield "## Checks\n"
    yield from (f"- {line}" for line in describe_checks(description))
    yield (
        "\nThe probabilities were calibrated on the first of these sets. Before you rely on the"
        " model, measure it on other patients with `isowatch evaluate region`.\n"
    )
    if tuning:
        yield "## Patients\n"
        yield "Each is the first 16 digits of the SHA-256 of a patient ID.\n"
        for patient in description["fine_tuned_on"]:
            yield f"- `{patient}`" + (" (held out)" if patient in description["held_out"] else "")
        yield ""
    yield "## CT collections behind the network\n"
    for collection, credit in description["training"].get("collections", {}).items():
        yield f"- {collection}: {credit}"
