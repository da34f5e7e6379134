"""C-STORE to a peer."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pydicom import Dataset, uid
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from isowatch_services.core.network import NO_DELAY, application_entity
from isowatch_services.core.settings import Peer

CONNECT_TIMEOUT_S = 5
ANSWER_TIMEOUT_S = 30
_PLAIN_SYNTAXES: list[str] = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]


class RefusedError(Exception):
    """The peer is up, and will not take this object."""


@contextmanager
def associate(
    peer: Peer, own_title: str, kinds: Iterable[tuple[str, str]]
) -> Iterator[Association]:
    """`kinds` are pairs of SOP class and transfer syntax. Raises ConnectionError."""
    entity = application_entity(own_title)
    entity.connection_timeout = entity.acse_timeout = CONNECT_TIMEOUT_S
    entity.dimse_timeout = entity.network_timeout = ANSWER_TIMEOUT_S
    kinds = set(kinds)
    contexts = [build_context(sop_class, syntax) for sop_class, syntax in sorted(kinds)]
    contexts += [build_context(c, _PLAIN_SYNTAXES) for c in sorted({c for c, _ in kinds})]
    address = f"{peer.name} ({peer.ae_title} at {peer.host}:{peer.port})"
    try:
        association = entity.associate(
            peer.host, peer.port, contexts, peer.ae_title, evt_handlers=[NO_DELAY]
        )
    except (OSError, UnicodeError) as error:
        raise ConnectionError(f"{address} cannot be found: {error}.") from error
    if association.is_rejected:
        raise ConnectionRefusedError(
            f"{address} rejects the caller {own_title}. Check both AE titles."
        )
    if not (association.is_established or association.rejected_contexts):
        raise ConnectionError(f"{address} does not answer.")
    try:
        yield association
    finally:
        association.release()


def send(association: Association, dataset: Dataset) -> None:
    syntax = dataset.file_meta.TransferSyntaxUID
    accepted = [
        context.transfer_syntax[0]
        for context in association.accepted_contexts
        if context.abstract_syntax == dataset.SOPClassUID
    ]
    if not accepted:
        raise RefusedError(f"It does not accept {dataset.SOPClassUID.name}.")
    if not association.is_established:
        raise ConnectionError("The destination broke off the association.")
    try:
        if syntax.is_compressed and syntax not in accepted:
            dataset.decompress(generate_instance_uid=False)
        answer = association.send_c_store(dataset)
    except (AttributeError, ValueError) as error:
        raise RefusedError(f"It cannot be sent as {syntax.name}, or converted.") from error
    if "Status" not in answer:
        raise ConnectionError("The destination did not answer a C-STORE.")
    if answer.Status >> 8 == 0xA7:
        raise ConnectionError(f"The destination is out of resources (status {answer.Status:04X}).")
    if code_to_category(answer.Status) not in (STATUS_SUCCESS, STATUS_WARNING):
        raise RefusedError(f"It answered with status {answer.Status:04X}.")
