"""Which of a patient's objects a prompt-gamma delivery is read with."""

from collections.abc import Sequence

from isowatch.formats.header import Header, Role
from isowatch.formats.inventory import DicomFile

_SPARE_REFERENCES = 2  # for when the first cannot be read


def context_of(delivery: Header, candidates: Sequence[DicomFile]) -> list[DicomFile]:
    found = plan_of(delivery, candidates), original_of(delivery, candidates)
    return list(dict.fromkeys([*filter(None, found), *references_of(delivery, candidates)]))


def plan_of(delivery: Header, candidates: Sequence[DicomFile]) -> DicomFile | None:
    plans = (c for c in candidates if c.header.role is Role.PLAN)
    return next((plan for plan in plans if plan.header.sop_uid == delivery.plan_uid), None)


def references_of(delivery: Header, candidates: Sequence[DicomFile]) -> list[DicomFile]:
    """This beam's delivery that it names, or else its first ones on this detector."""

    def is_reference(other: Header) -> bool:
        if delivery.reference_uid:
            return delivery.reference_uid == other.sop_uid != delivery.sop_uid
        return 0 < (other.fraction or 0) < (delivery.fraction or 0)

    alike = [c for c in candidates if _setting(c.header) == _setting(delivery)]
    return sorted((c for c in alike if is_reference(c.header)), key=_order)[: 1 + _SPARE_REFERENCES]


def original_of(delivery: Header, candidates: Sequence[DicomFile]) -> DicomFile | None:
    """An earlier fraction, or its own reference, with the very same events: a stale export."""
    copies = [
        c
        for c in candidates
        if delivery.acquisition_uid and c.header.acquisition_uid == delivery.acquisition_uid
        if (c.header.fraction or 0) < (delivery.fraction or 0)
        or c.header.sop_uid == delivery.reference_uid
    ]
    return min(copies, key=_order, default=None)


def _setting(header: Header) -> tuple[object, ...]:
    return header.role, header.plan_uid, header.beam, header.machine.casefold()


def _order(file: DicomFile) -> tuple[int, str, str]:
    return file.header.fraction or 0, str(file.header.acquired_at), file.header.sop_uid
