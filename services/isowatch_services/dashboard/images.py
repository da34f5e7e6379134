"""What the viewer's and the cine's routes share."""

import base64
import threading
from collections.abc import Callable, Hashable
from io import BytesIO
from typing import Any, TypeVar, cast

from cachetools import LRUCache, cached
from flask.typing import ResponseReturnValue
from PIL import Image
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from isowatch.errors import InputError
from isowatch_services.core.tables import StoredObject
from isowatch_services.dashboard.context import node

Opener = TypeVar("Opener", bound=Callable[..., Any])


def keeping_last(count: int) -> Callable[[Opener], Opener]:
    """Caches by the first argument. Who asks for what is being opened waits for it."""
    keep = cached(LRUCache(count), key=lambda key, *_: key, condition=threading.Condition())
    return cast(Callable[[Opener], Opener], keep)


def contents_of(db: Session, series_id: int | None) -> Hashable:
    """It changes when the series gains, loses or replaces an object."""
    query = select(func.count(), func.max(StoredObject.received_at))
    return (
        node.store.root,
        series_id,
        *db.execute(query.where(StoredObject.series_id == series_id)).one(),
    )


def as_text(image: Image.Image) -> str:
    jpeg = BytesIO()
    image.save(jpeg, "JPEG", quality=88)
    return base64.b64encode(jpeg.getvalue()).decode()


def explain(error: InputError | OSError) -> ResponseReturnValue:
    """For the page's script to show in the image's place."""
    if isinstance(error, OSError):
        return {"error": "The images are no longer in the store."}, 404
    return {"error": str(error)}, 422
