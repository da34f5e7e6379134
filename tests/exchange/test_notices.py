import hmac
import json
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from sqlalchemy import update

from isowatch_services.core.review import notifications
from isowatch_services.core.tables import Fraction, Job, now
from isowatch_services.core.tables.access import Notification
from isowatch_services.core.work.worker import run_job
from isowatch_services.exchange import dispatch
from isowatch_services.scheduler import telling
from tests.support import institution
from tests.support.audit_rows import Audited, sqlite_only
from tests.support.nodes import rows, skip_waits
from tests.support.programs import free_ports
from tests.support.review_rows import flag

DASHBOARD = {"public_url": "https://isowatch.example.org"}


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with institution.webhook() as server:
        yield server


def queued(node, fraction_id):
    with node.database.write() as db:
        notifications.queue(db, node.settings, db.get(Fraction, fraction_id))
    return fraction_id


def treated(course, day=None, **checks):
    return queued(course.node, course.treat(day or now().date(), **checks))


def tell(node, *, waited=True):
    if waited:
        with node.database.write() as db:
            db.execute(update(Notification).values(due_at=now()))
    telling.tick(node)
    skip_waits(node)
    for job in rows(node, Job):
        run_job(node, job.id, dispatch)


def test_a_lasting_flag_is_posted_once_with_a_link_and_nothing_of_the_patient(make_node, hook):
    node = make_node(dashboard=DASHBOARD, notify={"webhook_url": hook.url, "webhook_secret": "k"})
    course = Audited(node, "ID4711")
    fraction = treated(course, site=flag("Mrs Doe's left breast."))
    tell(node, waited=False)
    assert hook.received == []

    tell(node)
    course.judge(fraction, site=flag(value=9.1))
    queued(node, fraction)
    tell(node)

    ((headers, body),) = hook.received
    link = f"https://isowatch.example.org/fractions/{fraction}"
    text = f"Flag of site on TB1: {link}"
    assert json.loads(body) == {
        "id": 1,
        "checks": ["site"],
        "machine": "TB1",
        "link": link,
        "text": text,
    }
    assert headers["X-Isowatch-Signature"] == f"sha256={hmac.digest(b'k', body, 'sha256').hex()}"

    course.judge(fraction, shift=flag())
    queued(node, fraction)
    tell(node)
    assert json.loads(hook.received[1][1])["checks"] == ["shift"]


@sqlite_only
def test_nobody_hears_of_a_flag_that_went_or_is_reviewed_old_unwanted_or_of_qa(make_node, hook):
    node = make_node(notify={"webhook_url": hook.url, "checks": ["Site"]})
    course = Audited(node)
    course.judge(treated(course, site=flag()), site={})
    course.review(treated(course, site=flag()), "site")
    treated(course, 1, site=flag())
    treated(course, shift=flag())
    treated(Audited(node, "QA", is_clinical=False), site=flag())

    tell(node)

    assert (hook.received, rows(node, Notification)) == ([], [])


@sqlite_only
def test_a_webhook_that_fails_is_tried_again_and_its_address_stays_secret(make_node, hook):
    node = make_node(notify={"webhook_url": hook.url})
    treated(Audited(node), site=flag())
    hook.status = 500
    tell(node)
    telling.tick(node)
    (job,) = rows(node, Job)
    assert (job.error, job.attempts) == ("The webhook answers with status 500.", 1)

    tell(make_node(notify={"webhook_url": f"http://127.0.0.1:{free_ports(1)[0]}/the-secret"}))
    assert rows(node, Job)[0].error == "The webhook cannot be reached: ConnectionError."

    hook.status = 200
    tell(node)
    assert rows(node, Notification)[0].sent_at
    assert len(hook.received) == 2


@sqlite_only
def test_flags_go_in_one_mail_and_only_to_a_server_that_proves_itself(make_node, tmp_path):
    certificates, (port,), mails = institution.Certificates(tmp_path), free_ports(1), []

    class Mailbox:
        async def handle_DATA(self, _server, _session, envelope):
            mails.append(envelope)
            return "250 OK"

    server = Controller(
        Mailbox(),
        "127.0.0.1",
        port,
        tls_context=certificates.server_context(),
        auth_required=True,
        authenticator=lambda *given: AuthResult(success=given[-1].password == b"pw"),
    )
    notify = {"mail_to": ["a@example.org", "b@example.org"], "mail_from": "iw@example.org"}
    notify |= {"smtp_host": "127.0.0.1", "smtp_port": port, "smtp_user": "u", "smtp_password": "pw"}
    node = make_node(dashboard=DASHBOARD, notify=notify)
    course = Audited(node, "ID4711")
    treated(course, site=flag())
    treated(course, identity=flag("Not Mrs Doe."))
    server.start()
    try:
        tell(node)
        assert "CERTIFICATE_VERIFY_FAILED" in rows(node, Job)[0].error
        tell(make_node(dashboard=DASHBOARD, notify=notify | {"ca_file": certificates.ca}))
    finally:
        server.stop()

    (mail,) = mails
    message = message_from_bytes(mail.content, policy=policy.default)
    assert mail.rcpt_tos == notify["mail_to"]
    assert message["Subject"] == "isowatch: 2 to review (identity, site)"
    assert "https://isowatch.example.org/fractions/2" in message.get_content()
    assert not any(word in mail.content for word in (b"Doe", b"ID4711", b"Larynx"))
