import re

import pytest

from isowatch_services.core.access.roles import ROLES
from isowatch_services.core.tables import AuditEvent
from isowatch_services.core.trail import audit
from isowatch_services.dashboard.app import create_app
from tests.support.audit_rows import Audited
from tests.support.nodes import rows

# Written apart from the routes' own declarations. The first that fits counts.
POLICY = {
    r"\w+ /(login|healthz|static/.*)": {None, *ROLES},
    r"GET /metrics": set(),  # it takes a token of its own
    r"\w+ /(logout|password)": set(ROLES),
    r"\w+ /courses/1/hold|POST /api/v1/holds": {"reviewer", "auditor", "admin"},
    r"\w+ /(api/v1/)?(audit|holds).*": {"auditor", "admin"},
    r"GET /patients/1/(merge|move|correct).*": {"reviewer", "admin"},
    r"GET .*": set(ROLES),
    r"POST .*": {"reviewer", "admin"},
}


@pytest.fixture
def backend():
    return "sqlite"


def routes(app):
    for rule in sorted(app.url_map.iter_rules(), key=lambda rule: "logout" in rule.rule):
        path = re.sub(r"<any\(['\"]?([\w-]+).*?>", r"\1", rule.rule)
        for method in sorted(rule.methods - {"HEAD", "OPTIONS"}):
            yield method, re.sub(r"<.*?>", "1", path)


@pytest.mark.parametrize("role", [None, *ROLES])
def test_each_route_is_open_to_its_roles_and_to_no_others(visitor, api, role):
    person = visitor(role)
    script = api(role) if role else person.client
    wrong, walked = [], list(routes(person.client.application))
    for method, path in walked:
        if path.startswith("/api/"):
            answer = script.open(path, method=method)
        else:
            answer = person.get(path) if method == "GET" else person.post(path)
        is_sent_away = (answer.status_code, answer.location and answer.location[:6]) == (
            302,
            "/login",
        )
        is_refused = is_sent_away or answer.status_code in (401, 403)
        roles = next(r for rule, r in POLICY.items() if re.fullmatch(rule, f"{method} {path}"))
        if is_refused == (role in roles) or answer.status_code == 500:
            wrong.append((method, path, answer.status_code))

    assert wrong == []
    assert len(walked) > 40


def test_a_route_that_declares_nothing_is_closed_to_all(node, visitor):
    admin, app = visitor("admin"), create_app(node)
    app.add_url_rule("/forgotten", view_func=lambda: "a patient")
    client = app.test_client()
    assert client.get("/forgotten").status_code == 302

    client.set_cookie("isowatch", admin.client.get_cookie("isowatch").value)

    assert client.get("/forgotten").status_code == 403
    assert rows(node, AuditEvent)[-1].action == "access refused"


def test_a_token_opens_no_page(api):
    assert api("admin").get("/audit").status_code == 302


def test_no_answer_may_run_foreign_script_be_framed_or_be_kept(visitor):
    for answer in map(visitor("admin").get, ("/system", "/nothing", "/audit/trail.csv")):
        policy = answer.headers["Content-Security-Policy"]
        assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
        assert "unsafe" not in policy
        assert answer.headers["Cache-Control"] == "no-store"


def test_each_view_of_a_patient_is_recorded_and_polls_add_nothing(node, visitor):
    course, reviewer = Audited(node), visitor("reviewer")

    for headers in ({"X-Background": "1"}, {"X-Background": "1"}, {}):
        reviewer.get(f"/courses/{course.id}/hold", headers=headers)

    seen = rows(node, AuditEvent, AuditEvent.patient_id == "P1")
    assert [(entry.actor, entry.action) for entry in seen] == [("reviewer", "course viewed")] * 2


def test_what_cannot_be_recorded_is_not_shown(node, visitor, monkeypatch):
    course, reviewer = Audited(node), visitor("reviewer")
    monkeypatch.delattr(audit, "record")

    answer = reviewer.get(f"/courses/{course.id}/hold")

    assert (answer.status_code, "Doe" in answer.text) == (500, False)
