"""A prompt gamma timing model as one JSON file."""

import json
import re
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter, ValidationError

from isowatch import __version__
from isowatch.errors import InputError
from isowatch.models import StoredModel
from isowatch.pgt.model import TimingModel

KIND = "pgt"
# Wrapped in a list, because only then does the check for NaN reach into plain dataclasses.
_MODELS = TypeAdapter(list[TimingModel], config=ConfigDict(allow_inf_nan=False))


def write_model(path: Path, model: TimingModel, name: str) -> None:
    head = {"kind": KIND, "name": name, "version": __version__, "energies_mev": model.energies_mev}
    text = json.dumps(head | _MODELS.dump_python([model])[0], indent=2, allow_nan=False)
    # A list of numbers reads better on one line.
    text = re.sub(r"\[\n[-+.,e\d\s]+\]", lambda found: json.dumps(json.loads(found[0])), text)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n", encoding="utf-8")


def read_model(stored: StoredModel) -> TimingModel:
    try:
        return _MODELS.validate_python([stored.description])[0]
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:])) or "its content"
        raise InputError(f"{stored.path} is damaged at {place}: {first['msg']}.") from error
