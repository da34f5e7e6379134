"""Every analysis that a set of files allows, with no node."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydicom.uid import UID
from tqdm import tqdm

from isowatch.chart.clinic import Clinic
from isowatch.chart.objects import Source
from isowatch.formats.files import Skipped
from isowatch.formats.header import Header, Role
from isowatch.formats.inputs import find_inputs
from isowatch.formats.inventory import DicomFile, group_series, latest_versions
from isowatch.keys import key_of
from isowatch.models import StoredModel, open_model, open_shipped_model
from isowatch.pipeline.execution import execute, failed
from isowatch.pipeline.routes import RELATED_ROLES, Route, routes_for
from isowatch.pipeline.run import Finding, Run, Status, result_of


@dataclass(frozen=True)
class Analysed:
    result: dict[str, Any]
    finding: Finding


@dataclass(frozen=True)
class Site:
    """The model and the settings for an analysis on a machine, and the clinic's rules."""

    model: Callable[[str, str], StoredModel | None] = lambda kind, _: open_shipped_model(kind)
    settings: Callable[[Route, str], Mapping[str, Any]] = lambda _route, _machine: {}
    clinic: Clinic = field(default_factory=Clinic)
    is_commissioned: Callable[[str], bool] = lambda _machine: False

    def with_models(self, paths: Iterable[Path]) -> "Site":
        given = {model.kind: model for model in map(open_model, paths)}
        return replace(
            self, model=lambda kind, machine: given.get(kind) or self.model(kind, machine)
        )


AS_SHIPPED = Site()
_CHART_ROLES = (Role.PLAN, Role.STRUCTURE_SET, Role.RECORD, Role.REGISTRATION)


def analyse_paths(
    paths: Iterable[Path | str],
    site: Site = AS_SHIPPED,
    *,
    with_documents: bool = True,
    with_capture: bool = False,
) -> Iterator[Analysed | Skipped]:
    """Each result, and each file that no analysis read. A path is a file, a folder or a zip."""
    with TemporaryDirectory() as scratch:
        files: list[DicomFile] = []
        for found in find_inputs(map(Path, paths), Path(scratch)):
            if isinstance(found, Skipped):
                yield found
            else:
                files.append(found)

        used: set[str] = set()
        sources: list[Source] = []
        context = [file for file in files if file.header.role in RELATED_ROLES]
        for series in tqdm(group_series(files), "Analysing", unit=" series", delay=2, leave=False):
            header, results = series[0].header, []
            same_patient = latest_versions(
                file
                for file in context
                if (file.header.issuer, file.header.patient_id)
                == (header.issuer, header.patient_id)
            )
            # Whoever hands over a planning CT wants it labelled too.
            for route in routes_for(Role.CBCT if header.role is Role.PLANNING_CT else header.role):
                related = route.related(header, same_patient)
                used.update(file.header.sop_uid for file in (*series, *related))
                run = Run(
                    route,
                    latest_versions(series),
                    related,
                    site.model(route.kind, header.machine),
                    site.settings(route, header.machine),
                    with_documents=with_documents,
                    with_capture=with_capture,
                )
                for finding in _findings(run):
                    results.append(result_of(run, finding))
                    yield Analysed(results[-1], finding)
            sources.append(Source(latest_versions(series), results))

        if any(source.header.role in (Role.PLAN, Role.RECORD) for source in sources):
            yield from _chart_checks(sources, site, used, with_documents)

        for file in files:
            if file.header.sop_uid not in used:
                yield Skipped(file.name, _why_unused(file.header))


def save_documents(analysed: Analysed, folder: Path) -> list[Path]:
    """Named by a digest: nothing from the files reaches a path, and no other result is replaced."""
    result, finding = analysed.result, analysed.finding
    digest = key_of(result["fingerprint"], finding.part)
    paths = []
    for document, content in finding.documents.items():
        paths.append(
            folder / f"{result.get('check', result['kind'])}-{digest[:16]}.{document.file_ending}"
        )
        paths[-1].write_bytes(content)
    return paths


def _chart_checks(
    sources: list[Source], site: Site, used: set[str], with_documents: bool
) -> Iterator[Analysed]:
    # Their imports take a second, which a lone scan need not wait for.
    from isowatch.pipeline.chart import checkable_fractions
    from isowatch.pipeline.fraction_results import FRACTION, input_files, report_of, results_of

    fractions = checkable_fractions(
        sources, site.clinic, site.model("region", ""), site.is_commissioned
    )
    for checks in tqdm(fractions, "Checking", unit=" fractions", delay=2, leave=False):
        planar = [file for a in checks.fraction.attachments for file in a.origin.source.files]
        used.update(file.header.sop_uid for file in (*input_files(checks), *planar))
        results = results_of(checks)
        for result in results:
            documents = {}
            if with_documents:
                documents = (
                    report_of(checks, results) if result.part == FRACTION else result.picture()
                )
            yield Analysed(result.body, Finding(Status.OK, part=result.part, documents=documents))


def _why_unused(header: Header) -> str:
    if header.role in _CHART_ROLES:
        return (
            f"This {header.role.words} belongs to no fraction among these files. A fraction is"
            " checked from its plan with a scan or a treatment record."
        )
    if header.role is Role.OTHER:
        kind = UID(header.sop_class_uid).name.removesuffix(" Storage")
        return f"No analysis reads this object ({kind})."
    return f"No analysis reads this {header.role.words}."


def _findings(run: Run) -> list[Finding]:
    try:
        return execute(run)
    except Exception as error:  # one series must not cost the others their results
        return failed(run, f"The analysis stopped: {type(error).__name__}: {error}")
