"""Every service in a process of its own, started again when it dies or falls silent."""

import importlib
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from isowatch.errors import InputError
from isowatch_services.core import SERVICES
from isowatch_services.core.node import Node, keep_files_private
from isowatch_services.core.settings import Settings
from isowatch_services.core.tables import Heartbeat
from isowatch_services.core.trail.settings_record import record_settings
from isowatch_services.core.upkeep import heartbeats
from isowatch_services.core.upkeep.logs import set_up_logging

HUNG_AFTER_S = 120
HUNG_AT_START_S = 900  # loading and compiling on a busy machine would be cut short for ever
GRACE_S = 5
POLL_S = 0.5
SHORTEST_LIFE_S = 10  # one that fails at once, say for want of its database, must not take a core

log = logging.getLogger(__name__)


def run_service(name: str, settings: Settings) -> None:
    set_up_logging(name)
    with Path(os.devnull).open("wb") as nowhere:  # Celery says goodbye there, past the log
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
    keep_files_private()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    node = Node(settings)
    record_settings(node)
    importlib.import_module(f"isowatch_services.{name}").run(node)


def _run_child(name: str, settings: Settings, is_quiet: bool) -> None:
    _hush(is_quiet)
    os.setpgrp()  # Ctrl-C reaches the supervisor alone, which then stops us in order
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        run_service(name, settings)
    except InputError as error:
        log.error("%s", error)
        sys.exit(1)
    except Exception:
        log.exception("The service has crashed.")
        sys.exit(1)


def _hush(is_quiet: bool) -> None:
    logging.disable(logging.INFO if is_quiet else logging.NOTSET)


def _end_with_parent() -> None:
    """An orphan would hold the ports against the next start."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


class Supervisor:
    def __init__(self, node: Node, is_quiet: bool = False) -> None:
        self._node, self._is_quiet = node, is_quiet
        self._processes: dict[str, BaseProcess] = {}
        self._last_sign: dict[str, tuple[object, float]] = {}  # a heartbeat, and when we saw it
        self._started_s: dict[str, float] = {}
        self.is_ready = False

    def start(self, name: str) -> None:
        with suppress(SQLAlchemyError):
            heartbeats.forget(self._node, name)
        process = multiprocessing.get_context("spawn").Process(
            target=_run_child, args=(name, self._node.settings, self._is_quiet), name=name
        )
        process.start()
        self._processes[name], self._started_s[name] = process, time.monotonic()
        self._last_sign[name] = None, time.monotonic()

    def poll(self) -> None:
        time.sleep(POLL_S)
        with suppress(SQLAlchemyError):  # without the database, silence proves nothing
            self._kill_the_silent()
        for name, process in self._processes.items():
            if process.exitcode == 1 and not self.is_ready:
                raise InputError(f"The {name} service cannot start; the cause stands above.")
            is_rested = time.monotonic() - self._started_s[name] > SHORTEST_LIFE_S
            if process.exitcode is not None and (is_rested or process.exitcode < 0):
                log.warning(
                    "The %s service ended with %d; starting it again.", name, process.exitcode
                )
                self.start(name)

    def _kill_the_silent(self) -> None:
        with self._node.database.read() as db:
            here = db.scalars(select(Heartbeat).where(Heartbeat.host == socket.gethostname()))
            beats = {beat.process_id: beat.seen_at for beat in here}
        for name, process in self._processes.items():
            beat, (last_beat, seen_s) = beats.get(process.pid or 0), self._last_sign[name]
            patience_s = HUNG_AFTER_S if beat else HUNG_AT_START_S
            if beat != last_beat:
                self._last_sign[name] = beat, time.monotonic()
            elif process.is_alive() and time.monotonic() - seen_s > patience_s:
                log.error("The %s service has fallen silent.", name)
                process.kill()
        if not self.is_ready and all(p.pid in beats for p in self._processes.values()):
            self.is_ready = True
            log.info("Every service is ready.")

    def stop(self) -> None:
        """Work that is cut short is safe: its lease runs out, and it is done again."""
        for process in self._processes.values():
            process.terminate()
        deadline_s = time.monotonic() + GRACE_S
        for name, process in self._processes.items():
            process.join(max(0, deadline_s - time.monotonic()))
            process.kill()
            with suppress(SQLAlchemyError):
                heartbeats.forget(self._node, name)


@contextmanager
def supervising(node: Node, *, is_quiet: bool = False) -> Iterator[Supervisor]:
    """The services run until the block ends; Ctrl-C and SIGTERM end it without an error.

    With `is_quiet`, they log only warnings and errors.
    """
    set_up_logging("serve")
    _hush(is_quiet)
    keep_files_private()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    supervisor = Supervisor(node, is_quiet)
    try:
        for name in SERVICES:
            supervisor.start(name)
        yield supervisor
    except KeyboardInterrupt:
        log.info("Stopping.")
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):  # a second one would leave children behind
            signal.signal(number, signal.SIG_IGN)
        supervisor.stop()
