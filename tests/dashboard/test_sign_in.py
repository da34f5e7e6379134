import stat
import time

from isowatch_services.core.access import accounts
from isowatch_services.core.tables import AuditEvent, User
from tests.support.audit_rows import sqlite_only
from tests.support.nodes import rows

POLL = {"X-Background": "1"}


def test_the_first_administrator_gets_a_private_random_password_once(node, visitor):
    accounts.make_first_administrator(node)
    file = accounts.first_password_file(node)
    password = file.read_text().strip()
    accounts.make_first_administrator(node)
    admin = visitor()

    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert admin.sign_in("admin", "admin").status_code == 401
    assert admin.sign_in("Admin", password).status_code == 303
    changed = admin.post("/password", present=password, new="a better one", repeated="a better one")
    assert changed.status_code == 303
    assert admin.get("/").status_code == 200
    assert not file.exists()
    assert visitor().sign_in("admin", password).status_code == 401
    assert len(rows(node, User)) == 1


@sqlite_only
def test_a_password_is_changed_only_with_the_present_one(visitor):
    answer = visitor("viewer").post(
        "/password", present="?", new="long enough", repeated="long enough"
    )

    assert (answer.status_code, "present password is wrong" in answer.text) == (400, True)


def test_repeated_failures_lock_the_account_and_are_audited(node, visitor):
    viewer = visitor("viewer")
    for _ in range(accounts.MAX_FAILED_SIGN_INS):
        viewer.sign_in("viewer", "wrong")
    viewer.sign_in("my password typed as the name", "")

    assert viewer.sign_in("viewer").status_code == 401
    actors = {
        event.actor for event in rows(node, AuditEvent, AuditEvent.action == "sign-in failed")
    }
    assert actors == {"viewer", "unknown"}


@sqlite_only
def test_a_copied_cookie_is_useless_after_signing_out(visitor):
    viewer, other = visitor("viewer"), visitor()
    other.client.set_cookie("isowatch", viewer.client.get_cookie("isowatch").value)
    assert other.get("/").status_code == 200

    viewer.post("/logout")

    assert other.get("/").status_code == 302


@sqlite_only
def test_a_form_from_elsewhere_is_refused(visitor):
    assert visitor("viewer").client.post("/logout").status_code == 400


@sqlite_only
def test_a_sign_in_leads_on_only_to_our_own_pages(visitor):
    viewer = visitor("viewer")

    for wanted, reached in [("/scans/3", "/scans/3"), ("//example.org", "/"), ("/\\x", "/")]:
        assert viewer.sign_in("viewer", path=f"/login?next={wanted}").location == reached


def test_a_disabled_user_is_out_at_once(node, visitor, api):
    viewer, script = visitor("viewer"), api()
    with node.database.write() as db:
        for name in ("viewer", "script-viewer"):
            accounts.set_disabled(db, accounts.named_user(db, name), True, "test")

    assert viewer.get("/").status_code == 302
    assert viewer.sign_in("viewer").status_code == 401
    assert script.get("/api/v1/results").status_code == 401


@sqlite_only
def test_a_page_that_only_polls_does_not_keep_a_sign_in_alive(visitor, monkeypatch):
    viewer, began_s = visitor("viewer"), time.time()

    def status_after(minutes, **headers):
        monkeypatch.setattr(time, "time", lambda: began_s + 60 * minutes)
        return viewer.get("/system", headers=headers).status_code

    assert status_after(20) == status_after(45, **POLL) == 200
    assert status_after(55, **POLL) == 401
    assert status_after(55) == 302
    assert "without activity" in viewer.get("/login").text


@sqlite_only
def test_a_sign_in_ends_with_the_shift_however_busy(visitor, monkeypatch):
    viewer, began_s = visitor("viewer"), time.time()
    statuses = []
    for minutes in range(25, 750, 25):
        monkeypatch.setattr(time, "time", lambda minutes=minutes: began_s + 60 * minutes)
        statuses.append(viewer.get("/password").status_code)

    assert statuses == [200] * 28 + [302]
