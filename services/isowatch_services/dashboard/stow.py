"""DICOMweb STOW-RS in (PS3.18 10.5)."""

import json
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from flask import Response, abort, request
from pydicom.datadict import dictionary_VR
from pydicom.tag import Tag
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError

from isowatch.errors import InputError
from isowatch.formats.header import Header, Role, read_header
from isowatch_services.core.intake import end_transfer, mark_transfer, take_in_together
from isowatch_services.core.trail import audit
from isowatch_services.core.work import jobs
from isowatch_services.dashboard.access import REVIEWERS, actor, allow
from isowatch_services.dashboard.context import node
from isowatch_services.dashboard.openapi import api_blueprint, described
from isowatch_services.dashboard.uploads import limit_upload

MAX_PARTS = 10_000
OUT_OF_RESOURCES, WRONG_STUDY, NOT_UNDERSTOOD = 0xA700, 0xA900, 0xC000
_PIECE_BYTES = 2**20
_AT_ONCE = 32  # objects in one transaction, for which other writers wait

blueprint = api_blueprint("stow")


@blueprint.post("/dicomweb/studies")
@allow(REVIEWERS)
@described()
def store() -> Response:
    """Store DICOM objects by STOW-RS.

    Send `multipart/related; type="application/dicom"`. The answer is DICOM JSON, with status 200
    if all are stored, 202 if some are, and 409 if none is.
    """
    return _store(None)


@blueprint.post("/dicomweb/studies/<study_uid>")
@allow(REVIEWERS)
@described()
def store_in_study(study_uid: str) -> Response:
    """Store DICOM objects by STOW-RS, refusing those of other studies."""
    return _store(study_uid)


def _store(study_uid: str | None) -> Response:
    options = request.mimetype_params
    part_type = options.get("type", "application/dicom").lower()
    if request.mimetype != "multipart/related" or part_type not in (
        "application/dicom",
        "application",
    ):
        abort(415, 'Send multipart/related; type="application/dicom".')
    limit_upload()
    try:
        with TemporaryDirectory(dir=node.store.incoming) as scratch:
            # All is received first: a request that breaks off stores nothing.
            parts = _Parts(Path(scratch)).read(options.get("boundary", ""))
            outcomes = _take_in_all(parts, study_uid)
    except OSError as error:
        abort(503, f"It cannot be stored now: {error.strerror}.")
    return _answer(outcomes)


class _Parts:
    def __init__(self, folder: Path) -> None:
        self._folder, self._is_whole = folder, False
        self._paths: list[Path] = []
        self._file: BinaryIO | None = None

    def read(self, boundary: str) -> list[Path]:
        if not boundary:
            raise InputError("The Content-Type names no boundary.")
        try:
            parser = MultipartParser(
                boundary,
                {"on_part_begin": self._begin, "on_part_data": self._add, "on_end": self._end},
            )
            while piece := request.stream.read(_PIECE_BYTES):
                node.store.require_room()
                parser.write(piece)
        except FormParserError as error:
            raise InputError(f"The body is not multipart with that boundary: {error}") from None
        finally:
            self._close()
        if not (self._is_whole and self._paths):
            raise InputError("The body has no parts, or ends before its closing boundary.")
        return self._paths

    def _begin(self) -> None:
        self._close()
        if len(self._paths) == MAX_PARTS:
            abort(413, f"A request may hold {MAX_PARTS:,} objects.")
        self._paths.append(self._folder / str(len(self._paths)))
        self._paths[-1].touch(0o600)
        self._file = self._paths[-1].open("wb")

    def _add(self, data: bytes, start: int, end: int) -> None:
        assert self._file
        self._file.write(memoryview(data)[start:end])

    def _end(self) -> None:
        self._is_whole = True

    def _close(self) -> None:
        if self._file:
            self._file.close()


def _take_in_all(parts: list[Path], study_uid: str | None) -> list[tuple[Header | None, int]]:
    """Each part's header, and why it failed, or 0."""
    outcomes: list[tuple[Header | None, int]] = []
    carried: dict[int, list[Header]] = defaultdict(list)
    by_patient: dict[str, list[tuple[Path, Header]]] = defaultdict(list)
    for path in parts:
        try:
            header = read_header(path)
        except (InputError, OSError) as error:
            outcomes.append((None, _failure(error)))
            continue
        if study_uid in (None, header.study_uid):
            by_patient[header.patient_id].append((path, header))
        else:
            outcomes.append((header, WRONG_STUDY))
    for files in by_patient.values():
        for start in range(0, len(files), _AT_ONCE):
            batch, failure = dict(files[start : start + _AT_ONCE]), 0
            try:
                for receipt in take_in_together(node, batch, f"upload by {actor()}"):
                    if receipt.series_id not in carried and receipt.header.role is Role.CBCT:
                        mark_transfer(node, [receipt.series_id], unfinished=True)
                    carried[receipt.series_id].append(receipt.header)
            except (InputError, OSError) as error:
                failure = _failure(error)
            outcomes += [(header, failure) for header in batch.values()]
    # A part that was lost may be a slice of any of them.
    if all(fault in (0, WRONG_STUDY) for _, fault in outcomes):
        end_transfer(node, carried)
    with node.database.write() as db:
        for series_id, headers in carried.items():
            audit.record(db, actor(), "objects uploaded", series=series_id, objects=len(headers))
    jobs.publish_due(node)
    return outcomes


def _failure(error: Exception) -> int:
    return OUT_OF_RESOURCES if isinstance(error, OSError) else NOT_UNDERSTOOD


def _answer(outcomes: list[tuple[Header | None, int]]) -> Response:
    def element(keyword: str, *values: object) -> dict[str, object]:
        tag = Tag(keyword)
        return {f"{tag:08X}": {"vr": dictionary_VR(tag), "Value": list(values)}}

    sequences = defaultdict(list)
    for header, fault in outcomes:
        item = element("FailureReason", fault) if fault else {}
        if header:
            names = element("ReferencedSOPClassUID", header.sop_class_uid)
            item = names | element("ReferencedSOPInstanceUID", header.sop_uid) | item
        failures = "FailedSOPSequence" if header else "OtherFailuresSequence"
        sequences[failures if fault else "ReferencedSOPSequence"].append(item)
    body: dict[str, object] = {"00081190": {"vr": "UR"}}  # nothing can be retrieved from here
    for keyword, items in sequences.items():
        body |= element(keyword, *items)
    failed = sum(bool(fault) for _, fault in outcomes)
    status = 200 if not failed else 202 if failed < len(outcomes) else 409
    return Response(json.dumps(body, sort_keys=True), status, mimetype="application/dicom+json")
