"""When the supervisor ends a service, and when it starts one again."""

import os
from unittest.mock import Mock

import pytest

from isowatch_services.cli import supervisor
from isowatch_services.core.upkeep import heartbeats


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture
def watching(node, monkeypatch):
    """A supervisor, its one make-believe process, and a way to poll so many seconds later."""
    process, clock = Mock(pid=os.getpid(), exitcode=None), Mock()
    clock.monotonic.return_value = 0
    monkeypatch.setattr(supervisor, "time", clock)
    monkeypatch.setattr(supervisor, "multiprocessing", Mock())
    supervisor.multiprocessing.get_context().Process.return_value = process
    watcher = supervisor.Supervisor(node)
    watcher.start("imaging")

    def poll_after(seconds):
        clock.monotonic.return_value += seconds
        watcher.poll()

    return watcher, process, poll_after


def test_a_slow_start_is_borne_and_silence_after_it_is_not(node, watching):
    _, process, poll_after = watching

    poll_after(300)
    heartbeats.beat(node, "imaging")
    poll_after(1)
    poll_after(100)
    assert not process.kill.called

    poll_after(100)
    assert process.kill.called


@pytest.mark.parametrize(("exit_code", "starts_at_once"), [(-9, 2), (1, 1)])
def test_a_killed_service_starts_at_once_and_a_failing_one_after_a_rest(
    watching, exit_code, starts_at_once
):
    watcher, process, poll_after = watching
    watcher.is_ready, process.exitcode = True, exit_code

    poll_after(1)
    assert process.start.call_count == starts_at_once
    poll_after(20)
    assert process.start.call_count == starts_at_once + 1
