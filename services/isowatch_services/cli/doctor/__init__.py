"""`isowatch doctor`: each test goes on whatever the others found."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from isowatch.errors import InputError
from isowatch_services.cli.doctor import host, institution, machines, peers
from isowatch_services.cli.doctor.findings import Finding, failed, ok, warning
from isowatch_services.core.node import Node
from isowatch_services.core.settings import load_settings
from isowatch_services.core.settings.node import unused_variables


class Examination:
    def __init__(self, config_path: Path | None, days: int) -> None:
        self._config_path, self._days = config_path, days
        self.machines: list[dict[str, Any]] = []  # filled by `findings`

    def findings(self) -> Iterator[Finding]:
        path = self._config_path
        try:
            settings = load_settings(path)
        except (InputError, OSError) as error:
            yield failed("config", str(error))
            return
        if path:
            yield ok("config", f"{path} is valid.")
        else:
            yield warning("config", "No isowatch.toml is here; name yours with --config.")
        for name in unused_variables():
            yield warning("config", f"The variable {name} names no setting, and is ignored.")
        yield from host.disk(settings)
        yield from host.permissions(settings, path)
        node = yield from host.database(settings)
        yield host.broker(settings)
        yield from institution.servers(settings)
        try:
            yield from host.models(settings, node)
            yield from peers.all_peers(settings, node)
            if node:
                yield from self._of_a_node(node)
        except SQLAlchemyError as error:
            yield failed("database", f"It stopped answering ({type(error).__name__}).")

    def _of_a_node(self, node: Node) -> Iterator[Finding]:
        yield from host.work(node)
        self.machines = machines.support(node, self._days)
        yield from machines.findings(self.machines, self._days)
