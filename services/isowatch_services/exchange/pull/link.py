"""C-FIND, C-MOVE and C-GET with one source, in the Study Root model."""

import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import build_context, build_role
from pynetdicom.association import Association
from pynetdicom.sop_class import (  # type: ignore[attr-defined]
    StudyRootQueryRetrieveInformationModelFind,
    StudyRootQueryRetrieveInformationModelGet,
    StudyRootQueryRetrieveInformationModelMove,
)

from isowatch.errors import InputError
from isowatch.formats.header import CT_CLASSES, ROLE_BY_CLASS
from isowatch_services.core.node import Node
from isowatch_services.core.peers.network import PLAIN_SYNTAXES
from isowatch_services.core.peers.receiving import Receiver, receiving
from isowatch_services.core.settings.peers import Retrieval, Source
from isowatch_services.exchange.associations import accepts, open_association

FIND = StudyRootQueryRetrieveInformationModelFind
RETRIEVE: dict[Retrieval, uid.UID] = {
    "move": StudyRootQueryRetrieveInformationModelMove,
    "get": StudyRootQueryRetrieveInformationModelGet,
}
# C-GET can bring only what was proposed beforehand.
GET_CLASSES = (*CT_CLASSES, *ROLE_BY_CLASS)
GET_COMPRESSED_CLASSES = (*CT_CLASSES, uid.RTImageStorage)
GET_COMPRESSED_SYNTAXES = (
    uid.RLELossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
)
MAX_ANSWERS = 100_000
_SUCCESS, _PENDING, _UNKNOWN_DESTINATION = 0x0000, (0xFF00, 0xFF01), 0xA801


class QueryError(Exception):
    """The source is up, and did not answer this query in full."""


class TooManyAnswersError(QueryError):
    """More came than the asker wanted."""


@dataclass(frozen=True)
class Outcome:
    """Of a retrieval, as the source tells it."""

    status: int | None  # None where the association broke off
    sent: int = 0
    failed: int = 0

    @property
    def is_refusal(self) -> bool:
        """It did not so much as try an object."""
        return self.status is not None and not self.sent and not self.failed

    def __str__(self) -> str:
        if self.status is None:
            return "the transfer broke off or timed out"
        return f"status {self.status:04X}, {self.sent} sent, {self.failed} failed"


class Link:
    """Associates when it is used, and again after a break. Raises ConnectionError if it cannot."""

    def __init__(self, node: Node, source: Source, time_limit_s: float = float("inf")) -> None:
        self._node, self._source, self._time_limit_s = node, source, time_limit_s
        self._methods = [source.retrieve] if source.retrieve else list(RETRIEVE)
        self._association: Association | None = None
        self._opened_for: Retrieval | None = None
        self._receiver: Receiver | None = None
        self._open_parts = ExitStack()

    def close(self) -> None:
        self._association = self._receiver = None
        self._open_parts.close()

    def offered_methods(self) -> list[Retrieval]:
        return [m for m in self._methods if accepts(self._associated(m), RETRIEVE[m])]

    def find(
        self,
        level: str,
        required: Mapping[str, str],
        optional: Iterable[str] = (),
        limit: int = MAX_ANSWERS,
    ) -> list[Dataset]:
        """A source that refuses the `optional` return keys is asked again without them."""
        try:
            return self._find(
                _identifier(level, dict.fromkeys(optional, "") | dict(required)), limit
            )
        except TooManyAnswersError:
            raise
        except QueryError:
            if not optional:
                raise
        return self._find(_identifier(level, required), limit)

    def retrieve(self, level: str, keys: Mapping[str, Any]) -> Outcome:
        """By the first method that brings anything, which is then the only one."""
        outcomes = {}
        for method in self._methods:
            association = self._associated(method)
            if accepts(association, RETRIEVE[method]):
                outcomes[method] = self._retrieve(association, method, _identifier(level, keys))
                if outcomes[method].sent:
                    self._methods = [method]
                    return outcomes[method]
        if not outcomes:
            names = " or ".join(f"C-{method.upper()}" for method in self._methods)
            raise InputError(f"{self._source.label} does not offer Study Root {names}.")
        tried = [outcome for outcome in outcomes.values() if outcome.status != _UNKNOWN_DESTINATION]
        if not tried:
            listener = self._node.settings.listener
            raise InputError(
                f"{self._source.label} does not know, or cannot reach, the move destination"
                f" {listener.ae_title} (status A801). Register that title there, with this"
                f" machine's address and port {listener.port}."
            )
        return tried[0]

    def _find(self, identifier: Dataset, limit: int) -> list[Dataset]:
        association = self._associated(self._methods[0])
        answers: list[Dataset] = []
        stop_at_s = time.monotonic() + self._time_limit_s
        for status, answer in association.send_c_find(identifier, FIND):
            code = status.get("Status")
            if code == _SUCCESS:
                return answers
            if code not in _PENDING or answer is None or time.monotonic() > stop_at_s:
                break
            answers.append(answer)
            if len(answers) > limit:
                association.abort()  # not every source heeds a C-CANCEL
                raise TooManyAnswersError(f"it has more than {limit} answers to a query")
        if code in _PENDING:
            association.abort(block=answer is not None)  # a bad answer comes with its lock held
            self._association = None
        is_refused = code is not None and code not in _PENDING
        how = f"ended with status {code:04X}" if is_refused else "broke off or timed out"
        raise QueryError(f"a query at level {identifier.QueryRetrieveLevel} {how}")

    def _retrieve(self, association: Association, method: Retrieval, keys: Dataset) -> Outcome:
        if method == "move":
            own_title = self._node.settings.listener.ae_title
            answers = association.send_c_move(keys, own_title, RETRIEVE[method])
        else:
            answers = association.send_c_get(keys, RETRIEVE[method])
        sent = failed = 0
        stop_at_s = time.monotonic() + self._time_limit_s
        for status, _ in answers:
            code = status.get("Status")
            # A final success need not carry counts.
            completed = status.get("NumberOfCompletedSuboperations", int(code == _SUCCESS))
            sent = max(sent, completed + status.get("NumberOfWarningSuboperations", 0))
            failed = max(failed, status.get("NumberOfFailedSuboperations", 0))
            if code in _PENDING and time.monotonic() > stop_at_s:
                association.abort()
                return Outcome(None, sent, failed)
        if self._receiver and code is not None:
            self._receiver.start_work(association)
        return Outcome(code, sent, failed)

    def _associated(self, method: Retrieval) -> Association:
        if self._association and self._association.is_established and self._opened_for == method:
            return self._association
        self.close()
        contexts = [build_context(model, PLAIN_SYNTAXES) for model in (FIND, RETRIEVE[method])]
        roles = []
        if method == "get":
            self._receiver = self._open_parts.enter_context(receiving(self._node))
            contexts += [build_context(sop_class, PLAIN_SYNTAXES) for sop_class in GET_CLASSES]
            contexts += [
                build_context(sop_class, syntax)
                for sop_class in GET_COMPRESSED_CLASSES
                for syntax in GET_COMPRESSED_SYNTAXES
            ]
            roles = [build_role(sop_class, scp_role=True) for sop_class in GET_CLASSES]
        association = open_association(
            self._node.settings,
            self._source,
            contexts,
            roles=roles,
            handlers=self._receiver.handlers if self._receiver else (),
            timeout_s=min(self._source.timeout_s, self._time_limit_s),
        )
        self._open_parts.callback(association.release)
        if not accepts(association, FIND):
            raise InputError(f"{self._source.label} does not offer Study Root C-FIND.")
        self._association, self._opened_for = association, method
        return association


def _identifier(level: str, keys: Mapping[str, Any]) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    if not all(str(value).isascii() for value in keys.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in keys.items():
        setattr(identifier, keyword, value)
    return identifier
