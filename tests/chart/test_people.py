import pytest

from isowatch.chart.people import is_same_name
from isowatch.pipeline.chart import checkable_fractions
from isowatch.pipeline.fraction_results import results_of
from tests.support.charts import clinic
from tests.support.paper_chart import at


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("Doe^Jane", "DOE^JANE^^^", True),
        ("Doe^Jane", "Doe, Jane", True),
        ("Doe^Jane^Mary", "Doe^Jane^M", True),
        ("Doe^Jane^^Mrs", "Doe^Jane^Mary", True),
        ("Müller^Jürgen", "MUELLER^JUERGEN", True),
        ("Müller^José", "MULLER^JOSE", True),
        ("O'Neil^Ann-Marie", "ONEIL^ANNMARIE", True),
        ("Yamada^Taro=山田^太郎", "=山田^太郎", True),
        ("Doe^Jane", "", True),
        ("Doe^Jane", "Doe^John", False),
        ("Doe^Jane^M", "Doe^Jane^Anne", False),
        ("Patient^1", "Patient^12", False),
        ("山田^太郎", "山田^次郎", False),
        ("Yamada^Taro=", "Suzuki^Taro=", False),
    ],
)
def test_names_may_differ_in_form_only(first, second, is_same):
    assert is_same_name(first, second) is is_same_name(second, first) is is_same


@pytest.mark.parametrize(
    ("keyword", "value", "findings"),
    [
        ("PatientName", "Roe^Jane", ["name"]),
        ("PatientBirthDate", "19500302", ["birth_date"]),
        ("PatientBirthDate", "", []),
    ],
)
def test_a_scan_must_name_the_plans_patient(chart, keyword, value, findings):
    setattr(chart.fraction(chart.plan(), 0, 1), keyword, value)

    assert chart.last("identity")["findings"] == findings


@pytest.mark.parametrize("names_its_plan", [True, False])
def test_a_scan_under_another_id_is_flagged_for_both_patients(chart, names_its_plan):
    plan = chart.plan()
    scan = chart.scan(at(), plan if names_its_plan else None)
    chart.match(scan, at(0, 3))
    chart.record(chart.beams(plan, at(0, 10), 1))
    scan.PatientID = "P2"

    fractions = checkable_fractions(chart.sources(), clinic(), None)

    identities = [
        r.body for checks in fractions for r in results_of(checks) if r.part == "identity"
    ]
    found = {(body["patient_id"], *body["findings"]) for body in identities}
    assert found == {("P1", "patient_id"), ("P2", "patient_id")}


def test_without_an_id_a_scan_is_not_taken_for_the_only_plans(chart):
    chart.plan()
    chart.scan(at())
    for dataset in chart.objects:
        dataset.PatientID = ""

    assert checkable_fractions(chart.sources(), clinic(), None) == []
