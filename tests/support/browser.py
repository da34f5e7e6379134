"""The dashboard in Chromium, served from the test's own process."""

import threading
from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from werkzeug.serving import make_server

from isowatch_services.core.access import accounts
from isowatch_services.dashboard.app import create_app

PASSWORD = "correct horse battery"


@contextmanager
def browsing(node, page, role="reviewer", name="physicist"):
    """Signs a new account in, and yields the address. An error in a script fails the test."""
    with node.database.write() as db:
        accounts.add_user(db, name, role, PASSWORD, "test")
    faults = []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
    page.set_viewport_size({"width": 1280, "height": 900})
    server = make_server("127.0.0.1", 0, create_app(node), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        url = f"http://127.0.0.1:{server.port}"
        page.goto(url)
        page.get_by_label("Name").fill(name)
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Sign in").click()
        page.wait_for_url(f"{url}/")
        yield url
    finally:
        server.shutdown()
    assert faults == []


def accessibility_faults(page):
    """What axe-core finds serious, light or dark, with every fold open; and a page too wide."""
    page.evaluate("() => document.querySelectorAll('details').forEach(d => d.open = true)")
    faults = []
    for theme, rules in (("dark", {"runOnly": ["color-contrast"]}), ("light", {})):
        page.evaluate("theme => document.documentElement.dataset.theme = theme", theme)
        found = Axe().run(page, options={"resultTypes": ["violations"], **rules})
        faults += [
            (theme, violation["id"], violation["nodes"][0]["html"])
            for violation in found.response["violations"]
            if violation["impact"] in ("serious", "critical")
        ]
    if page.evaluate("() => document.documentElement.scrollWidth > innerWidth"):
        faults.append("wider than the window")
    return faults
