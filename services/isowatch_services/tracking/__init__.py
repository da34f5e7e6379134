"""The worker that tracks frames as they arrive. No other work shares its queue."""

import logging

import numpy as np

from isowatch.errors import InputError
from isowatch.geometry.projection import Frame
from isowatch.pipeline.diaphragm import tracker_for
from isowatch_services.core.intake import TRACKING
from isowatch_services.core.models import active_model
from isowatch_services.core.node import Node
from isowatch_services.core.work.worker import run_worker
from isowatch_services.tracking.live import track_arrivals

log = logging.getLogger(__name__)


def run(node: Node) -> None:
    try:
        with node.database.read() as db:
            if model := active_model(db, node, "diaphragm"):
                tracker_for(model, {}).update(Frame(np.eye(32) + 1))
    except InputError as error:  # its jobs will show the same cause
        log.error("%s", error)
    run_worker(node, TRACKING, track_arrivals)
