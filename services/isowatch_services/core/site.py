"""A node's models and detectors, for an analysis that runs outside it."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from isowatch.models import StoredModel
from isowatch.pipeline.offline import Site
from isowatch_services.core.charting.commissioning import commissioned_machines
from isowatch_services.core.charting.machines import analysis_settings
from isowatch_services.core.models import active_model
from isowatch_services.core.node import node_exists, open_node
from isowatch_services.core.settings import load_settings


def site_of(config_path: Path | None) -> Site:
    settings = load_settings(config_path)
    site = Site(settings=partial(analysis_settings, settings), clinic=settings.clinic)
    if not node_exists(settings):
        return site
    node = open_node(settings)

    def model(kind: str, machine: str) -> StoredModel | None:
        with node.database.read() as db:
            return active_model(db, node, kind, machine)

    with node.database.read() as db:
        commissioned = set(commissioned_machines(db, settings.clinic))
    return replace(site, model=model, is_commissioned=lambda name: name.casefold() in commissioned)
