"""Logs that hold no patient's name, ID or UID: a JSON object a line, or text on a terminal.

Our own messages name things by the node's row numbers. Whatever could quote the data is left out:
an exception's text, a file's name, a warning's text, and what a library has to say.
"""

import errno
import json
import logging
import re
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partialmethod
from pathlib import Path
from typing import Any

import pydicom
from tqdm import tqdm

_OURS = "isowatch_services"
# These see only job numbers and connections. Even so, only their wording is kept, never its values.
_WORDING_IS_SAFE = ("celery", "kombu", "uvicorn")
_UID = re.compile(r"\b[012](\.\d+){4,}\b|\b2\.25\.\d{8,}")
_MOST_CAUSES = 5


class JsonLines(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(self.fields(record))

    def fields(self, record: logging.LogRecord) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._service,
            "pid": record.process,
            "logger": record.name,
            "message": _UID.sub("[UID]", _message(record)),
        }
        if record.exc_info and record.exc_info[1]:
            fields["errors"] = list(_errors(record.exc_info[1]))
        return fields


class Text(JsonLines):
    def format(self, record: logging.LogRecord) -> str:
        fields = self.fields(record)
        lines = [f"{self.formatTime(record)} {fields['service']} {record.levelname} "]
        lines[0] += fields["message"]
        for error in fields.get("errors", ()):
            lines += [*(f"    {frame}" for frame in error["frames"]), f"  {error['type']}"]
        return "\n".join(lines)


def kind_of(error: BaseException) -> str:
    """An exception's text can quote the data; its type and the system's error code cannot."""
    code = errno.errorcode.get(error.errno or 0) if isinstance(error, OSError) else None
    return type(error).__name__ + (f" ({code})" if code else "")


def quieten_pydicom() -> None:
    """Machines write slightly invalid values every day, and pydicom's warnings quote them."""
    pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
    pydicom.config.settings.writing_validation_mode = pydicom.config.IGNORE
    warnings.filterwarnings("ignore", module="pydicom|highdicom")
    for library in ("pydicom", "highdicom", "pynetdicom"):
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)


def quieten_itk() -> None:
    """It prints from C++, past the log. What it warns of shows in the check's own result."""
    import SimpleITK as sitk

    sitk.ProcessObject.SetGlobalWarningDisplay(False)


def set_up_logging(service: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter((Text if sys.stderr.isatty() else JsonLines)(service))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger(_OURS).setLevel(logging.INFO)
    quieten_pydicom()
    if not sys.stderr.isatty():  # a watched or uploaded zip would draw its bar among the lines
        tqdm.__init__ = partialmethod(tqdm.__init__, disable=True)  # type: ignore[assignment,method-assign]

    # Python would print each of these itself, with its text.
    log = logging.getLogger(__name__)

    def uncaught(error: BaseException | None) -> None:
        if not isinstance(error, SystemExit):
            log.error("Nothing caught this.", exc_info=error)

    def warned(_text: object, category: type[Warning], file: str, line: int, *_: object) -> None:
        log.warning("%s at %s.", category.__name__, _place(file, line))

    sys.excepthook = lambda _type, error, _traceback: uncaught(error)
    threading.excepthook = lambda about: uncaught(about.exc_value)
    sys.unraisablehook = lambda about: uncaught(about.exc_value)
    warnings.showwarning = warned  # type: ignore[assignment]


def _message(record: logging.LogRecord) -> str:
    values = record.args if isinstance(record.args, tuple) else ()
    # Flask logs under our name, with the address that was asked for.
    if record.name.startswith(_OURS) and Path(record.pathname).parent.name != "flask":
        return str(record.msg) % tuple(map(_without_file, values)) if values else str(record.msg)
    if record.name.startswith(_WORDING_IS_SAFE) and isinstance(record.msg, str):
        return record.msg.strip().partition("\n")[0]
    return f"A message from {_place(record.pathname, record.lineno)} is withheld."


def _without_file(value: object) -> object:
    """A watched or uploaded file is often named after its patient."""
    return value.strerror if isinstance(value, OSError) and value.filename else value


def _errors(error: BaseException | None) -> Iterator[dict[str, Any]]:
    """The exception, then what caused it."""
    for _ in range(_MOST_CAUSES):
        if error is None:
            return
        steps = traceback.walk_tb(error.__traceback__)
        frames = [f"{_place(f.f_code.co_filename, n)} in {f.f_code.co_name}" for f, n in steps]
        yield {"type": kind_of(error), "frames": frames}
        error = error.__cause__ or error.__context__


def _place(file: str, line: int) -> str:
    return f"{'/'.join(Path(file).parts[-3:])}:{line}"
