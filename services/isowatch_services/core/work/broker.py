"""Celery on Redis, or on a folder. A message is only a job's number; losing one costs time."""

from pathlib import Path
from queue import Empty
from typing import Any

from celery import Celery
from kombu.transport import filesystem

from isowatch.errors import InputError

TASK = "isowatch.run_job"


class FolderChannel(filesystem.Channel):
    def _get(self, queue: str, timeout: float | None = None) -> Any:
        try:
            return super()._get(queue)  # type: ignore[no-untyped-call]
        except ValueError:
            # Kombu can take a file before its writer has filled it. The scheduler publishes again.
            raise Empty from None


class FolderTransport(filesystem.Transport):
    Channel = FolderChannel


def make_celery(url: str | None, folder: Path) -> Celery:
    app = Celery("isowatch", set_as_current=False)
    app.conf.update(
        task_ignore_result=True,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
    )
    if url is None:
        folder.mkdir(mode=0o700, exist_ok=True)
        folders = dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), folder)
        app.conf.broker_url = "filesystem://localhost"
        app.conf.broker_transport = f"{__name__}:{FolderTransport.__name__}"
        app.conf.broker_transport_options = {"polling_interval": 0.05, **folders}
    elif url.startswith(("redis://", "rediss://", "redis+socket://")):
        app.conf.broker_url = url
        app.conf.broker_transport_options = {
            "socket_connect_timeout": 2,
            "socket_timeout": 5,
            "max_retries": 0,  # of a publisher; the job waits in the database meanwhile
        }
    else:
        raise InputError("broker_url must look like redis://host:6379/0, or be left out.")
    return app
