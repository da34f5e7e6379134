"""How a series stands, in one word and one sentence. Only a check that passed is green."""

from dataclasses import dataclass
from enum import StrEnum

from isowatch.geometry.anatomy import Region
from isowatch.pipeline.wording import headline, sentence
from isowatch_services.core.reviews import NOT_A_PATIENT, standing_review
from isowatch_services.core.tables import Delivery, Result, Review, Series


class State(StrEnum):
    """The most pressing first."""

    FLAG = "flag"
    FAILED = "failed"
    UNCERTAIN = "uncertain"
    INCOMPLETE = "incomplete"
    NOT_CHECKED = "not checked"
    WAITING = "waiting"
    RESEARCH = "research"
    CORRECTED = "corrected"
    PASS = "pass"
    # These two describe, and judge nothing.
    LABELLED = "labelled"
    MEASURED = "measured"

    @property
    def rank(self) -> int:
        return list(State).index(self)


@dataclass(frozen=True)
class Shown:
    result: Result
    state: State
    headline: str
    sentence: str
    review: Review | None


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
        not shown or any(job.is_open for job in series.jobs),
        [d for result in series.results for d in result.deliveries if not d.sent_at],
    )


def region_words(region: str) -> str:
    return "not a patient" if region == NOT_A_PATIENT else Region(region).words


def show(result: Result) -> Shown:
    review = standing_review(result)
    body = result.body
    said = sentence(body)
    if result.series.unfinished:
        said = f"The sender broke off or has not finished, so slices may be missing. {said}"
    if review and review.corrected_region:
        said = f"The model gave: {headline(body)}. {said}"
        return Shown(result, State.CORRECTED, region_words(review.corrected_region), said, review)
    return Shown(result, _state(result), headline(body), said, review)


def _state(result: Result) -> State:
    body = result.body
    if body["status"] != "ok":
        return State(body["status"])
    if body.get("research"):
        return State.RESEARCH
    if body["kind"] == "check":
        return State[body["verdict"].upper()]
    if body["kind"] == "region":
        return (
            State.LABELLED
            if body["complete"] and not result.series.unfinished
            else State.INCOMPLETE
        )
    return State.MEASURED
