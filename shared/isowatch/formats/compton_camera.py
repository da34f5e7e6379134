"""The camera's settings file."""

from pathlib import Path

from isowatch.compton.camera import Camera
from isowatch.formats.toml_files import read_toml, validated


def read_camera(path: Path | None) -> Camera:
    """What the file leaves out, and everything without a file, is as for the default camera."""
    return validated(Camera, read_toml(path), path.name) if path else Camera()
