import re

import pytest

from isowatch.errors import InputError
from isowatch_services.cli.commands.init import TEMPLATE
from isowatch_services.core.settings import load_settings
from isowatch_services.core.settings.node import unused_variables

PACS = '[[destinations]]\nname = "pacs"\nhost = "h"\nport = 1\nae_title = "P"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "isowatch.toml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "isowatch.toml")

    return load


def test_the_defaults_stay_on_loopback_and_beside_the_file(load, tmp_path):
    settings = load("")

    assert (settings.listener.host, settings.dashboard.host) == ("127.0.0.1", "127.0.0.1")
    assert settings.data_dir == tmp_path / "isowatch-data"
    assert settings == load(TEMPLATE.read_text())


def test_every_example_in_the_template_is_valid(load):
    settings = load(re.sub(r"^# (\[|\w+ = )", r"\1", TEMPLATE.read_text(), flags=re.M))

    assert settings.destinations[1].regions == {"pelvis"}
    assert settings.detectors[0].commissioned_on.year == 2027


def test_a_file_from_notepad_with_other_letter_case_reads_the_same(load):
    typed = PACS.replace("destinations", "Destinations").replace("ae_title", "AE-Title")

    assert load((typed + 'Send = ["SR", "Seg"]').replace("\n", "\r\n"), "utf-8-sig") == load(PACS)


@pytest.mark.parametrize("variable", ["ISOWATCH_LISTENER_AE_TITLE", "ISOWATCH_LISTENER__AE_TITLE"])
def test_a_variable_overrides_one_key_of_the_file(load, monkeypatch, variable):
    monkeypatch.setenv(variable, "FROM_ENV")

    listener = load('[listener]\nport = 104\nae_title = "FROM_FILE"').listener

    assert (listener.port, listener.ae_title) == (104, "FROM_ENV")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[listener]\nprot = 1", "listener: there is no key 'prot'; use port"),
        ("datadir = 'x'", "there is no key 'datadir'; use data_dir"),
        ("_env_file = 'x'", "there is no key"),
        ("[listener]\nport = 1\nPort = 2", "'port' is given twice"),
        ("[listener]\nport = 70000", "listener.port: .* 65535"),
        ("[listener]\nport = true", "listener: port cannot be true"),
        ("[listener]\nae_title = 'SEVENTEEN_LETTERS'", "listener.ae_title: .* 1 to 16"),
        ("[listener]\nhost = '0.0.0.0'", "serves only known callers"),
        ("[dashboard]\nhost = '0.0.0.0'", "behind_tls_proxy"),
        ("time_zone = 'Mars/Olympus'", "time_zone"),
        ("time_zone = 'new york'", "time_zone: .*America/New_York"),
        ("time_zone = 'Europe'", "time_zone: .*whole name"),
        ("data_dir = ''", "data_dir: it is empty"),
        ("[dashboard]\nport = 11112", "dashboard.port is the listener's"),
        (PACS.replace('"h"', '"pacs:104"'), r"destinations\[1\].host: .*own key"),
        (PACS + PACS, "2 are named 'pacs'"),
        (PACS + "regions = ['hip']", r"destinations\[1\].regions.*'pelvis'"),
        (PACS.replace("[[destinations]]", "[destinations]"), r"\[\[sections\]\]"),
        ("[[detectors]]\nname = 'a'\ncommissioned_by = 'x'", "give both"),
        ("data_dir = C:\\data", "is not TOML.*line 1"),
    ],
)
def test_a_mistake_names_its_key(load, text, cause):
    with pytest.raises(InputError, match=cause):
        load(text)


@pytest.mark.parametrize(
    ("variable", "cause"),
    [("ISOWATCH_LISTENER_PORT", "integer"), ("ISOWATCH_WATCHED_FOLDERS", "a list is JSON")],
)
def test_a_mistake_in_a_variable_names_it(load, monkeypatch, variable, cause):
    monkeypatch.setenv(variable, "/srv")

    with pytest.raises(InputError, match=f"with {variable}: .*{cause}"):
        load("")


def test_a_mistyped_variable_is_told_from_a_settings_own(monkeypatch):
    for name in ("DATADIR", "DATA_DIR", "LISTENER_PORT", "CONFIG"):
        monkeypatch.setenv(f"ISOWATCH_{name}", "1")

    assert unused_variables() == ["ISOWATCH_DATADIR"]
