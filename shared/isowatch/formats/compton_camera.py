"""The camera's settings file."""

from pathlib import Path

from isowatch.compton.camera import Camera
from isowatch.errors import InputError
from isowatch.formats.toml_files import read_toml, validated


def read_camera(path: Path | None) -> Camera:
    """What the file leaves out, and everything without a file, is as for the default camera."""
    if path is None:
        return Camera()
    if not (values := read_toml(path)):
        raise InputError(f"{path.name} holds no settings. For the default camera, name no file.")
    return validated(Camera, values, path.name)
