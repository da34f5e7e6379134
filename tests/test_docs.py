"""The manual's links lead somewhere, its commands exist, and its examples run."""

import re
import shlex
from pathlib import Path

import click
import pytest

from isowatch_services.cli.main import main
from tests.support import scans

ROOT = Path(__file__).parents[1]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("shared/isowatch/models/*/CARD.md")),
]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_known(words):
    command = main
    while isinstance(command, click.Group) and words and re.fullmatch("[a-z]+", words[0]):
        if (command := command.commands.get(words.pop(0))) is None:
            return False
    names = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
    return {word for word in words if word.startswith("--")} <= {"--help", *names}


def test_each_link_leads_to_a_page_and_a_heading():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")

    assert broken == []


def test_each_command_and_option_exists():
    calls = []
    for page in PAGES:
        calls += re.findall(r"`isowatch\s([^`|]+)`", prose(page))
        for _, block in BLOCK.findall(page.read_text()):
            calls += re.findall(r"^isowatch (.+)", block.replace("\\\n", ""), re.M)

    assert len(calls) > 50
    assert [call for call in calls if not is_known(shlex.split(call, comments=True))] == []


def test_the_librarys_examples_find_what_was_simulated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scans.save(scans.cbct(), tmp_path / "export")
    names = {}

    for _, example in BLOCK.findall((ROOT / "docs" / "library.md").read_text()):
        exec(example, names)

    assert names["item"].result["region"] == "pelvis"
    assert names["label"].region == names["plan"].region
    assert names["alignment"].verdict == "flag"
    assert names["alignment"].value == pytest.approx(15, abs=2)
    assert names["breathing"].period_s == pytest.approx(names["kv_scan"].breathing.period_s, abs=1)
    assert names["delivery"].details()["range_mm"] == pytest.approx(155, abs=20)
    assert names["shifts"].shift_mm.mean() == pytest.approx(10, abs=3)
