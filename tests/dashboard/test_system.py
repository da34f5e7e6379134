from datetime import timedelta

from isowatch_services.core.tables import Delivery, Job, JobState, now
from isowatch_services.core.trail import chain_check
from tests.support.nodes import rows

PACS = {"name": "pacs", "host": "127.0.0.1", "port": 4242, "ae_title": "PACS"}


def test_what_fails_shows_its_cause_and_is_due_again_after_a_retry(make_node, visitor):
    node, later = make_node(destinations=[PACS]), now() + timedelta(hours=1)
    crashed = {"state": JobState.SET_ASIDE, "attempts": 3, "error": "It <crashed>."}
    refused = {"document": "sr", "error": "It refuses the class.", "due_at": later}
    with node.database.write() as db:
        db.add(Job(key="region 1", queue="imaging", task="region", due_at=later, **crashed))
        db.add(Job(key="deliver pacs", queue="exchange", task="pacs", due_at=later, error="Down."))
        db.add(Job(key="pgt 2", queue="pg", task="pgt", due_at=later, state=JobState.RUNNING))
        db.add_all(Delivery(destination=name, digest="d", **refused) for name in ("pacs", "old"))
    chain_check.verify(node, "test")
    reviewer = visitor("reviewer")
    reviewer.client.application.extensions["node"] = node

    page = reviewer.get("/system").text
    for path in ("/system/jobs/1/retry", "/system/jobs/3/retry", "/system/deliveries/retry"):
        reviewer.post(path, destination="pacs")

    shown = ["It &lt;crashed&gt;.", "Down.", "It refuses the class.", "no longer in the settings"]
    assert [words for words in [*shown, "stopped", "intact", "region"] if words not in page] == []
    states = [(job.state, job.attempts, job.due_at < now()) for job in rows(node, Job)]
    assert states == [("waiting", 0, True), ("waiting", 0, True), ("running", 0, False)]
    assert [delivery.due_at < now() for delivery in rows(node, Delivery)] == [True, False]
