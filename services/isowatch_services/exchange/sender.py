"""C-STORE to a peer."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from pydicom import Dataset
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from isowatch_services.core.peers.network import PLAIN_SYNTAXES
from isowatch_services.core.settings import Peer, Settings
from isowatch_services.exchange.associations import open_association, released

# Raises RefusedError for this object, or ConnectionError for every object.
Send = Callable[[Dataset], None]


class RefusedError(Exception):
    """The peer is up, and will not take this object."""


@contextmanager
def storing(
    settings: Settings, peer: Peer, kinds: Iterable[tuple[str, str]], own_title: str | None = None
) -> Iterator[Send]:
    """`kinds` are pairs of SOP class and transfer syntax. Raises ConnectionError."""
    kinds = set(kinds)
    contexts = [build_context(sop_class, syntax) for sop_class, syntax in sorted(kinds)]
    contexts += [build_context(c, PLAIN_SYNTAXES) for c in sorted({c for c, _ in kinds})]
    with released(open_association(settings, peer, contexts, own_title=own_title)) as association:
        yield partial(_send, association)


def _send(association: Association, dataset: Dataset) -> None:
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
