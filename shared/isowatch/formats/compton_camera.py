"""The camera's settings file."""

import tomllib
from pathlib import Path

from pydantic import ValidationError

from isowatch.compton.camera import Camera
from isowatch.errors import InputError


def read_camera(path: Path | None) -> Camera:
    """What the file leaves out, and everything without a file, is as for the default camera."""
    if path is None:
        return Camera()
    try:
        return Camera.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path.name} is not TOML in UTF-8: {error}") from error
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(str(part) for part in problem["loc"]) or "settings"
        reason = "no such setting" if problem["type"] == "extra_forbidden" else problem["msg"]
        raise InputError(f"{path.name}: {key}: {reason.removeprefix('Value error, ')}.") from error
