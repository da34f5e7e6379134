"""Every page and audit query over years of a clinic, while scans arrive.

It needs dcmtk and Chromium. Five years are 250,000 fractions and 13 GB: give --keep, and a second
run on the same day only times them.
"""

import os
import random
import re
import shutil
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import click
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
from ops.benchmarks.five_years import BULK_SETTINGS, REVIEWERS, STRIDE, TABLES, multiply, timetable
from tests.support.charts import checked
from tests.support.programs import program, storescu
from tests.support.scans import save
from tests.support.servers import Served, postgresql

ROUNDS, ARRIVALS, ARRIVAL_S = 20, 4, 10
PAGES = """
/ /?machine={machine}&review=open /?check=alignment /?day={day} /fractions/{id}
/fractions/{id}/stamp /scans/{scan} /patients /patients?q={patient_id} /patients?q=family
/patients/{chart} /patients/{chart}/correct /courses/{chart}/review /courses/{chart}/hold
/chart-reviews /system /password /audit /audit?patient_id={patient_id}
/audit?machine={machine}&verdict=flag&since={quarter}&until={day} /audit?check=site&verdict=flag
/audit?reviewer={reviewer} /audit?model_version={version} /audit?check=range /audit/figures
/audit/figures?since= /audit/figures?check=alignment /audit/trail /audit/trail?actor={reviewer}
/audit/trail?patient_id={patient_id} /audit/holds /api/v1/results?patient_id={patient_id}
/api/v1/results /api/v1/results?kind=compton /api/v1/fractions
/api/v1/fractions?verdict=flag /api/v1/fractions/{id} /api/v1/audit/results
/api/v1/audit/figures /api/v1/audit/events /api/v1/fractions?until={day}
"""
PLOTS = "/courses/{chart}/trends.png", "/audit/figures.png?since={quarter}"
EXPORTS = "/audit/results.csv", "/audit/trail.csv"
COMMANDS = "results --patient-id {patient_id}", "results --verdict flag --limit 50", "figures"
ARE_DRAWN = '() => [...document.querySelectorAll(".planes span")].every((s) => s.textContent)'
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


def course_of(patient_id, fractions):
    """Yields the objects of each fraction, the first with its plan. The last is an hour old."""
    start = now().replace(tzinfo=None, microsecond=0) - timedelta(days=fractions - 1, hours=1)
    rng = np.random.default_rng(0)
    course = FullSizeTreatment(patient_id, Region.PELVIS, "LINAC1", rng, start, 4.0)
    plan = course.plan("Prostate", 20)
    for day in range(fractions):
        course.ordinary(plan, [start + timedelta(days=day)])
        yield course.objects
        course.objects.clear()


@contextmanager
def node_in(folder, backend, **server_settings):
    is_embedded = backend == "sqlite"
    server = nullcontext() if is_embedded else postgresql(folder / "postgresql", **server_settings)
    with server as url:
        served = Served(folder, **{} if is_embedded else {"database_url": f"{url}/postgres"})
        node = Node(load_settings(served.config))
        yield served, node
        node.database.engine.dispose()


def fill(node, fractions):
    """One fraction goes through the checks, and is multiplied."""
    checked(node, next(course_of("MODEL-1", 1)))
    multiply(node, fractions)
    with node.database.write() as db:
        for name in REVIEWERS:
            accounts.add_user(db, name, "admin", Served.PASSWORD, "benchmark")
        for name in ("fractions", "series", "objects", "results", "reviews", "audit_events"):
            print(f"  {db.scalar(select(func.count()).select_from(TABLES[name])):>12,} {name}")


def questions(node, fractions):
    """What each round asks about. Another sample each run, which no cache has seen."""
    with node.database.read() as db:
        scan = db.scalar(select(func.min(TABLES["series"].c.id)).filter_by(role="cbct"))
    return [
        row | {"scan": row["id"] * STRIDE + scan, "quarter": row["day"] - timedelta(91)}
        for row in random.sample(timetable(fractions), ROUNDS + 1)
    ]


@contextmanager
def arriving(served, patient_id):
    stopped = threading.Event()

    def send():
        for arrival in arrivals:
            storescu(served.port, arrival)
            if stopped.wait(ARRIVAL_S):
                return

    with TemporaryDirectory() as scratch:
        arrivals = [Path(scratch, str(day)) for day in range(ARRIVALS)]
        for arrival, objects in zip(arrivals, course_of(patient_id, ARRIVALS), strict=True):
            save(objects, arrival)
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
    within = sum(np.percentile(times[1:], 95) <= 200 for times in times_ms.values())
    print(f"  within the target: {within} of {len(times_ms)}")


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


def time_commands(served, row):
    for command in COMMANDS:
        started_s = time.perf_counter()
        served.command("audit", *command.format(**row).split(), "--json")
        print(f"  isowatch audit {command}, cold: {time.perf_counter() - started_s:.2f} s")


def time_viewer(served, session):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        cookies = [{"name": c.name, "value": c.value, "url": served.url} for c in session.cookies]
        page.context.add_cookies(cookies)
        page.goto(f"{served.url}/password")
        for source in ("from the stored DICOM", "once the node has read it ahead"):
            started_s = time.perf_counter()
            page.goto(f"{served.url}/fractions/1")
            page.wait_for_function(ARE_DRAWN, timeout=120_000)
            print(f"  first planes, {source}: {time.perf_counter() - started_s:.2f} s")
        scroll = [*range(-1, -21, -1), *range(-19, 21)]
        report("scroll, ten slices a second (target 50)", page.evaluate(SCROLL, scroll))
        jumps = [n * 17 % 60 - 30 for n in range(1, 41)]
        report("jump to a slice that was not fetched ahead", page.evaluate(SCROLL, jumps))


def measure(served, node, fractions):
    with node.database.write() as db:
        token = accounts.issue_token(db, accounts.named_user(db, REVIEWERS[0]), "benchmark")
    sample, patient_id = questions(node, fractions), f"NEW-{now():%H%M%S}"
    with served.running():
        session = signed_in(served, token)
        time_viewer(served, session)
        with arriving(served, patient_id):
            time_pages(served, session, sample)
        time_exports(served, session)
        arrived = session.get(f"{served.url}/api/v1/fractions?patient_id={patient_id}").json()
    time_commands(served, sample[0])
    print(f"  fractions that arrived and were checked meanwhile: {len(arrived['fractions'])}")
    print(f"  load average {psutil.getloadavg()[0]:.1f} on {psutil.cpu_count()} cores")


@click.command(help=__doc__)
@click.argument("backend", type=click.Choice(["sqlite", "postgresql"]), default="sqlite")
@click.argument("fractions", type=click.IntRange(1), default=10_000)
@click.option("--keep", type=click.Path(file_okay=False, path_type=Path), help="Its folder.")
def main(backend, fractions, keep):
    with nullcontext(keep) if keep else TemporaryDirectory() as parent:
        # On any later day, Today would be empty.
        folder = Path(parent).resolve() / f"{backend}-{fractions}-{now().date()}"
        if not (folder / "filled").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            for searchable in (folder, *([] if keep else [folder.parent])):
                searchable.chmod(0o711)  # under root, PostgreSQL runs as another user
            started_s = time.monotonic()
            with node_in(folder, backend, **BULK_SETTINGS) as (_, node):
                fill(node, fractions)
            os.sync()  # or the first commits would wait for gigabytes to be written
            (folder / "filled").touch()
            print(f"  filled in {time.monotonic() - started_s:.0f} s")
        with node_in(folder, backend) as (served, node):
            measure(served, node, fractions)


if __name__ == "__main__":
    main()
