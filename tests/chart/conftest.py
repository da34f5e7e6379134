import pytest

from tests.support.paper_chart import PaperChart


@pytest.fixture
def chart(tmp_path):
    return PaperChart(tmp_path)
