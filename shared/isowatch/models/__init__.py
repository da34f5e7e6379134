"""Trained models on disk. Those that ship with isowatch are the folders beside this file."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from isowatch.errors import InputError

DESCRIPTION_FILE = "model.json"


@dataclass(frozen=True)
class StoredModel:
    """A folder with `model.json` and the files that it goes with, or one JSON file alone.

    The JSON holds at least `kind` (the analysis) and `name`.
    """

    path: Path
    description: dict[str, Any]
    version: str  # a digest of the files, so that no two models can share one

    @property
    def kind(self) -> str:
        return str(self.description["kind"])

    @property
    def name(self) -> str:
        return str(self.description["name"])

    def onnx_session(self, file_name: str = "model.onnx") -> Any:
        """An ONNX Runtime session on one thread: workers scale by process."""
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            return onnxruntime.InferenceSession(
                self.path / file_name, options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise InputError(f"{self.path / file_name} is not a usable network: {error}") from error


def model_files(path: Path) -> list[Path]:
    """The files that decide what the model answers: all but its card."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.iterdir() if file.is_file() and file.suffix != ".md")


def open_model(path: Path, kind: str | None = None) -> StoredModel:
    try:
        description = json.loads((path / DESCRIPTION_FILE if path.is_dir() else path).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not an isowatch model: {error}") from error
    if not isinstance(description, dict) or not {"kind", "name"} <= description.keys():
        raise InputError(f"{path} is not an isowatch model: it names no kind and name.")
    if kind and description["kind"] != kind:
        raise InputError(f"{path} is a {description['kind']} model, not a {kind} model.")
    digest = hashlib.sha256()
    for file in model_files(path):
        digest.update(file.read_bytes())
    return StoredModel(path, description, digest.hexdigest()[:12])


def shipped_model_path(kind: str) -> Path:
    return Path(__file__).parent / kind


def open_shipped_model(kind: str) -> StoredModel | None:
    """None for an analysis that has only a site's own calibration."""
    path = shipped_model_path(kind)
    return open_model(path, kind) if path.is_dir() else None
