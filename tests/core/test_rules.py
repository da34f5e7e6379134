import pytest

from isowatch.errors import InputError
from isowatch.formats.toml_files import validated
from isowatch.pipeline.routes import ROUTES
from isowatch_services.core.peers.rules import may_send, why_off
from isowatch_services.core.settings import Settings
from isowatch_services.core.settings.rules import ANALYSES
from isowatch_services.core.tables import Delivery, Job
from tests.support import scans
from tests.support.nodes import analysed, receive, rows

PACS = {"name": "PACS", "host": "127.0.0.1", "port": 1, "ae_title": "P"}
WEB = {"name": "web", "url": "https://pacs.example.org/dicomweb"}
RULES = Settings(
    destinations=[PACS, WEB],
    rules=[
        {"callers": ["Research"], "send_to": ["web"]},
        {"machines": ["TB1"], "kinds": ["site"], "run": True},
        {"machines": ["TB1"], "kinds": ["Check", "diaphragm"], "run": False, "send_to": []},
        {"callers": ["OLD"], "run": False},
    ],
).rules


@pytest.mark.parametrize(
    ("kind", "caller", "machine", "rule"),
    [
        ("motion", "RESEARCH", "tb1", 3),
        ("diaphragm", "LINAC", "TB1", 3),
        ("site", "OLD", "TB1", None),
        ("region", "LINAC", "TB1", None),
        ("motion", "LINAC", "TB2", None),
        ("region", "old", "", 4),
        ("object", "OLD", "", None),
    ],
)
def test_the_first_rule_that_speaks_of_running_decides(kind, caller, machine, rule):
    reason = why_off(RULES, kind, caller=caller, machine=machine)

    assert reason == (rule and f"Rule {rule} in the settings switches it off.")


@pytest.mark.parametrize(
    ("kind", "caller", "expected"),
    [("fraction", "RESEARCH", ["web"]), ("fraction", "LINAC", []), ("region", "", ["PACS", "web"])],
)
def test_the_first_rule_that_names_destinations_decides(kind, caller, expected):
    asked = {"caller": caller, "machine": "TB1"}

    assert [name for name in ("PACS", "web") if may_send(RULES, kind, name, **asked)] == expected


def test_a_rule_may_name_a_machine_by_its_alias():
    settings = Settings(
        machines=[{"name": "TB1", "aliases": ["OBI-1"]}],
        rules=[{"machines": ["obi-1"], "send_to": []}],
    )
    asked = {"caller": "", "machine": settings.clinic.machine_name("OBI-1")}

    assert not may_send(settings.rules, "region", "PACS", **asked)


def test_every_analysis_can_be_named():
    assert set(ROUTES) - {"object"} <= set(ANALYSES)


@pytest.mark.parametrize("backend", ["sqlite"])
def test_the_node_follows_them(make_node):
    off = make_node(rules=[{"callers": ["LINAC"], "kinds": ["region"], "run": False}])
    receive(off, scans.cbct()[:1])
    assert rows(off, Job, Job.task == "region") == []

    node = make_node(destinations=[PACS, WEB], rules=[{"callers": ["LINAC"], "send_to": ["web"]}])
    analysed(node, scans.cbct())
    assert {delivery.destination for delivery in rows(node, Delivery)} == {"web"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rules": [{"kinds": ["region"]}]}, r"rules\[1\]: a rule needs run"),
        ({"rules": [{"run": False}]}, "switch off everything"),
        ({"rules": [{"kinds": ["regoin"], "run": False}]}, r"rules\[1\].kinds.*use region"),
        (
            {"rules": [{"send_to": ["pax"]}], "destinations": [PACS]},
            "no destination 'pax'; use pacs",
        ),
        ({"destinations": [{"name": "a", "host": "h"}]}, "give port and ae_title"),
        ({"destinations": [PACS | WEB]}, "either url, or host"),
        ({"destinations": [WEB | {"url": "http://pacs/", "token": "t"}]}, "starts with https"),
        ({"destinations": [WEB | {"url": "https://me:pw@pacs/"}]}, "use username and password"),
        ({"listener": {"tls_port": 2762}}, r"needs \[tls\]"),
        ({"listener": {"tls_only": True}}, "give tls_port"),
        ({"tls": {"key": "node.key"}}, "both certificate and key"),
        ({"sources": [PACS | {"retrieve": "fetch"}]}, r"sources\[1\].retrieve.*'move' or 'get'"),
        ({"sources": [PACS | {"at": [2]}]}, r"sources\[1\].*02:00"),
    ],
)
def test_a_mistake_in_the_networks_settings_names_its_key(settings, cause):
    with pytest.raises(InputError, match=cause):
        validated(Settings, settings, "isowatch.toml")
