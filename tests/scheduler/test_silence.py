from datetime import UTC

import pytest

from isowatch_services.scheduler import silence
from tests.support.charts import checked, fractions
from tests.support.paper_chart import PaperChart, at


@pytest.fixture
def treated(make_node, tmp_path):
    chart = PaperChart(tmp_path)
    plan = chart.plan()

    def on(day, **checks):
        node = make_node(time_zone="UTC", checks=checks)
        checked(node, [chart.record(chart.beams(plan, at(day), day + 1))])
        return node

    return on


def silences(node, day, hours):
    silence.tick(node, at(day, 60 * hours).replace(tzinfo=UTC))
    return [fraction for fraction in fractions(node) if fraction.chart_id is None]


@pytest.mark.parametrize("backend", ["sqlite"])
@pytest.mark.parametrize(("holidays", "first_day_missed"), [([], 7), (["2026-06-08"], 8)])
def test_weekends_and_holidays_are_no_silence(treated, holidays, first_day_missed):
    node = treated(4, holidays=holidays)  # a Friday

    assert silences(node, first_day_missed, 1) == []
    assert len(silences(node, first_day_missed, 3)) == 1


def test_a_silence_is_flagged_once_and_stays_when_the_machine_is_back(treated):
    node = treated(0)
    (flagged,) = silences(node, 1, 3)

    assert (flagged.verdict, flagged.checks["completeness"]["findings"]) == (
        "flag",
        ["machine_silent"],
    )
    assert len(silences(node, 2, 3)) == 1
    assert [row.id for row in silences(treated(3), 3, 1)] == [flagged.id]


def test_data_that_was_only_late_takes_the_flag_back(treated):
    assert silences(treated(0), 1, 3)

    assert silences(treated(1), 1, 4) == []
