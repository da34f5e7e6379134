"""One analysis of one series: what goes in, and what comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from isowatch import __version__
from isowatch.formats.header import Header
from isowatch.formats.inventory import DicomFile
from isowatch.keys import key_of
from isowatch.models import StoredModel
from isowatch.pipeline.routes import Route


class Status(StrEnum):
    OK = "ok"
    UNCERTAIN = "uncertain"
    FAILED = "failed"


class Document(StrEnum):
    """The files that go with a result, in the order of their delivery."""

    SR = "sr"
    KEY_FRAMES = "frames"  # the image that a SEG of projections is drawn on
    SEG = "seg"
    IMAGE = "image"
    CAPTURE = "capture"
    PICTURE = "picture"
    TABLE = "csv"

    @property
    def file_ending(self) -> str:
        return {Document.PICTURE: "png", Document.TABLE: "csv"}.get(self, f"{self}.dcm")


@dataclass(frozen=True)
class Run:
    route: Route
    series: Sequence[DicomFile]
    related: Sequence[DicomFile]
    model: StoredModel | None
    settings: Mapping[str, Any] = field(default_factory=dict)
    earlier_reports: Mapping[str, Path] = field(default_factory=dict)  # to supersede, by part
    with_documents: bool = True
    with_capture: bool = False

    @property
    def header(self) -> Header:
        return self.series[0].header

    @property
    def inputs(self) -> list[str]:
        return [file.digest for file in (*self.series, *self.related)]

    @property
    def fingerprint(self) -> str:
        """Equal fingerprints give equal results."""
        model = self.model and self.model.version
        return key_of(self.route.kind, self.inputs, self.settings, model, __version__)


@dataclass(frozen=True)
class Finding:
    status: Status
    reason: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)  # the keys of its kind
    part: str = ""  # tells apart the results of one series, such as a 4D scan's phases
    documents: Mapping[Document, bytes] = field(default_factory=dict)


def result_of(run: Run, finding: Finding) -> dict[str, Any]:
    """The result as `analyze --json` and the API give it."""
    return {
        "kind": run.route.kind,  # unless the finding's details name another
        "patient_id": run.header.patient_id or None,
        "series_uid": run.header.series_uid or None,
        "status": finding.status.value,
        "reason": finding.reason,
        "settings": dict(run.settings),
        **finding.details,
        "model": run.model and {"name": run.model.name, "version": run.model.version},
        "version": __version__,
        "fingerprint": run.fingerprint,
    }
