import pytest

from tests.support.aria import Aria


@pytest.fixture
def aria():
    return Aria()
