"""`completeness`: whether a fraction has all that its plan and protocol call for, and no more."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from isowatch.chart.delivered import tallies
from isowatch.chart.fraction import Fraction, Purpose, Session
from isowatch.chart.objects import VISIT_GAP
from isowatch.checks.protocol import Imaging, Protocol
from isowatch.checks.verdict import Judgement, Verdict, flag, not_checked, worst

MATCH_COMES_WITHIN = timedelta(minutes=30)
_WEEK, _FRACTIONS_A_WEEK = timedelta(days=7), 5


def is_imaging_due(fraction: Fraction, earlier: Sequence[Fraction], protocol: Protocol) -> bool:
    if protocol.imaging in (Imaging.DAILY, Imaging.NONE):
        return protocol.imaging is Imaging.DAILY
    if protocol.imaging is Imaging.FIRST:
        return (fraction.number or 1) == 1
    last = next((f for f in reversed(earlier) if f.is_imaged and f.beams), None)
    if not (last and last.at and fraction.at):
        # The imaged one may lie before the first record that has come.
        known = len([f for f in earlier if f.beams])
        return (fraction.number or 1) <= known + 1 or known >= _FRACTIONS_A_WEEK - 1
    fractions_since = (fraction.number or 0) - (last.number or 0)
    return fraction.at.date() - last.at.date() >= _WEEK or fractions_since >= _FRACTIONS_A_WEEK


def awaits_match_until(fraction: Fraction) -> datetime | None:
    """A scan is sent while the therapists are still matching it."""
    waiting = [
        setup.scan.at + MATCH_COMES_WITHIN
        for setup in fraction.setups
        if setup.scan.at
        and not setup.beams
        and setup.match.matrix is None
        and not setup.match.registration
    ]
    return max(waiting, default=None)


def judge_completeness(
    fraction: Fraction,
    protocol: Protocol,
    *,
    imaging_due: bool,
    awaits_match: bool,
    has_later: bool,
) -> Judgement:
    found = [
        *_count(fraction),
        *fraction.group_doubts,
        *_meterset(fraction, has_later),
        *_slices(fraction),
        *_registrations(fraction, awaits_match),
        *(flag("unreadable", a.fault) for a in fraction.attachments if a.fault),
    ]
    for session in fraction.sessions if imaging_due else ():
        found += _imaging(session, protocol)
    if not fraction.beams:
        found.append(not_checked("No treatment record has come."))
    elif fraction.planned_fractions is None:
        found.append(not_checked("No plan says how many fractions there are to be."))
    imaged = "imaged" if fraction.is_imaged else "not due to be imaged"
    whole = f"Fraction {fraction.number} of {fraction.planned_fractions} was treated, and {imaged}."
    judgement = worst([*found, Judgement(Verdict.PASS, whole)]).with_notes(list(_notes(fraction)))
    numbers = {
        "fraction": fraction.number,
        "planned_fractions": fraction.planned_fractions,
        "delivered_mu": fraction.delivered_mu and round(fraction.delivered_mu, 1),
        "planned_mu": fraction.planned_mu and round(fraction.planned_mu, 1),
    }
    return replace(judgement, numbers=numbers)


def _count(fraction: Fraction) -> Iterator[Judgement]:
    number, planned = fraction.number, fraction.planned_fractions
    if number and planned and number > planned:
        yield flag("extra_fraction", f"This is fraction {number}, of a plan for {planned}.")


def _meterset(fraction: Fraction, has_later: bool) -> Iterator[Judgement]:
    found = list(tallies(fraction.plan, fraction.beams))
    if over := ", and ".join(str(tally) for tally in found if tally.is_over):
        yield flag("too_many_mu", f"The records show {over}.")
    if (short := ", and ".join(str(tally) for tally in found if tally.is_short)) and has_later:
        yield flag(
            "not_continued", f"The records show {short}; the course went on without the rest."
        )
    elif short:
        yield not_checked(f"The records show {short}; the rest has not come.")


def _slices(fraction: Fraction) -> Iterator[Judgement]:
    for scan, purpose in fraction.scans.items():
        name = "scan taken after treatment" if purpose is Purpose.AFTER else "scan"
        for source in scan.sources:
            results = source.results_of("region")
            for result in results:
                if result["status"] == "failed":
                    yield flag("unreadable", f"The {name} cannot be read. {result['reason']}")
                elif not result["complete"]:
                    yield flag("slices_missing", f"The {name} is not whole. {result['notes'][0]}")
            if source.broke_off:
                yield not_checked(f"The transfer of the {name} has not finished.")
            elif not results:
                yield not_checked(f"The slices of the {name} have not been counted.")


def _registrations(fraction: Fraction, awaits_match: bool) -> Iterator[Judgement]:
    for setup in fraction.setups:
        found, scan_at = setup.match.registration, setup.scan.at
        if found and found.fault and found.at and scan_at and found.at - scan_at > VISIT_GAP:
            yield not_checked("The scan's only registration is unreadable, and dated hours later.")
        if setup.match.matrix is not None or found:
            continue
        if awaits_match:
            yield not_checked("The scan's registration has not come yet.")
        elif fraction.plan or setup.beams:
            yield flag("no_registration", setup.match.doubt.replace("The scan", "The setup scan"))


def _imaging(session: Session, protocol: Protocol) -> Iterator[Judgement]:
    first = next(iter(session.unimaged_beams), None)
    if first is None:
        return

    def is_before(at: datetime | None) -> bool:
        return not (at and first.at) or at <= first.at

    if any(is_before(image.at) for image in session.planar_images):
        return
    evidence = [b.at for b in session.imaging_beams] + [r.at for r in session.loose_registrations]
    if any(map(is_before, evidence)):
        yield not_checked(
            "A record or a match shows that the patient was imaged, but no image has come."
        )
        return
    when = (
        "was treated with no image" if not session.scans else f"had {first.words} before any image"
    )
    yield flag(
        "not_imaged", f"The patient {when}, and the protocol's imaging is {protocol.imaging}."
    )


def _notes(fraction: Fraction) -> Iterator[str]:
    if len(fraction.sessions) > 1:
        yield f"It was interrupted, and given in {len(fraction.sessions)} parts."
    for beam in fraction.beams:
        for reason in beam.overrides:
            yield f"Override at {beam.words}: {reason}."
