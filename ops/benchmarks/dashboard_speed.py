"""Every page and audit query over five years of a clinic, while scans arrive.

From the repository's root:
`python -m ops.benchmarks.dashboard_speed [sqlite|postgresql] [FRACTIONS]`.
It needs dcmtk, Chromium and 15 GB in the temporary folder, and takes about six minutes a database.
"""

import re
import sys
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import requests
import SimpleITK as sitk
from playwright.sync_api import sync_playwright
from sqlalchemy import func, select

from isowatch.geometry.anatomy import Region
from isowatch.geometry.volume import Volume
from isowatch.simulate.treatment import Treatment
from isowatch_services.core.access import accounts
from isowatch_services.core.node import Node
from isowatch_services.core.settings import load_settings
from isowatch_services.core.tables import now
from ops.benchmarks.five_years import REVIEWERS, STRIDE, TABLES, multiply
from tests.support.charts import checked
from tests.support.programs import program, storescu
from tests.support.scans import save
from tests.support.servers import Served, postgresql

ROUNDS, ARRIVALS, ARRIVAL_S = 20, 5, 15
PAGES = """
/ /?machine={machine}&review=open /?check=alignment /?day={day} /fractions/{id}
/fractions/{id}/stamp /scans/{scan} /patients /patients?q={patient_id} /patients?q=family
/patients/{chart} /patients/{chart}/correct /courses/{chart}/review /courses/{chart}/hold
/chart-reviews /system /password /audit /audit?patient_id={patient_id}
/audit?machine={machine}&verdict=flag&since={quarter}&until={day} /audit?check=site&verdict=flag
/audit?reviewer={reviewer} /audit?model_version={version} /audit?check=range /audit/figures
/audit/figures?since= /audit/figures?check=alignment /audit/trail /audit/trail?actor={reviewer}
/audit/trail?patient_id={patient_id} /audit/holds /api/v1/results?patient_id={patient_id}
/api/v1/results?limit=100 /api/v1/results?kind=compton /api/v1/fractions
/api/v1/fractions?verdict=flag /api/v1/fractions/{id} /api/v1/audit/results
/api/v1/audit/figures /api/v1/audit/events
"""
PLOTS = "/courses/{chart}/trends.png", "/audit/figures.png?since={quarter}"
EXPORTS = "/audit/results.csv", "/audit/trail.csv"
SCROLL = """async (slices) => {
  const figure = document.querySelector("[data-plane=axial]"), times = [];
  const [caption, slider] = ["figcaption span", "input"].map((name) => figure.querySelector(name));
  for (const slice of slices) {
    const before = caption.textContent, started = performance.now();
    const drawn = new Promise((done) => new MutationObserver(
      () => caption.textContent !== before && done()).observe(caption, { childList: true }));
    slider.value = slice;
    slider.dispatchEvent(new Event("input"));
    await drawn;
    times.push(performance.now() - started);
    await new Promise((done) => setTimeout(done, 100 - times.at(-1)));
  }
  return times;
}"""


class FullSizeTreatment(Treatment):
    """Simulated coarsely, and sent as 512×512 slices 2 mm apart."""

    def series(self, volume, at, **how):
        size = 512, 512, round(len(volume.hu) * volume.spacing_mm[2] / 2)
        spacing_mm = np.multiply(volume.spacing_mm, volume.hu.shape[::-1]) / size
        fine = sitk.Resample(
            volume.to_image(),
            size,
            outputOrigin=volume.origin_mm,
            outputSpacing=spacing_mm.tolist(),
            useNearestNeighborExtrapolator=True,
        )
        noise = self.rng.normal(0, 12, size[:2]).astype(np.int16)
        hu = sitk.GetArrayFromImage(fine) + noise
        return super().series(Volume(hu, fine.GetSpacing(), fine.GetOrigin()), at, **how)


def build(served, folder, fractions):
    """One fraction goes through the checks and is multiplied; its course's next ones are saved."""
    node = Node(load_settings(served.config))
    start = now().replace(tzinfo=None, microsecond=0) - timedelta(days=ARRIVALS, hours=1)
    rng = np.random.default_rng(0)
    course = FullSizeTreatment("MODEL-1", Region.PELVIS, "LINAC1", rng, start, 4.0)
    plan = course.plan("Prostate", 20)
    for day in range(ARRIVALS + 1):
        course.ordinary(plan, [start + timedelta(days=day)])
        save(course.objects, folder / f"arrival{day}") if day else checked(node, course.objects)
        course.objects.clear()
    rows = multiply(node, fractions)
    with node.database.write() as db:
        for name in REVIEWERS:
            accounts.add_user(db, name, "admin", Served.PASSWORD, "benchmark")
        token = accounts.issue_token(db, accounts.named_user(db, REVIEWERS[0]), "benchmark")
        scan = db.scalar(select(func.min(TABLES["series"].c.id)).filter_by(role="cbct"))
        for name in ("fractions", "series", "objects", "results", "reviews", "audit_events"):
            print(f"  {db.scalar(select(func.count()).select_from(TABLES[name])):>12,} {name}")
    node.database.engine.dispose()
    sample = Random(1).sample(rows, ROUNDS + 1)
    more = [{"scan": r["id"] * STRIDE + scan, "quarter": r["day"] - timedelta(91)} for r in sample]
    return token, [row | added for row, added in zip(sample, more, strict=True)]


@contextmanager
def arriving(served, folder):
    stopped = threading.Event()

    def send():
        for arrival in sorted(folder.glob("arrival*")):
            storescu(served.port, arrival)
            if stopped.wait(ARRIVAL_S):
                return

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        stopped.set()
        sender.join()


def signed_in(served, token):
    session = requests.Session()
    session.trust_env = False
    csrf = re.search(r'name="csrf_token" value="([^"]+)"', session.get(f"{served.url}/login").text)
    form = {"username": REVIEWERS[0], "password": Served.PASSWORD, "csrf_token": csrf[1]}
    session.post(f"{served.url}/login", form).raise_for_status()
    session.headers["Authorization"] = f"Bearer {token}"
    return session


def report(name, times_ms):
    print(f"  {np.median(times_ms):6.0f} {np.percentile(times_ms, 95):6.0f}  {name}", flush=True)


def time_pages(served, session, sample):
    """Each round asks about another patient and day. The first compiles the templates."""
    times_ms = defaultdict(list)
    for row in sample:
        for path in (*PAGES.split(), *PLOTS):
            started_s = time.perf_counter()
            session.get(served.url + path.format(**row), allow_redirects=False).raise_for_status()
            times_ms[path].append(1000 * (time.perf_counter() - started_s))
    print("  median    p95  ms (target 200)")
    for path, times in times_ms.items():
        report(path, times[1:])


def time_exports(served, session):
    def memory_mb():
        return sum(service.memory_info().rss for service in served.services()) / 1e6

    for path in EXPORTS:
        started_s, before_mb, size, first_ms = time.perf_counter(), memory_mb(), 0, 0
        with session.get(served.url + path, stream=True) as answer:
            for chunk in answer.iter_content(2**12):
                first_ms = first_ms or 1000 * (time.perf_counter() - started_s)
                if (size := size + len(chunk)) > 10**7:
                    break
            print(
                f"  {path}: first rows in {first_ms:.0f} ms, {size / 1e6:.0f} MB in"
                f" {time.perf_counter() - started_s:.1f} s, {memory_mb() - before_mb:+.0f} MB held"
            )


def time_viewer(served, session):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        cookies = [{"name": c.name, "value": c.value, "url": served.url} for c in session.cookies]
        page.context.add_cookies(cookies)
        started_s = time.perf_counter()
        page.goto(f"{served.url}/fractions/1")
        page.get_by_text("applied match", exact=False).nth(3).wait_for(timeout=120_000)
        print(f"  first planes, from the stored DICOM: {time.perf_counter() - started_s:.1f} s")
        scroll = [*range(-1, -21, -1), *range(-19, 21)]
        report("scroll, ten slices a second (target 50)", page.evaluate(SCROLL, scroll))
        jumps = [n * 17 % 60 - 30 for n in range(1, 41)]
        report("jump to a slice that was not fetched ahead", page.evaluate(SCROLL, jumps))


def measure(served, folder, token, sample):
    with served.running():
        session = signed_in(served, token)
        with arriving(served, folder):
            time_viewer(served, session)
            time_pages(served, session, sample)
        time_exports(served, session)
        arrived = session.get(f"{served.url}/api/v1/fractions?patient_id=MODEL-1").json()
    print(f"  fractions that arrived and were checked meanwhile: {len(arrived['fractions']) - 1}")
    print(f"  load average {psutil.getloadavg()[0]:.1f} on {psutil.cpu_count()} cores")


def main(backend="sqlite", fractions=250_000):
    with (
        TemporaryDirectory() as scratch,
        postgresql() if backend == "postgresql" else nullcontext() as url,
    ):
        folder = Path(scratch)
        served = Served(folder, **{"database_url": f"{url}/postgres"} if url else {})
        measure(served, folder, *build(served, folder, int(fractions)))


if __name__ == "__main__":
    main(*sys.argv[1:])
