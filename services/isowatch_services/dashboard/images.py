"""What the viewer's and the cine's routes share."""

import base64
import threading
from collections.abc import Callable, Hashable
from io import BytesIO
from typing import Generic, TypeVar

from flask.typing import ResponseReturnValue
from PIL import Image
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from isowatch.errors import InputError
from isowatch_services.core.tables import StoredObject
from isowatch_services.dashboard.context import node

Opened = TypeVar("Opened")


class Recent(Generic[Opened]):
    """The last few things that were opened. Who asks for one that is being opened waits for it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._slots: dict[Hashable, tuple[threading.Lock, list[Opened]]] = {}

    def get(self, key: Hashable, open_it: Callable[[], Opened]) -> Opened:
        key = node.store.root, key
        with self._lock:
            lock, held = self._slots[key] = self._slots.pop(key, (threading.Lock(), []))
            if len(self._slots) > self._size:
                del self._slots[next(iter(self._slots))]
        with lock:
            if not held:
                held.append(open_it())
            return held[0]


def contents_of(db: Session, series_id: int | None) -> Hashable:
    """It changes when the series gains, loses or replaces an object."""
    query = select(func.count(), func.max(StoredObject.received_at))
    return series_id, *db.execute(query.where(StoredObject.series_id == series_id)).one()


def as_text(image: Image.Image) -> str:
    jpeg = BytesIO()
    image.save(jpeg, "JPEG", quality=88)
    return base64.b64encode(jpeg.getvalue()).decode()


def explain(error: InputError | OSError) -> ResponseReturnValue:
    """For the page's script to show in the image's place."""
    if isinstance(error, OSError):
        return {"error": "The images are no longer in the store."}, 404
    return {"error": str(error)}, 422
