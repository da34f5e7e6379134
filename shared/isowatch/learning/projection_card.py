"""The card that goes with a newly trained projection model."""

from typing import Any

from isowatch.models import StoredModel

TRUNK_CREDIT = (
    "The first layers started from timm's resnet18.a1_in1k (Apache-2.0; Wightman, Touvron and"
    " Jégou, ResNet strikes back, 2021), which learnt from ImageNet-1k."
)


def describe_check(description: dict[str, Any]) -> str:
    check = description["held_out_frames"]
    before = f" ({check['right_before']} before)" if "right_before" in check else ""
    return f"Frames of held-out subjects: {check['right']} of {check['frames']} right{before}."


def write_card(model: StoredModel) -> None:
    training = model.description["training"]
    parts = [f"# Projection model {model.name}, version {model.version}"]
    if tuning := model.description.get("fine_tuning"):
        parts.append(
            f"Fine-tuned from {tuning['started_from']} for {tuning['steps']} steps, on"
            f" {tuning['series']} series of {tuning['patients']} patients."
        )
    parts += [
        f"{describe_check(model.description)} The probabilities were calibrated on these. Before"
        " you rely on the model, measure it on other patients with `isowatch evaluate projection`.",
        "## Data behind the network",
        *([TRUNK_CREDIT] if training["pretrained_trunk"] else []),
        "\n".join(f"- {name}: {credit}" for name, credit in training["collections"].items()),
    ]
    (model.path / "CARD.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
