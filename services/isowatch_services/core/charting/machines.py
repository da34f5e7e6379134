"""What the config says of a machine or a detector, as its results record it."""

from typing import Any

from isowatch.formats.compton_camera import read_camera
from isowatch.formats.header import Role
from isowatch.pipeline.routes import Route
from isowatch_services.core.settings import Settings


def analysis_settings(settings: Settings, route: Route, name: str) -> dict[str, Any]:
    if route.uses_detector:
        return _detector_settings(settings, name)
    if route.subject is Role.PROJECTION:
        machine = settings.clinic.machine(name)
        limits = {"limits": settings.tracking.model_dump()} if route.kind == "diaphragm" else {}
        return {"kv_angle": machine.kv_angle if machine else "source", **limits}
    return {}


def _detector_settings(settings: Settings, name: str) -> dict[str, Any]:
    """Nothing for a detector that is not listed, which leaves it uncommissioned."""
    for detector in settings.detectors:
        if detector.name.casefold() == name.casefold():
            values = detector.model_dump(mode="json", exclude={"name", "camera"})
            camera = detector.camera and read_camera(detector.camera).model_dump(mode="json")
            return values | {"camera": camera}
    return {}
