"""The eight checks of one fraction."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial

from isowatch.chart import completeness, corrections, couch_checks, people, plan_checks
from isowatch.chart.breathing import breathing_of
from isowatch.chart.clinic import Clinic
from isowatch.chart.fraction import Fraction, Session, Setup
from isowatch.chart.objects import Origin, PatientRecord, Source
from isowatch.chart.protocols import protocol_for
from isowatch.checks.motion import Breathing, judge_motion
from isowatch.checks.protocol import Protocol
from isowatch.checks.shift import Correction, judge_shift
from isowatch.checks.verdict import Check, Judgement, Verdict, not_applicable, not_checked
from isowatch.geometry.anatomy import Region
from isowatch.pipeline import fraction_pictures as pictures
from isowatch.pipeline.image_checks import Outcome, SetupImages, worst_outcome
from isowatch.pipeline.scan_comparison import Comparer, PlanImage, PlannedSite

_OF_A_PATIENT = (Check.IDENTITY, Check.SITE, Check.ANATOMY, Check.MOTION, Check.COMPLETENESS)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Context:
    """What the checks need to know besides the patient's own objects."""

    clinic: Clinic
    comparer: Comparer
    now: datetime | None = None  # on the clinic's clock; None where nothing more will come
    held_by_others: Collection[people.Token] = ()
    is_commissioned: Callable[[str], bool] = lambda _machine: False
    why_off: Callable[[str, Source, str], str | None] = lambda _check, _source, _machine: None


@dataclass(frozen=True, eq=False)
class FractionChecks:
    fraction: Fraction
    earlier: Sequence["FractionChecks"]  # of its course
    has_later: bool
    record: PatientRecord
    context: Context

    @property
    def first_source(self) -> Source:
        scans = [setup.scan.origin for setup in self.fraction.setups]
        return next(iter([*scans, *self.fraction.origins()])).source

    @cached_property
    def is_clinical(self) -> bool:
        plan, patient_id = self.fraction.plan, self.first_source.header.patient_id
        return (plan is None or plan.is_clinical) and not self.context.clinic.is_qa_patient(
            patient_id
        )

    @cached_property
    def plan_image(self) -> PlanImage | None:
        plan = self.fraction.adapted_from or self.fraction.plan
        own = [s.isocentre_mm for s in self.fraction.setups if not self.fraction.adapted_from]
        image = PlanImage.of(
            plan, next(iter([*own, *(plan.isocentres_mm if plan else ())]), None), self.record
        )
        return None if isinstance(image, str) else image

    @cached_property
    def site(self) -> PlannedSite:
        return (
            self.context.comparer.planned_site(self.plan_image)
            if self.plan_image
            else PlannedSite()
        )

    @cached_property
    def region(self) -> Region | None:
        """The plan's, or failing that what the scan shows."""
        labels = [
            r for scan in self.fraction.scans for r in scan.origin.source.results_of("region")
        ]
        shown = (Region(label["region"]) for label in labels if label["status"] == "ok")
        return self.site.region or next(shown, None)

    @cached_property
    def protocol(self) -> Protocol:
        return protocol_for(
            self.fraction, self.site.region, self.site.has_markers, self.context.clinic
        )

    @cached_property
    def images(self) -> list[SetupImages]:
        return [self._images(setup, s) for s in self.fraction.sessions for setup in s.setups]

    @cached_property
    def abandoned_images(self) -> list[SetupImages]:
        return [self._images(setup, s) for s in self.fraction.sessions for setup in s.abandoned]

    @property
    def awaits_match_until(self) -> datetime | None:
        until, now = completeness.awaits_match_until(self.fraction), self.context.now
        # A machine's clock may be far ahead, and must not put a flag off for that long.
        is_soon = until and now and now < until <= now + 2 * completeness.MATCH_COMES_WITHIN
        return until if is_soon else None

    @cached_property
    def strangers(self) -> list[Judgement]:
        lacking = people.lacking_tokens(self.fraction, self.record)
        return list(people.judge_strangers(lacking, self.context.held_by_others))

    @cached_property
    def reference_origins(self) -> list[Origin]:
        """The plans, with the structure sets and images that they were made on."""
        origins = []
        for plan in filter(None, (self.fraction.plan, self.fraction.adapted_from)):
            parts = (
                plan,
                self.record.structure_sets.get(plan.structure_set_uid),
                self.record.reference_of(plan),
            )
            origins += [part.origin for part in parts if part]
        return origins

    @cached_property
    def correction(self) -> Correction | None:
        found = [
            corrections.correction_of(s.setups[0], s) for s in self.fraction.sessions if s.setups
        ]
        return next(
            (correction for correction in found if isinstance(correction, Correction)), None
        )

    @cached_property
    def breathing(self) -> Breathing | None:
        return breathing_of(self.fraction.sessions[0])

    def outcomes(self) -> Iterator[tuple[Check, Outcome]]:
        for check in Check:
            if cause := self.why_not_applicable(check):
                yield check, Outcome(not_applicable(cause))
                continue
            try:
                outcome = worst_outcome(list(getattr(self, f"_{check}")()))
            except OSError:
                raise  # the disk's fault, which passes
            except Exception as error:  # one check must not cost the patient all the others
                log.exception("The %s check raised.", check)
                outcome = Outcome(not_checked(f"The check stopped with {type(error).__name__}."))
            yield check, outcome

    def why_not_applicable(self, check: Check) -> str | None:
        if check in self.protocol.skip:
            return f"The protocol {self.protocol.name} leaves it out."
        if check in _OF_A_PATIENT and not self.is_clinical:
            return "This is QA, not a patient's treatment."
        return self.context.why_off(check, self.first_source, self.fraction.machine)

    def _alignment(self) -> Iterator[Outcome]:
        yield from self._each_setup(SetupImages.alignment)

    def _identity(self) -> Iterator[Outcome]:
        yield from self._each_setup(SetupImages.identity)
        origins = [*self.reference_origins, *self.fraction.origins()]
        yield from map(Outcome, [*people.judge_people(origins), *self.strangers])

    def _site(self) -> Iterator[Outcome]:
        yield from self._each_setup(SetupImages.site)

    def _anatomy(self) -> Iterator[Outcome]:
        ct = self.plan_image and self.plan_image.ct
        earlier = [
            checks.images[0].matched.measured
            for checks in self.earlier
            if checks.images and not checks.fraction.adapted_from
            if ct and checks.plan_image and checks.plan_image.ct is ct
        ]
        yield from (images.anatomy(earlier) for images in self.images)
        if not self.images:
            yield from self._without_scan()

    def _applied(self) -> Iterator[Outcome]:
        yield from map(Outcome, plan_checks.judge_plans(self.fraction, self.record))
        for images in self.images:
            verified = images.is_verified
            judgement = couch_checks.judge_applied(
                images.setup, images.session.plan, self.protocol, verified
            )
            yield Outcome(judgement, images.setup.scan, pictures.couch(judgement))
        for session in self.fraction.sessions:
            beams = session.unimaged_beams
            images_at = [image.at for image in session.planar_images if image.at]
            # An image between the beams is a reason to move the couch.
            if (
                session.plan
                and beams
                and not (beams[0].at and any(at > beams[0].at for at in images_at))
            ):
                among = couch_checks.judge_among_beams(beams, session.plan, self.protocol)
                yield from (
                    Outcome(j, draw=pictures.couch(j)) for j in among if j.verdict is Verdict.FLAG
                )
        yield from self._without_scan()

    def _shift(self) -> Iterator[Outcome]:
        earlier = [
            (checks.fraction, checks.correction)
            for checks in self.earlier
            if checks.correction and checks.fraction.plan_uid == self.fraction.plan_uid
        ]
        for session in self.fraction.sessions:
            for setup in session.setups:
                judgement, correction = self._judge_shift(setup, session, [c for _, c in earlier])
                if correction:
                    abandoned = [
                        self._judge_shift(first, session, [])[0] for first in session.abandoned
                    ]
                    days = [*earlier, (self.fraction, correction)]
                    yield Outcome(
                        judgement.with_notes(_corrected(abandoned)),
                        setup.scan,
                        partial(pictures.shifts, days, self.protocol),
                    )
                else:
                    yield Outcome(judgement, setup.scan)
        if not self.images:
            yield from self._without_scan()

    def _judge_shift(
        self, setup: Setup, session: Session, earlier: list[Correction]
    ) -> tuple[Judgement, Correction | None]:
        if self.fraction.adapted_from:
            return not_applicable("The plan was adapted to where the patient lay."), None
        correction = corrections.correction_of(setup, session)
        if isinstance(correction, str):
            return not_checked(correction), None
        return judge_shift(correction, earlier, self.protocol), correction

    def _motion(self) -> Iterator[Outcome]:
        if self.site.region not in (None, Region.THORAX_ABDOMEN) and not self.protocol.breath_hold:
            yield Outcome(not_applicable(f"The plan is for the {self.site.region.words}."))
        elif self.breathing:
            alike = self._comparable_in_breathing(self.breathing)
            days = [(c.fraction, c.breathing) for c in (*alike, self) if c.breathing]
            is_first = not alike and bool(self.earlier or (self.fraction.number or 1) == 1)
            judgement = judge_motion(
                self.breathing, [b for _, b in days[:-1]], self.protocol, is_first=is_first
            )
            yield Outcome(judgement, draw=pictures.breathing(days, judgement))
        elif any(session.planar_images for session in self.fraction.sessions):
            yield Outcome(not_checked("No breathing trace was found in the day's kV images."))
        elif self.images or self._is_imaging_due:
            yield Outcome(not_checked("No kV projections have come, so the breathing is unknown."))
        else:
            yield from self._without_scan()

    def _comparable_in_breathing(self, today: Breathing) -> Sequence["FractionChecks"]:
        """A held level is measured from the isocentre, so a new one starts a new baseline."""
        if not (self.protocol.breath_hold or any(dome.is_held for dome in today.domes.values())):
            return self.earlier
        return [checks for checks in self.earlier if checks._isocentres == self._isocentres]

    @property
    def _isocentres(self) -> tuple[object, ...]:
        plan = self.fraction.adapted_from or self.fraction.plan
        return (self.record.frame_of(plan), plan.isocentres_mm) if plan else ()

    def _completeness(self) -> Iterator[Outcome]:
        judgement = completeness.judge_completeness(
            self.fraction,
            self.protocol,
            imaging_due=self._is_imaging_due,
            awaits_match=bool(self.awaits_match_until),
            has_later=self.has_later,
        )
        yield Outcome(judgement, draw=pictures.visit(self.fraction))

    @cached_property
    def _is_imaging_due(self) -> bool:
        earlier = [checks.fraction for checks in self.earlier]
        return completeness.is_imaging_due(self.fraction, earlier, self.protocol)

    def _images(self, setup: Setup, session: Session) -> SetupImages:
        return SetupImages(
            setup, session, self.fraction, self.record, self.protocol, self.context.comparer
        )

    def _each_setup(self, judge: Callable[[SetupImages], Outcome]) -> Iterator[Outcome]:
        abandoned = [judge(images).judgement for images in self.abandoned_images]
        for outcome in (*map(judge, self.images), *self._without_scan()):
            yield replace(outcome, judgement=outcome.judgement.with_notes(_corrected(abandoned)))

    def _without_scan(self) -> Iterator[Outcome]:
        """What there is to say of beams, or of a visit, that no CBCT came before."""
        for session in self.fraction.sessions:
            if session.setups and not session.unimaged_beams:
                continue
            if session.planar_images and not session.setups:
                yield Outcome(
                    not_checked(
                        "Only planar images, such as a kV pair, have come; a CBCT is needed."
                    )
                )
            elif session.beams and not self._is_imaging_due:
                yield Outcome(
                    not_applicable(
                        f"No image was due: the protocol's imaging is {self.protocol.imaging}."
                    )
                )
            elif session.scans and session.beams:
                yield Outcome(
                    not_checked(f"No CBCT came before {session.unimaged_beams[0].words}.")
                )
            else:
                yield Outcome(not_checked("No CBCT has come."))


def _corrected(abandoned: Sequence[Judgement]) -> list[str]:
    flags = [judgement for judgement in abandoned if judgement.verdict is Verdict.FLAG]
    return [f"On an earlier scan, and corrected before the beam: {flag.reason}" for flag in flags]
