"""When a course's next chart review falls due."""

from dataclasses import dataclass
from datetime import date, timedelta

from isowatch.course.summary import Summary

MOST_FRACTIONS = 5
LONGEST_WAIT = timedelta(days=7)
SHORT_COURSE_FRACTIONS = 5
SHORT_COURSE = "Short course"


@dataclass(frozen=True)
class Due:
    day: date  # may lie ahead
    reason: str


def next_review(course: Summary) -> Due | None:
    """The earliest of the rules; None once a final review has seen everything."""
    if not course.fractions:
        return None
    last_day = course.earlier[-1].day if course.earlier else None
    if last_day and course.is_closed:
        has_news = course.gathered or course.removed
        return Due(last_day, "The record changed after the final review.") if has_news else None

    since = "the last review" if last_day else "the course began"
    unseen = [line for line in course.treated if line.key not in course.reviewed]
    rules = [
        Due((last_day or course.fractions[0].day) + LONGEST_WAIT, f"Seven days since {since}.")
    ]
    if len(unseen) >= MOST_FRACTIONS:
        rules.insert(0, Due(unseen[MOST_FRACTIONS - 1].day, f"Five fractions since {since}."))
    is_short = 1 < (course.planned_fractions or 0) <= SHORT_COURSE_FRACTIONS
    if is_short and unseen and len(unseen) == len(course.treated):
        when = "before the second fraction" if len(unseen) == 1 else "the second fraction is past"
        rules.insert(0, Due(unseen[0].day, f"{SHORT_COURSE}: {when}."))
    earliest = min(rules, key=lambda due: due.day)
    if course.is_complete:
        earliest = Due(min(earliest.day, course.treated[-1].day), "The course is complete.")
    # A late record must not make a review overdue from before the last one was signed.
    return Due(max(earliest.day, last_day or earliest.day), earliest.reason)
