"""A pull in the command's own process, whether or not the node is running."""

from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from typing import Any

import click
from tqdm import tqdm

from isowatch.errors import InputError
from isowatch_services.core.node import Node
from isowatch_services.core.peers.pulls import pull_state
from isowatch_services.core.settings import Settings
from isowatch_services.core.settings.peers import Source
from isowatch_services.core.trail import audit
from isowatch_services.exchange.pull.link import Link
from isowatch_services.exchange.pull.queries import Days
from isowatch_services.exchange.pull.search import Pull, sole_puller
from isowatch_services.listener.storage import PortTakenError, listening


def chosen_sources(settings: Settings, name: str | None) -> list[Source]:
    if not settings.sources:
        raise InputError("The settings have no [[sources]]. Add one, or name them with --config.")
    chosen = [s for s in settings.sources if name is None or s.name.casefold() == name.casefold()]
    if not chosen:
        names = ", ".join(source.name for source in settings.sources)
        raise InputError(f"There is no source {name!r}; use {names}.")
    return chosen


def pull_from(
    node: Node, source: Source, days: Days, patient_id: str | None = None
) -> dict[str, Any]:
    """A source that is away is reported, so that the others are still pulled."""
    pull, error = Pull(node, source, Link(node, source), days, thorough=True), None
    with node.database.read() as db:
        state = pull_state(db, source.name)
        pull.is_source_large = bool(state and state.is_large)
    with ExitStack() as stack:
        try:
            stack.enter_context(sole_puller(node, source, wait=False))
        except BlockingIOError:
            click.echo(f"Waiting for another pull from {source.name}.", err=True)
            stack.enter_context(sole_puller(node, source, wait=True))
        if source.retrieve != "get":
            with suppress(PortTakenError):  # the node is running, and its listener receives
                stack.enter_context(listening(node))
        stack.enter_context(closing(pull.link))
        try:
            _run_with_progress(pull, source.name, patient_id)
        except (ConnectionError, InputError) as fault:
            error = str(fault)
    with node.database.write() as db:
        what = {"source": source.name, "days": days.as_key, "fetched": pull.tally.fetched}
        audit.record(db, audit.operator(), "pulled", **what)
    return {"source": source.name, **asdict(pull.tally), "error": error}


def _run_with_progress(pull: Pull, name: str, patient_id: str | None) -> None:
    tally = pull.tally
    with tqdm(
        desc=f"Pulling {name}", unit=" studies", delay=2, leave=False, miniters=0, mininterval=0.5
    ) as bar:
        for _ in pull.steps(patient_id):
            bar.total = tally.studies
            bar.set_postfix_str(f"{tally.fetched} objects fetched", refresh=False)
            bar.update(tally.searched - bar.n)
