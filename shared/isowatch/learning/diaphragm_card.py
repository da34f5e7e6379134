"""The card that goes with a newly trained diaphragm model."""

from isowatch.models import StoredModel

_CARD = """\
# Diaphragm model, version {version}

It outlines the right and left hemidiaphragm in one kV frame and places each apex. The tracker
chooses among its candidates. It advises, and must not gate a beam.

## Data

It learnt from {frames} projections simulated from the CTs of {subjects} subjects, from procedural
patients and from synthetic QA objects. No real projection was among them. `model.json` lists the
subjects. The outlines come from a threshold of each CT's lungs, guided by model-labelled landmarks.

## Figures

Not measured yet: run `isowatch evaluate diaphragm --ct-folder CTS --model FOLDER`.

## Known failures

The apex of a flat dome is poorly placed sideways. In a lone lateral view the sides can be swapped.
Effusion, a collapsed lower lobe, a hernia and children have not been tried.

## Rebuilding it

`isowatch train diaphragm --ct-folder CTS --out FOLDER --steps {steps} --seed {seed}`

## Credit

{credit}
"""


def write_card(model: StoredModel) -> None:
    training = model.description["training"]
    credit = "\n".join(
        f"- {name}: {text}" for name, text in sorted(training["collections"].items())
    )
    values = training | {"subjects": len(training["subjects"]), "credit": credit}
    card = _CARD.format(version=model.version, **values)
    (model.path / "CARD.md").write_text(card, encoding="utf-8")
