"""Which series get which analysis, and what else each analysis reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from isowatch.formats.header import Header, Role
from isowatch.formats.inventory import DicomFile

# The kinds of object that one series' analysis can draw on from the rest of a patient's record.
RELATED_ROLES = (Role.STRUCTURE_SET, Role.REGISTRATION, Role.PLAN, Role.COMPTON, Role.PGT)


@dataclass(frozen=True)
class Route:
    kind: str
    queue: str
    subject: Role
    # By name, so that the listener can route without importing the analyses.
    analysis: str
    # Given a series and the patient's objects of RELATED_ROLES, those that the analysis reads.
    related: Callable[[Header, Sequence[DicomFile]], list[DicomFile]] = lambda _series, _all: []
    uses_detector: bool = False


def body_contour_sources(scan: Header, candidates: Sequence[DicomFile]) -> list[DicomFile]:
    """The structure set with the scan's body contour, then the registration that leads to it."""

    def on_frame(role: Role, frame_uids: set[str]) -> list[DicomFile]:
        found = [c for c in candidates if c.header.role is role]
        found = [c for c in found if frame_uids.intersection(c.header.frame_uids)]
        return sorted(found, key=lambda c: (str(c.header.acquired_at or ""), c.header.sop_uid))

    if same_frame := on_frame(Role.STRUCTURE_SET, set(scan.frame_uids)):
        return [same_frame[-1]]
    for registration in on_frame(Role.REGISTRATION, set(scan.frame_uids)):  # the online match first
        if planned := on_frame(Role.STRUCTURE_SET, set(registration.header.frame_uids)):
            return [planned[-1], registration]
    return []


def plan_and_reference(delivery: Header, candidates: Sequence[DicomFile]) -> list[DicomFile]:
    """The plan, and this beam's delivery that it names, or else its first on this detector."""

    def setting(header: Header) -> tuple[object, ...]:
        return header.role, header.plan_uid, header.beam, header.machine.casefold()

    def is_reference(other: Header) -> bool:
        if delivery.reference_uid:
            return delivery.reference_uid == other.sop_uid != delivery.sop_uid
        return 0 < (other.fraction or 0) < (delivery.fraction or 0)

    plans = [c for c in candidates if c.header.role is Role.PLAN]
    alike = [c for c in candidates if setting(c.header) == setting(delivery)]
    references = sorted(
        (c for c in alike if is_reference(c.header)),
        key=lambda c: (c.header.fraction or 0, str(c.header.acquired_at), c.header.sop_uid),
    )
    return [plan for plan in plans if plan.header.sop_uid == delivery.plan_uid] + references[:1]


ROUTES = {
    route.kind: route
    for route in [
        Route("region", "imaging", Role.CBCT, "isowatch.pipeline.region", body_contour_sources),
        Route("compton", "pg", Role.COMPTON, "isowatch.pipeline.compton", plan_and_reference, True),
        Route("pgt", "pg", Role.PGT, "isowatch.pipeline.pgt", plan_and_reference, True),
        Route("object", "imaging", Role.UNREADABLE, "isowatch.pipeline.unreadable"),
    ]
}
ANALYSED_ROLES = tuple(route.subject for route in ROUTES.values())


def routes_for(role: Role) -> list[Route]:
    return [route for route in ROUTES.values() if route.subject is role]
