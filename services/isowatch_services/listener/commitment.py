"""Taking requests for storage commitment, and reporting on the same association."""

import logging
from io import BytesIO
from typing import Any
from weakref import WeakKeyDictionary

from pynetdicom import evt
from pynetdicom.dimse_messages import N_EVENT_REPORT_RSP
from pynetdicom.dimse_primitives import N_EVENT_REPORT
from pynetdicom.dsutils import encode
from pynetdicom.events import Event
from sqlalchemy.exc import SQLAlchemyError

from isowatch.formats.dicom import text
from isowatch_services.core.node import Node
from isowatch_services.core.peers import commitments
from isowatch_services.core.peers.callers import find_caller
from isowatch_services.core.tables.exchange import Commitment
from isowatch_services.core.work import jobs

ACCEPTED, INVALID_ARGUMENT, NO_SUCH_ACTION, RESOURCE_LIMIT = 0x0000, 0x0115, 0x0123, 0x0213
_REQUEST_COMMITMENT = 1
_ACKNOWLEDGED_WITHIN_S = 30

log = logging.getLogger(__name__)


class Committer:
    def __init__(self, node: Node) -> None:
        self._node = node
        # For each association, the commitments by the ID of the message that reported them.
        self._reported: WeakKeyDictionary[Any, dict[int, int]] = WeakKeyDictionary()
        self.handlers: list[Any] = [(evt.EVT_N_ACTION, self._take_request)]

    def _take_request(self, event: Event) -> tuple[int, None]:
        if event.action_type != _REQUEST_COMMITMENT:
            return NO_SUCH_ACTION, None
        requestor, request = event.assoc.requestor, event.action_information
        items = request.get("ReferencedSOPSequence", [])
        if len(items) > commitments.MAX_OBJECTS:
            return RESOURCE_LIMIT, None
        commitment = Commitment(
            transaction_uid=text(request, "TransactionUID"),
            ae_title=requestor.ae_title,
            address=requestor.address,
            objects=[
                [text(item, "ReferencedSOPClassUID"), text(item, "ReferencedSOPInstanceUID")]
                for item in items
            ],
        )
        if not (commitment.transaction_uid and items and all(map(all, commitment.objects))):
            return INVALID_ARGUMENT, None
        callers = self._node.settings.listener.callers
        caller = find_caller(callers, requestor.ae_title, requestor.address)
        calls_back = bool(caller and caller.port)
        try:
            with self._node.database.write() as db:
                db.add(commitment)
                due_at = jobs.after(0 if calls_back else _ACKNOWLEDGED_WITHIN_S)
                jobs.request(db, jobs.EXCHANGE_QUEUE, f"commit {commitment.ae_title}", due_at)
        except SQLAlchemyError as error:
            log.error("A request for commitment cannot be kept: %s", type(error).__name__)
            return RESOURCE_LIMIT, None
        if not calls_back:
            self._report_after_the_answer(event, commitment)
        return ACCEPTED, None

    def _report_after_the_answer(self, event: Event, commitment: Commitment) -> None:
        """In the association's own thread, and without waiting for the acknowledgement.

        `send_n_event_report` would take the caller's next C-STORE for its answer, and would leave
        a release unanswered.
        """
        association, context = event.assoc, event.context
        messages: Any = association.dimse
        send = messages.send_msg
        if association not in self._reported:
            association.bind(evt.EVT_DIMSE_RECV, self._note_acknowledgement)
        message_id = commitment.id % 2**16
        self._reported.setdefault(association, {})[message_id] = commitment.id

        def answer_and_report(answer: object, context_id: int) -> None:
            messages.send_msg = send
            send(answer, context_id)
            report = N_EVENT_REPORT()
            report.MessageID = message_id
            report.AffectedSOPClassUID = event.request.RequestedSOPClassUID  # type: ignore[union-attr]
            report.AffectedSOPInstanceUID = event.request.RequestedSOPInstanceUID  # type: ignore[union-attr]
            report.EventTypeID, information = commitments.report_on(self._node, commitment)
            syntax = context.transfer_syntax
            encoded = encode(information, syntax.is_implicit_VR, syntax.is_little_endian)
            report.EventInformation = BytesIO(encoded or b"")
            if association.dul.peek_next_pdu() is None:  # neither released nor aborted meanwhile
                send(report, context_id)

        messages.send_msg = answer_and_report

    def _note_acknowledgement(self, event: Event) -> None:
        if isinstance(event.message, N_EVENT_REPORT_RSP):
            answer = event.message.command_set
            commitment_id = self._reported[event.assoc].pop(answer.MessageIDBeingRespondedTo, None)
            if commitment_id and answer.Status == ACCEPTED:
                commitments.forget(self._node, commitment_id)
