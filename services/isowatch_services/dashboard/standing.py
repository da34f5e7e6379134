"""How a series or a fraction stands, in a word and a sentence. Only a pass is green."""

from dataclasses import dataclass
from enum import StrEnum

from isowatch.checks.verdict import Verdict
from isowatch.geometry.anatomy import Region
from isowatch.pipeline.wording import headline, sentence
from isowatch_services.core.review.reviews import standing_review
from isowatch_services.core.review.standing import Severity, open_analyses
from isowatch_services.core.tables import Delivery, Result, Review, Series


class State(StrEnum):
    """The most pressing first."""

    FLAG = "flag"
    FAILED = "failed"
    UNCERTAIN = "uncertain"
    INCOMPLETE = "incomplete"
    NOT_CHECKED = "not checked"
    WAITING = "waiting"  # a series, for its analysis
    PENDING = "pending"  # a fraction, for its checks
    RESEARCH = "research"
    CORRECTED = "corrected"
    PASS = "pass"
    # These describe, and judge nothing.
    LABELLED = "labelled"
    MEASURED = "measured"
    NOT_APPLICABLE = "not applicable"

    @property
    def rank(self) -> int:
        return _RANKS[self]

    @property
    def is_doubtful(self) -> bool:
        return self in (State.FAILED, State.UNCERTAIN, State.INCOMPLETE, State.NOT_CHECKED)


_RANKS = {state: rank for rank, state in enumerate(State)}


@dataclass(frozen=True)
class Shown:
    result: Result
    state: State
    headline: str
    sentence: str
    review: Review | None

    @property
    def region(self) -> str | None:
        return (self.review and self.review.corrected_region) or self.result.body.get("region")


@dataclass(frozen=True)
class Standing:
    series: Series
    results: list[Shown]  # the current ones, the most pressing first
    is_waiting: bool
    undelivered: list[Delivery]

    @property
    def state(self) -> State:
        """A rerun hides no flag."""
        is_flagged = any(shown.state is State.FLAG for shown in self.results)
        return State.WAITING if self.is_waiting and not is_flagged else self.results[0].state

    @property
    def has_open_flag(self) -> bool:
        return any(shown.state is State.FLAG and not shown.review for shown in self.results)

    @property
    def is_reviewed(self) -> bool:
        return not self.is_waiting and all(shown.review for shown in self.results)

    @property
    def pictured(self) -> Result | None:
        return next((s.result for s in self.results if s.result.digest_of("picture")), None)


def standing_of(series: Series) -> Standing:
    shown = [show(result) for result in series.results if not result.superseded_at]
    return Standing(
        series,
        sorted(shown, key=lambda item: item.state.rank),
        not shown or bool(open_analyses(series)),
        [d for result in series.results for d in result.deliveries if not d.sent_at],
    )


def state_of_fraction(severity: int, is_pending: bool, is_stalled: bool) -> State:
    """A rerun hides no flag, and leaves nothing green."""
    if severity >= Severity.FLAG:
        return State.FLAG
    if is_stalled:
        return State.FAILED
    if is_pending:
        return State.PENDING
    if severity == Severity.PASS:
        return State.PASS
    return State.FAILED if severity == Severity.FAILED else State.NOT_CHECKED


def region_words(region: str) -> str:
    return Region(region).words if region in tuple(Region) else region.replace("_", " ")


def show(result: Result) -> Shown:
    review = standing_review(result)
    body = result.body
    said = sentence(body)
    if _is_unfinished(result):
        said = f"The sender broke off or has not finished, so slices may be missing. {said}"
    if review and review.corrected_region:
        said = f"The model gave: {headline(body)}. {said}"
        return Shown(result, State.CORRECTED, region_words(review.corrected_region), said, review)
    return Shown(result, _state(result), headline(body), said, review)


def _is_unfinished(result: Result) -> bool:
    return result.series is not None and result.series.unfinished


def _state(result: Result) -> State:
    body = result.body
    if body.get("verdict") == Verdict.FLAG:
        return State.FLAG
    if body["status"] != "ok":
        return State(body["status"])
    if body.get("research"):
        return State.RESEARCH
    if body["kind"] == "check":
        return State[body["verdict"].upper()]
    if not body.get("complete", True) or _is_unfinished(result):
        return State.INCOMPLETE
    return State.LABELLED if body.get("region") else State.MEASURED
