"""Diaphragm tracking alone, on files, with the user's own limits, region and surrogate."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from isowatch.formats.files import Skipped
from isowatch.formats.header import Role
from isowatch.formats.inputs import find_inputs
from isowatch.formats.inventory import group_series, latest_versions
from isowatch.pipeline.execution import execute
from isowatch.pipeline.offline import Analysed, Site
from isowatch.pipeline.routes import ROUTES
from isowatch.pipeline.run import Run, result_of


def track_paths(
    paths: Iterable[Path],
    site: Site,
    given: Mapping[str, Mapping[str, Any]],
    *,
    with_documents: bool = True,
) -> Iterator[Analysed | Skipped]:
    """`given` has the keys of `limits`, `region` and `surrogate` that override the site's."""
    route, files = ROUTES["diaphragm"], []
    with TemporaryDirectory() as scratch:
        for found in find_inputs(paths, Path(scratch)):
            if isinstance(found, Skipped):
                yield found
            elif found.header.role is Role.PROJECTION:
                files.append(found)
            else:
                yield Skipped(found.name, "It is not a kV projection.")
        for series in group_series(files):
            machine = series[0].header.machine
            own = site.settings(route, machine)
            settings = {**own, **{name: {**own.get(name, {}), **given[name]} for name in given}}
            model = site.model(route.kind, machine)
            run = Run(
                route, latest_versions(series), [], model, settings, with_documents=with_documents
            )
            yield from (Analysed(result_of(run, finding), finding) for finding in execute(run))
