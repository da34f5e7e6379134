"""Storage commitment reports, on an association of our own."""

import logging
from datetime import timedelta

from pynetdicom import build_context, build_role
from pynetdicom.sop_class import (  # type: ignore[attr-defined]
    StorageCommitmentPushModel,
    StorageCommitmentPushModelInstance,
)
from sqlalchemy import delete, select

from isowatch.errors import InputError
from isowatch_services.core.node import Node
from isowatch_services.core.peers import commitments
from isowatch_services.core.peers.callers import find_caller
from isowatch_services.core.peers.network import PLAIN_SYNTAXES
from isowatch_services.core.settings import Peer
from isowatch_services.core.tables import now
from isowatch_services.core.tables.exchange import Commitment
from isowatch_services.core.work import jobs
from isowatch_services.exchange.associations import open_association, released

GIVEN_UP_AFTER = timedelta(days=3)  # a machine that has no report keeps its copy, and asks again

log = logging.getLogger(__name__)


def report_commitment(node: Node, lease: jobs.Lease) -> None:
    """One report a run, so that deliveries get their turn."""
    title = lease.task.removeprefix("commit ")
    theirs = Commitment.ae_title == title
    with node.database.write() as db:
        expired = delete(Commitment).where(theirs, Commitment.asked_at < now() - GIVEN_UP_AFTER)
        if db.connection().execute(expired).rowcount:
            log.warning("A commitment report to %r is given up.", title)
        waiting = db.scalars(select(Commitment.id).where(theirs).order_by(Commitment.id)).all()
        # Each attempt takes another, so that one which always fails holds up no other.
        chosen = (
            db.get(Commitment, waiting[(lease.attempt - 1) % len(waiting)]) if waiting else None
        )
    if chosen:
        _report(node, chosen)
        commitments.forget(node, chosen.id)
    with node.database.write() as db:
        jobs.finish(db, lease, again_at=now() if len(waiting) > 1 else None)


def _report(node: Node, commitment: Commitment) -> None:
    title = commitment.ae_title
    caller = find_caller(node.settings.listener.callers, title, commitment.address)
    if not (caller and caller.port):
        raise InputError(
            f"{title} did not wait for its commitment report. List it in [[listener.callers]]"
            " with the port on which it takes reports."
        )
    peer = Peer(
        name="The caller", host=commitment.address, port=caller.port, ae_title=title, tls=caller.tls
    )
    context = build_context(StorageCommitmentPushModel, PLAIN_SYNTAXES)
    role = build_role(StorageCommitmentPushModel, scp_role=True)
    # Reached first: while it is away, no retry need read the files again.
    with released(open_association(node.settings, peer, [context], roles=[role])) as association:
        event_type, report = commitments.report_on(node, commitment)
        if not association.is_established:
            raise ConnectionError(f"{peer.label} does not take commitment reports.")
        answer, _ = association.send_n_event_report(
            report, event_type, StorageCommitmentPushModel, StorageCommitmentPushModelInstance
        )
    if answer.get("Status") != 0:
        raise ConnectionError(f"{peer.label} did not acknowledge a commitment report.")
