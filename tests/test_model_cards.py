"""A card goes out in the wheel without the manual, so it repeats the manual's headline figures."""

import re

import pytest

from isowatch.models import open_shipped_model
from tests.support.programs import REPOSITORY


def card_of(kind):
    return (open_shipped_model(kind).path / "CARD.md").read_text()


@pytest.mark.parametrize("kind", ["region", "projection", "diaphragm"])
def test_a_card_is_of_the_shipped_weights(kind):
    assert card_of(kind).partition("\n")[0].endswith(open_shipped_model(kind).version)


@pytest.mark.parametrize(
    ("kind", "page"), [("region", "region"), ("diaphragm", "diaphragm-figures")]
)
def test_a_cards_table_agrees_with_the_manual(kind, page):
    figures = re.findall(r"\| (\d[\d.–]*)", card_of(kind))
    manual = (REPOSITORY / "docs" / f"{page}.md").read_text()

    assert len(figures) >= 5
    assert [figure for figure in figures if figure not in manual] == []
