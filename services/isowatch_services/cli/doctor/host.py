"""The doctor's tests of this machine: disk, permissions, database, broker, models and work."""

import os
import re
import shutil
import stat
from collections.abc import Generator, Iterator
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from kombu.exceptions import KombuError
from pydantic import BaseModel, SecretStr
from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError

from isowatch.errors import InputError
from isowatch.formats.compton_camera import read_camera
from isowatch.models import open_shipped_model
from isowatch.pipeline.execution import load_analysis
from isowatch.pipeline.routes import ROUTES
from isowatch_services.cli.doctor.findings import Finding, failed, ok, warning
from isowatch_services.core import SERVICES
from isowatch_services.core.database import Database
from isowatch_services.core.models import active_model
from isowatch_services.core.node import Node
from isowatch_services.core.settings import Settings
from isowatch_services.core.tables import Activation, Job, JobState, StoredObject
from isowatch_services.core.tables.upkeep import Removal
from isowatch_services.core.upkeep.heartbeats import silent_services
from isowatch_services.core.work.broker import make_celery

LOW_DISK_MB = 5000  # above min_free_mb: about a day of one machine
_OPEN_TO_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_PRIVATE_FOLDERS = ("objects", "database", "secrets", "models", "broker")
_NEWEST_OBJECTS = 100
_PASSWORD_IN_URL = re.compile(r"//[^/@]*:.*@|password=")


def disk(settings: Settings) -> Iterator[Finding]:
    try:
        folder = next(p for p in (settings.data_dir, *settings.data_dir.parents) if p.exists())
        free_mb = shutil.disk_usage(folder).free // 2**20
        with TemporaryDirectory(dir=folder) as scratch:
            Path(scratch, "file").write_bytes(b"isowatch")
            Path(scratch, "link").hardlink_to(Path(scratch, "file"))
    except OSError as error:
        needs = "data_dir needs a folder that this user can write, with hard links"
        yield failed("disk", f"{settings.data_dir}: {error.strerror}. {needs}.")
        return
    detail = f"{free_mb:,} MB are free in {settings.data_dir}."
    if free_mb <= settings.min_free_mb:
        yield failed("disk", f"{detail} That is under min_free_mb, so nothing is taken in.")
    elif free_mb < settings.min_free_mb + LOW_DISK_MB:
        yield warning("disk", f"{detail} At min_free_mb, {settings.min_free_mb}, intake stops.")
    else:
        yield ok("disk", detail)
    for watched in settings.watched_folders:
        if stat.S_ISDIR(_mode(watched)) and os.access(watched, os.R_OK | os.X_OK):
            yield ok("watched folder", f"{watched} can be read.")
        else:
            yield failed("watched folder", f"{watched} is not a folder that this user can read.")


def permissions(settings: Settings, config_path: Path | None) -> Iterator[Finding]:
    folders = [settings.data_dir / name for name in _PRIVATE_FOLDERS]
    secret_files = [settings.tls.key, settings.dashboard.key]
    secret_files += [config_path] if _holds_a_secret(settings) else []
    faults = []
    for path in folders:
        if _mode(path) & _OPEN_TO_OTHERS:
            faults.append(failed("permissions", f"Other users can open {path}; chmod 700 it."))
        elif _mode(path) and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
            faults.append(failed("permissions", f"{path} is another user's; run as that user."))
    for file in filter(None, secret_files):
        if _mode(file) & stat.S_IRWXO:
            faults.append(
                warning("permissions", f"Anyone can read secrets in {file}; chmod 600 it.")
            )
    yield from faults or [ok("permissions", "Data and secrets are closed to other users.")]


def database(settings: Settings) -> Generator[Finding, None, Node | None]:
    """It makes no node where there is none: the doctor may be run by another user than its own."""
    try:
        if not (settings.data_dir / "objects").is_dir():
            if settings.database_url:
                Database(settings.database_url.get_secret_value()).engine.connect().close()
            yield ok("database", "There is no node yet; `isowatch serve` will make it.")
            return None
        node = Node(settings)
        with node.database.write() as db:
            count = db.scalar(select(func.count(StoredObject.id)))
            newest = select(StoredObject.digest).order_by(StoredObject.id.desc())
            newest = newest.where(StoredObject.series_id.not_in(select(Removal.series_id)))
            digests = db.scalars(newest.limit(_NEWEST_OBJECTS)).all()
    except (InputError, OSError, DBAPIError) as error:
        cause = f"It cannot be opened: {error.orig}" if isinstance(error, DBAPIError) else error
        yield failed("database", " ".join(str(cause).split()))
        return None
    yield ok("database", f"{node.database.engine.name} answers, and indexes {count:,} objects.")
    if lost := sum(not node.store.path(digest).exists() for digest in digests):
        detail = f"{lost} of the newest {len(digests)} objects have no file in {node.store.root}."
        yield warning("store", f"{detail} Do data_dir and database_url belong together?")
    return node


def broker(settings: Settings) -> Finding:
    if settings.broker_url is None:
        return ok("broker", f"It is the folder {settings.data_dir / 'broker'}.")
    try:
        celery = make_celery(settings.broker_url.get_secret_value(), settings.data_dir)
        with celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    except (InputError, KombuError, ValueError) as error:
        return failed("broker", f"Redis cannot be used: {error}")
    return ok("broker", "Redis answers.")


def models(settings: Settings, node: Node | None) -> Iterator[Finding]:
    """Each one that is in use is loaded and run."""
    with node.database.read() if node else nullcontext() as db:
        scopes = {(kind, "") for kind in ROUTES}
        if db:
            activated = select(Activation.kind, Activation.machine).filter_by(rolled_back_at=None)
            scopes |= {(kind, machine) for kind, machine in db.execute(activated)}
        for kind, machine in sorted(scopes):
            subject = f"model {kind}" + (f" on {machine}" if machine else "")
            try:
                model = (
                    active_model(db, node, kind, machine)
                    if db and node
                    else open_shipped_model(kind)
                )
                if model:
                    if kind in ROUTES:
                        load_analysis(kind, model)
                    yield ok(subject, f"{model.name} ({model.version}) loads.")
            except (InputError, OSError) as error:
                yield failed(subject, str(error))
    for detector in settings.detectors:
        subject = f"detector {detector.name}"
        try:
            if detector.camera:
                read_camera(detector.camera)
        except (InputError, OSError) as error:
            yield failed(subject, str(error))
            continue
        if detector.commissioned_on:
            yield ok(subject, f"Commissioned on {detector.commissioned_on}.")
        else:
            yield warning(subject, "Not commissioned, so its results are research.")


def work(node: Node) -> Iterator[Finding]:
    with node.database.read() as db:
        silent = silent_services(db)
        set_aside = db.scalar(select(func.count(Job.id)).filter_by(state=JobState.SET_ASIDE))
        stuck = select(Job.error, func.count()).where(Job.error.is_not(None))
        causes = db.execute(
            stuck.filter_by(state=JobState.WAITING).group_by(Job.error).limit(5)
        ).all()
    if len(silent) == len(SERVICES):
        yield warning("services", "None is running; start them with `isowatch serve`.")
    elif silent:
        yield failed("services", f"Not running: {', '.join(silent)}.")
    else:
        yield ok("services", "Every service is running.")
    if set_aside:
        yield warning("jobs", f"{set_aside} set aside; the dashboard shows them as failed.")
    for cause, count in causes:
        yield warning("jobs", f"{count} waiting to be tried again: {cause}")


def _mode(path: Path) -> int:
    try:
        return path.stat().st_mode
    except OSError:  # the test that needs the file says so
        return 0


def _holds_a_secret(value: object) -> bool:
    if isinstance(value, Settings):
        urls = [url.get_secret_value() for url in (value.database_url, value.broker_url) if url]
        sections = tuple(item for _, item in value if not isinstance(item, SecretStr))
        return any(_PASSWORD_IN_URL.search(url) for url in urls) or _holds_a_secret(sections)
    if isinstance(value, BaseModel):
        return any(_holds_a_secret(item) for _, item in value)
    if isinstance(value, tuple):
        return any(map(_holds_a_secret, value))
    return isinstance(value, SecretStr)
