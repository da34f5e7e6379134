"""The pages that describe the network say what the code does."""

import re
from typing import get_args

import pytest

from isowatch_services.core.settings import load_settings
from isowatch_services.core.settings.peers import Sendable
from isowatch_services.exchange.documents import SOP_CLASSES
from ops import conformance

CONNECTING = conformance.PAGE.with_name("connecting.md").read_text()


def test_the_conformance_statement_is_current():
    assert conformance.PAGE.read_text() == conformance.current_page(), (
        "Run python -m ops.conformance"
    )


def test_all_that_a_destination_can_ask_for_has_its_class():
    assert set(SOP_CLASSES) == set(get_args(get_args(Sendable)[0]))


@pytest.mark.parametrize(
    "example", re.findall(r"```toml\n(.*?)```", CONNECTING, re.S), ids=lambda text: text.split()[0]
)
def test_each_example_of_connecting_is_valid(example, tmp_path):
    (tmp_path / "example.toml").write_text(example)
    (tmp_path / "empty.toml").touch()

    assert load_settings(tmp_path / "example.toml") != load_settings(tmp_path / "empty.toml")
