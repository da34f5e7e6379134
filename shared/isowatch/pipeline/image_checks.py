"""A fraction's scans against its plan: `alignment`, `identity`, `site` and `anatomy`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from isowatch.chart.couch_checks import implied_match
from isowatch.chart.fraction import Fraction, Session, Setup
from isowatch.chart.objects import PatientRecord, Plan, Scan
from isowatch.checks import images
from isowatch.checks.images import ImageMeasurement, Reference, SiteFacts
from isowatch.checks.protocol import Protocol
from isowatch.checks.verdict import Check, Judgement, Verdict, not_applicable, not_checked, worst
from isowatch.geometry.anatomy import NO_PATIENT_REASON, Region
from isowatch.geometry.rigid import rigid
from isowatch.geometry.volume import Vector, Volume
from isowatch.pictures import checks as pictures
from isowatch.pipeline.scan_comparison import Comparer, PlanImage, load_scan

Draw = Callable[[Reference, Volume, ImageMeasurement, Judgement], bytes]

_DRAW: dict[Check, Draw] = {
    Check.ALIGNMENT: pictures.draw_alignment,
    Check.IDENTITY: pictures.draw_identity,
    Check.SITE: pictures.draw_site,
    Check.ANATOMY: pictures.draw_anatomy,
}
IMAGE_CHECKS = tuple(_DRAW)


@dataclass(frozen=True)
class Outcome:
    judgement: Judgement
    scan: Scan | None = None
    draw: Callable[[], bytes] | None = None  # called only for a result that is new


def worst_outcome(outcomes: Sequence[Outcome]) -> Outcome:
    judgement = worst([outcome.judgement for outcome in outcomes])
    alike = [outcome for outcome in outcomes if outcome.judgement.verdict is judgement.verdict]
    chosen = max(alike, key=lambda outcome: outcome.judgement.value or 0)
    shown = chosen if chosen.draw else next((o for o in outcomes if o.draw), chosen)
    return Outcome(judgement, chosen.scan or shown.scan, shown.draw)


@dataclass(frozen=True, eq=False)
class Look:
    """One scan compared with one plan's image."""

    scan: Scan
    image: PlanImage | None
    measured: ImageMeasurement
    match: NDArray[np.float64] | None = None

    def outcome(self, check: Check, judgement: Judgement) -> Outcome:
        image = self.image
        if image is None or self.measured.obstacle:
            return Outcome(judgement, self.scan)

        def draw() -> bytes:
            return _DRAW[check](image.load(), load_scan(self.scan), self.measured, judgement)

        return Outcome(judgement, self.scan, draw)


@dataclass(frozen=True, eq=False)
class SetupImages:
    """The image checks of one set-up. Nothing is registered before a check asks for it."""

    setup: Setup
    session: Session
    fraction: Fraction
    record: PatientRecord
    protocol: Protocol
    comparer: Comparer

    @cached_property
    def is_drawn_on(self) -> bool:
        """The day's plan was made on this very scan, so the two cannot disagree."""
        plan = self.session.plan
        return plan is not None and self.record.reference_of(plan) is self.setup.scan

    @cached_property
    def matched(self) -> Look:
        setup = self.setup
        return self._look(setup.scan, self.session.plan, setup.isocentre_mm, setup.match.matrix)

    @cached_property
    def against_original(self) -> Look:
        """A plan adapted to a wrong patient would fit them, so ask the scheduled plan's CT."""
        original = self.fraction.adapted_from
        if original is None and self.is_drawn_on:
            cause = "The plan was made on this scan, and no earlier plan has come to compare with."
            return Look(self.setup.scan, None, ImageMeasurement(obstacle=cause))
        if original is None:
            return self.matched
        return self._look(self.setup.scan, original, next(iter(original.isocentres_mm), None), None)

    @cached_property
    def verification(self) -> Look | None:
        scan, plan = self.setup.verification, self.session.plan
        match = implied_match(self.setup, plan) if plan else None
        return (
            self._look(scan, plan, self.setup.isocentre_mm, match)
            if scan and match is not None
            else None
        )

    @property
    def is_verified(self) -> bool:
        look = self.verification
        return bool(
            look and images.judge_alignment(look.measured, self.protocol).verdict is Verdict.PASS
        )

    @property
    def _seems_displaced(self) -> bool:
        """On the verification scan, if the couch stayed where it was for that scan."""
        scan, isocentre_mm = self.setup.verification, self.setup.isocentre_mm
        if not (scan and scan.isocentre_mm and isocentre_mm):
            return False
        unmoved = rigid(np.subtract(isocentre_mm, scan.isocentre_mm))
        look = self._look(scan, self.session.plan, isocentre_mm, unmoved)
        return images.judge_alignment(look.measured, self.protocol).verdict is Verdict.FLAG

    def alignment(self) -> Outcome:
        setup = self.setup
        if self.is_drawn_on:
            by_match = Outcome(
                not_applicable("The plan was adapted on the day's scan."), setup.scan
            )
        elif setup.match.matrix is None and self.matched.image:
            by_match = self.matched.outcome(Check.ALIGNMENT, not_checked(setup.match.doubt))
        else:
            by_match = self._judged(Check.ALIGNMENT, self.matched)
        if setup.verification is None:
            return by_match
        by_scan = self._judged(Check.ALIGNMENT, self.verification) if self.verification else None
        if by_scan is None and by_match.judgement.verdict is Verdict.PASS and self._seems_displaced:
            doubt = (
                "A later scan has no match, and shows the patient off the isocentre. Without"
                " couch values it is unknown whether the couch was moved after it."
            )
            return replace(
                by_match, judgement=not_checked(doubt).with_notes([by_match.judgement.reason])
            )
        if by_scan is None or by_scan.judgement.verdict is Verdict.NOT_CHECKED:
            cause = by_scan.judgement.reason if by_scan else "Its place on the couch is unknown."
            return _noted(by_match, f"The verification scan was not measured. {cause}")
        # The last scan before the beam shows how the patient was treated.
        first, last = by_match.judgement, by_scan.judgement
        if first.verdict is Verdict.PASS and last.verdict is Verdict.PASS:
            return _noted(by_match, f"On the verification scan: {last.reason}")
        by_scan = replace(
            by_scan, judgement=replace(last, reason=f"On the verification scan: {last.reason}")
        )
        if first.verdict is Verdict.FLAG and last.verdict is Verdict.PASS:
            return _noted(by_scan, f"Corrected before the beam: {first.reason}")
        return by_scan

    def identity(self) -> Outcome:
        first, scan = self._judged(Check.IDENTITY, self.against_original), self.setup.verification
        if scan is None:
            return first
        # An unmatched scan is not always a verification: the patient may have been off the couch.
        look = self.verification or self._look(
            scan, self.session.plan, self.setup.isocentre_mm, None
        )
        last = self._judged(Check.IDENTITY, look)
        return worst_outcome([first, last]) if last.judgement.verdict is Verdict.FLAG else first

    def site(self) -> Outcome:
        look, plan = self.against_original, self.session.plan
        labels = [r for source in self.setup.scan.sources for r in source.results_of("region")]
        sure = [label for label in labels if label["status"] == "ok"]
        shown = [name for label in sure for name in (label["region"], *label["also_shows"])]
        frames = [
            result
            for image in self.session.planar_images
            for result in image.origin.source.results_of("projection")
        ]
        classes = [result["region"] for result in frames if result["status"] == "ok"]
        # Only a reviewer gives projections that reason.
        doubted = frames if sure else (*labels, *frames)
        facts = SiteFacts(
            scan_regions=tuple(map(Region, dict.fromkeys(shown))),
            scan_is_phantom=bool(
                plan and any(r.get("reason") == NO_PATIENT_REASON for r in doubted)
            ),
            planned_region=self.comparer.planned_site(look.image).region if look.image else None,
            declared=plan.site_text if plan else "",
            imaging_protocol=self.setup.scan.protocol_text,
        )
        measured = None if look.measured.obstacle else look.measured
        judgement = worst(
            [
                images.judge_site(measured, replace(facts, projection_class=c))
                for c in classes or [None]
            ]
        )
        if judgement.verdict is Verdict.NOT_CHECKED and look.measured.obstacle:
            judgement = not_checked(look.measured.obstacle)
        return look.outcome(Check.SITE, judgement)

    def anatomy(self, earlier: Sequence[ImageMeasurement]) -> Outcome:
        if self.fraction.adapted_from or self.is_drawn_on:
            return Outcome(
                not_applicable("The plan was adapted to the day's anatomy."), self.setup.scan
            )
        judgement = images.judge_anatomy(self.matched.measured, earlier, self.protocol)
        return self.matched.outcome(Check.ANATOMY, judgement)

    def _judged(self, check: Check, look: Look) -> Outcome:
        if check is Check.IDENTITY:
            return look.outcome(check, images.judge_identity(look.measured))
        return look.outcome(check, images.judge_alignment(look.measured, self.protocol))

    def _look(
        self,
        scan: Scan,
        plan: Plan | None,
        isocentre_mm: Vector | None,
        match: NDArray[np.float64] | None,
    ) -> Look:
        image = PlanImage.of(plan, isocentre_mm, self.record)
        if isinstance(image, str):
            cause = self.record.faults.get(self.session.plan_uid, image)
            return Look(scan, None, ImageMeasurement(obstacle=cause))
        return Look(scan, image, self.comparer.measure(image, scan, match, self.protocol), match)


def _noted(outcome: Outcome, note: str) -> Outcome:
    return replace(outcome, judgement=outcome.judgement.with_notes([note]))
