import json
import socket
from contextlib import ExitStack
from datetime import timedelta

import pytest
from aiosmtpd.controller import Controller
from click.testing import CliRunner
from pydicom import uid

from isowatch_services.cli.doctor import host, machines
from isowatch_services.cli.doctor.institution import servers
from isowatch_services.cli.main import main
from isowatch_services.core.node import open_existing_node
from isowatch_services.core.settings import Settings
from isowatch_services.core.tables import Activation, Chart, Commissioning, Fraction, Result, now
from tests.support import institution
from tests.support.aria import Aria
from tests.support.certificates import Authority
from tests.support.programs import free_ports
from tests.support.servers import Archive, write_config


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    """The exit status, and each subject's findings as one text."""
    monkeypatch.setattr(host, "ROUTES", {"region": host.ROUTES["region"]})  # the others load slowly

    def examine(**settings):
        for section, port in zip(("listener", "dashboard"), free_ports(2), strict=True):
            settings[section] = {"port": port} | settings.get(section, {})
        config = write_config(tmp_path, **settings)
        config.chmod(0o644)  # as an editor leaves it
        done = CliRunner().invoke(main, ["doctor", "--config", str(config), "--json"])
        report, said = json.loads(done.stdout), {}
        assert report["ok"] == (done.exit_code == 0)
        for finding in report["findings"]:
            line = "{status}: {detail}\n".format(**finding)
            said[finding["subject"]] = said.get(finding["subject"], "") + line
        return done.exit_code, said

    return examine


def test_a_new_config_passes_and_no_node_is_made(doctor, tmp_path):
    status, said = doctor()

    assert status == 0
    assert {"config", "disk", "permissions", "database", "broker", "model region"} < said.keys()
    assert [path.name for path in tmp_path.iterdir()] == ["isowatch.toml"]


def test_a_mistake_in_the_config_is_the_one_finding(doctor):
    status, said = doctor(listener={"prot": 1})

    assert (status, list(said)) == (1, ["config"])
    assert "use port" in said["config"]


def test_each_fault_of_the_host_is_named_and_no_password_shown(doctor, tmp_path):
    database, broker, taken, taken_too = free_ports(4)
    with socket.create_server(("127.0.0.1", taken)), socket.create_server(("127.0.0.1", taken_too)):
        status, said = doctor(
            database_url=f"postgresql://me:hunter2@127.0.0.1:{database}/isowatch",
            broker_url=f"redis://:hunter2@127.0.0.1:{broker}/0",
            min_free_mb=2**40,
            watched_folders=["absent"],
            listener={"port": taken},
            dashboard={"port": taken_too},
            tls=Authority(tmp_path).settings("node", not_after=now() - timedelta(days=1)),
        )

    assert status == 1
    for subject in ("database", "broker", "disk", "watched folder", "listener", "tls.certificate"):
        assert said[subject].startswith("failed")
    assert "Change dashboard.host or dashboard.port" in said["dashboard"]
    assert "isowatch.toml; chmod 600" in said["permissions"]
    assert "hunter2" not in str(said)


def test_an_open_store_and_a_lost_model_fail(doctor, tmp_path):
    node = open_existing_node(write_config(tmp_path))
    node.store.root.chmod(0o755)
    with node.database.write() as db:
        db.add(Activation(kind="region", machine="tb1", name="tuned", version="0" * 12))

    _, said = doctor()

    assert "failed: Other users can open" in said["permissions"]
    assert said["model region"].startswith("ok")
    assert said["model region on tb1"].startswith("failed")


def test_each_peer_is_tried_and_sent_nothing(doctor):
    pacs, old, off = Archive("pacs"), Archive("old"), Archive("off")
    aria, unaware = Aria(), Aria("unaware")
    with (
        pacs.running([uid.ComprehensiveSRStorage, uid.SegmentationStorage]),
        old.running([uid.SecondaryCaptureImageStorage]),
        aria.running(ISOWATCH=free_ports(1)[0]),
        unaware.running(),
    ):
        _, said = doctor(
            destinations=[pacs.destination, old.destination, off.destination],
            sources=[aria.source | {"every_minutes": 10}, unaware.source],
            listener={"callers": [{"ae_title": "LINAC"}]},
        )

    assert said["destination pacs"].startswith("ok")
    assert (
        'refuses seg, sr. An archive that takes only images needs "capture"'
        in said["destination old"]
    )
    assert "does not answer" in said["destination off"]
    assert "offers C-MOVE.\nwarning: The listener would refuse" in said["source aria"]
    assert "move destination ISOWATCH" in said["source unaware"]
    assert "only by hand" in said["source unaware"]
    assert pacs.received == []


def test_the_hospitals_servers_are_tried_and_sent_no_message(doctor, tmp_path, monkeypatch):
    class Mailbox:
        async def handle_RCPT(self, _server, _session, _envelope, address, _options):
            return "550 Unknown" if address.startswith("gone") else "250 OK"

        async def handle_DATA(self, *_):
            messages.append("mail")

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (mail_port, syslog_port), base = free_ports(2), institution.BASE
    certificates = institution.Certificates(tmp_path / "certificates")
    mail = Controller(Mailbox(), "127.0.0.1", mail_port)
    with (
        institution.openldap(tmp_path, certificates, {"it": "pw"}, {"physics": ["it"]}) as ports,
        institution.webhook() as hook,
        institution.syslog(syslog_port, "tcp") as messages,
        ExitStack() as stack,
    ):
        mail.start()
        stack.callback(mail.stop)
        ldap = {"url": f"ldap://127.0.0.1:{ports[0]}", "base_dn": base}
        ldap |= {"bind_dn": f"cn=it (staff),{base}", "bind_password": "pw"}
        settings = {
            "ldap": ldap | {"reviewer_groups": f"cn=physics,{base}"},
            "audit": {
                "syslog_host": "127.0.0.1",
                "syslog_port": syslog_port,
                "syslog_transport": "tcp",
            },
            "notify": {
                "mail_to": ["physics@example.org", "gone@example.org"],
                "mail_from": "isowatch@example.org",
                "smtp_host": "127.0.0.1",
                "smtp_port": mail_port,
                "smtp_security": "none",
                "webhook_url": hook.url,
            },
        }
        _, said = doctor(**settings)
        (mistyped,) = servers(Settings(ldap=ldap | {"viewer_groups": f"cn=fysics,{base}"}))
    away = list(servers(Settings(**settings)))

    assert all(said[name].startswith("ok") for name in ("directory", "webhook", "audit repository"))
    assert said["mail server"] == "warning: 127.0.0.1 refuses mail to gone@example.org.\n"
    assert messages == hook.received == []
    assert (mistyped.status, mistyped.detail[:9]) == ("failed", "cn=fysics")
    assert [finding.status for finding in away] == ["failed"] * 4
    assert "the-secret" not in str([said, away])


def test_it_says_which_checks_each_machines_data_supports(make_node):
    node = make_node(machines=[{"name": "Idle"}])
    chart = Chart(key="k", patient_key="k", patient_id="P1", issuer="", patient_name="")

    def fraction(machine, alignment, reason="", days_ago=0, **more):
        at = now() - timedelta(days=days_ago)
        checks = [("alignment", alignment, None), ("motion", "not_applicable", None)]
        checks.append(("alignment", "pass", now()))
        common = {"analysis": "chart", "kind": "check", "part": "", "inputs": []}
        results = [
            Result(check_name=c, verdict=v, superseded_at=s, body={"reason": reason}, **common)
            for c, v, s in checks
        ]
        return Fraction(
            name="f", chart=chart, at=at, day=at.date(), machine=machine, results=results, **more
        )

    with node.database.write() as db:
        db.add_all([fraction("TB1", "pass"), fraction("TB1", "flag")])
        db.add_all(
            [
                fraction("TB1", "not_checked", days_ago=40),
                fraction("XVI", "pass", is_clinical=False),
            ]
        )
        db.add_all([fraction("XVI", "not_checked", r) for r in ("kV pair", "private", "private")])
        for machine, word in [("tb1", True), ("XVI", True), ("XVI", False)]:
            db.add(Commissioning(machine=machine, physicist="p", note="", is_commissioned=word))

    found = machines.support(node, 30)

    assert [(m["machine"], m["commissioned"], m["fractions"]) for m in found] == [
        ("Idle", False, 0),
        ("TB1", True, 2),
        ("XVI", False, 3),
    ]
    assert [m["checks"]["alignment"]["supported"] for m in found[1:]] == ["yes", "no"]
    lines = [finding.detail for finding in machines.findings(found, 30)]
    assert "alignment: checked in 0 of 3. Mostly: private" in lines
    assert "motion: not applicable." in lines
