"""Calling a route's analysis."""

from importlib import import_module

from isowatch.errors import InputError
from isowatch.models import StoredModel
from isowatch.pipeline.routes import ROUTES
from isowatch.pipeline.run import Document, Finding, Run, Status


def execute(run: Run) -> list[Finding]:
    """Input that cannot be analysed gives a failed finding; any other error is raised."""
    try:
        findings: list[Finding] = import_module(run.route.analysis).analyse(run)
    except InputError as error:
        return failed(run, str(error))
    return findings


def load_analysis(kind: str, model: StoredModel | None) -> None:
    """Do the slow first steps ahead of time. Raises InputError for a model that cannot run."""
    analysis = import_module(ROUTES[kind].analysis)
    if model:
        analysis.warm_up(model)


def failed(run: Run, reason: str) -> list[Finding]:
    """The results of a run that could not be done. Its imports are slow, and seldom needed."""
    from isowatch.formats.outputs import encode
    from isowatch.formats.report import withdrawal
    from isowatch.pipeline.provenance import provenance_of
    from isowatch.pipeline.range_check import delivery_keys, range_check

    documents = {}
    if run.earlier_reports:  # or else they would stay the archive's last word
        documents[Document.SR] = encode(withdrawal(reason, *provenance_of(run)))
    if not run.route.uses_detector:
        return [Finding(Status.FAILED, reason, documents=documents)]
    return [
        Finding(Status.FAILED, reason, delivery_keys(run, None), documents=documents),
        *range_check(run, f"The delivery could not be analysed. {reason}"),
    ]
