"""One patient's series as checked fractions. `analyze` and the node both run this."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from isowatch.chart import people
from isowatch.chart.assembly import assemble
from isowatch.chart.clinic import Clinic
from isowatch.chart.fraction import Course
from isowatch.chart.objects import PatientRecord, Source
from isowatch.formats.patient_record import read_patient_record
from isowatch.models import StoredModel
from isowatch.pipeline.fraction_checks import Context, FractionChecks
from isowatch.pipeline.scan_comparison import Comparer


@dataclass(frozen=True)
class AssembledChart:
    record: PatientRecord
    courses: list[Course]

    @classmethod
    def of(cls, sources: Sequence[Source], clinic: Clinic) -> "AssembledChart":
        record = read_patient_record(sources, clinic)
        return cls(record, assemble(record, clinic))

    @property
    def held(self) -> set[people.Token]:
        return people.held_tokens(self.record)

    @property
    def lacking(self) -> set[people.Token]:
        fractions = (fraction for course in self.courses for fraction in course.fractions)
        return set().union(*(people.lacking_tokens(f, self.record) for f in fractions))

    def checks(self, context: Context) -> Iterator[tuple[Course, FractionChecks]]:
        """Nothing is measured until a fraction's outcomes are asked for."""
        for course in self.courses:
            earlier: list[FractionChecks] = []
            last_treated = max((i for i, f in enumerate(course.fractions) if f.beams), default=0)
            for index, fraction in enumerate(course.fractions):
                # Fractions whose plan is unknown need not be of one course.
                history = tuple(earlier) if course.plan_uids else ()
                earlier.append(
                    FractionChecks(fraction, history, index < last_treated, self.record, context)
                )
                yield course, earlier[-1]


def checkable_fractions(
    sources: Iterable[Source],
    clinic: Clinic,
    region_model: StoredModel | None,
    is_commissioned: Callable[[str], bool] = lambda _machine: False,
) -> list[FractionChecks]:
    """Those of any number of patients that have an image and a plan, or a record."""
    by_id, by_patient = defaultdict(list), defaultdict(list)
    for source in sources:
        by_id[source.header.patient_id].append(source)
    for patient_id, own in by_id.items():
        for source, issuer in zip(own, people.issuers_of([s.header for s in own]), strict=True):
            by_patient[issuer, patient_id].append(source)
    charts = [AssembledChart.of(by_patient[patient], clinic) for patient in sorted(by_patient)]
    holders = Counter(token for chart in charts for token in chart.held)
    comparer = Comparer({}, region_model)
    return [
        checks
        for chart in charts
        for _, checks in chart.checks(
            Context(clinic, comparer, None, holders.keys() & chart.lacking, is_commissioned)
        )
        if _has_something_to_check(checks)
    ]


def _has_something_to_check(checks: FractionChecks) -> bool:
    fraction = checks.fraction
    # Without an ID, the other files may be anyone's.
    has_plans = checks.record.plans if checks.first_source.header.patient_id else fraction.plan
    return bool(fraction.beams or (fraction.is_imaged and (has_plans or checks.strangers)))
