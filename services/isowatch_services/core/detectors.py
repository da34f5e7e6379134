"""What the config says of a prompt-gamma detector, as its results record it."""

from typing import Any

from isowatch.formats.compton_camera import read_camera
from isowatch_services.core.settings import Settings


def detector_settings(settings: Settings, name: str) -> dict[str, Any]:
    """Nothing for a detector that is not listed, which leaves it uncommissioned."""
    for detector in settings.detectors:
        if detector.name.casefold() == name.casefold():
            values = detector.model_dump(mode="json", exclude={"name", "camera"})
            camera = detector.camera and read_camera(detector.camera).model_dump(mode="json")
            return values | {"camera": camera}
    return {}
