import re
import stat

from isowatch_services.core import accounts
from isowatch_services.core.tables import AuditEvent, User
from tests.support.nodes import rows


def test_every_page_but_three_needs_a_sign_in_or_a_token(visitor):
    stranger = visitor()
    answers = {}
    for rule in stranger.client.application.url_map.iter_rules():
        path = re.sub(r"<.*?>", "1", rule.rule)
        answer = stranger.get(path) if "GET" in rule.methods else stranger.post(path)
        answers[rule.endpoint] = answer.status_code

    open_to_all = {endpoint for endpoint, status in answers.items() if status not in (302, 401)}
    assert open_to_all == {"static", "health", "sign_in.sign_in"}
    assert len(answers) > 8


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


def test_a_copied_cookie_is_useless_after_signing_out(visitor):
    viewer, other = visitor("viewer"), visitor()
    other.client.set_cookie("isowatch", viewer.client.get_cookie("isowatch").value)
    assert other.get("/").status_code == 200

    viewer.post("/logout")

    assert other.get("/").status_code == 302


def test_a_form_from_elsewhere_is_refused(visitor):
    assert visitor("viewer").client.post("/logout").status_code == 400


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
