"""Which series get which analysis, and what else each analysis reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from isowatch.formats.header import Header, Role
from isowatch.formats.inventory import DicomFile
from isowatch.pipeline.delivery_context import context_of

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


ROUTES = {
    route.kind: route
    for route in [
        Route("region", "imaging", Role.CBCT, "isowatch.pipeline.region", body_contour_sources),
        Route("projection", "imaging", Role.PROJECTION, "isowatch.pipeline.projection"),
        Route("diaphragm", "imaging", Role.PROJECTION, "isowatch.pipeline.diaphragm"),
        Route("compton", "pg", Role.COMPTON, "isowatch.pipeline.compton", context_of, True),
        Route("pgt", "pg", Role.PGT, "isowatch.pipeline.pgt", context_of, True),
        Route("object", "imaging", Role.UNREADABLE, "isowatch.pipeline.unreadable"),
    ]
}
ANALYSED_ROLES = tuple(route.subject for route in ROUTES.values())


def routes_for(role: Role) -> list[Route]:
    return [route for route in ROUTES.values() if route.subject is role]
