"""Every way into the log, tried with a patient's name in a process of its own."""

import json
import sys

from tests.support.programs import run

_LEAKS = """
import logging, threading, warnings
import flask, SimpleITK, tqdm
from isowatch.errors import InputError
from isowatch_services.core import node
from isowatch_services.core import settings
from isowatch_services.core.work import analysis, worker
from isowatch_services.core.upkeep.logs import set_up_logging
from tests.support import nodes, scans

set_up_logging("imaging")
name, ours = "".join(["Sec", "ret"]), logging.getLogger("isowatch_services.any")

def fail(*_, kind=ValueError):
    try:
        {}[name]
    except KeyError:
        raise kind(name)

ours.info("Series %d is %s.", 7, "1.2.246.352.62.1.5012345")
ours.error("It cannot be stored: %s", FileNotFoundError(2, "No such file", f"/in/{name}.dcm"))
for library in ("PIL", "sqlalchemy.pool", "urllib3", "pydicom", "pynetdicom.dimse", ""):
    logging.getLogger(library).error(f"About {name}")
logging.getLogger("celery.app.trace").error("Task raised %(exc)s", {"exc": name})
warnings.warn(name)
(thread := threading.Thread(target=fail)).start()
thread.join()
type("Dying", (), {"__del__": fail})()
app = flask.Flask("isowatch_services.dashboard.app")
app.get("/<who>")(lambda who: fail())
app.test_client().get(f"/{name}")
opened = node.Node(settings.Settings(data_dir=__import__("sys").argv[1]))
list(tqdm.tqdm(range(3), name))
analysis.warm_up(opened, "object")
SimpleITK.ImageSeriesReader.GetGDCMSeriesIDs(name)  # it warns of a missing folder
nodes.receive(opened, [scans.dicom_object("1.2.840.10008.5.1.4.1.1.2", name)])
for kind in (ValueError, InputError, ConnectionError):
    nodes.run_analyses(opened, lambda *_: fail(kind=kind))
fail()
"""


def test_the_log_is_json_that_says_where_and_what_but_not_who(tmp_path):
    log = run(sys.executable, "-c", _LEAKS, tmp_path / "node", check=False).stderr

    lines = [json.loads(line) for line in log.splitlines()]
    assert "Secret" not in log
    assert lines[0].items() >= {"service": "imaging", "message": "Series 7 is [UID]."}.items()
    assert lines[1]["message"] == "It cannot be stored: No such file"
    assert sum("is withheld" in line["message"] for line in lines) == 5
    assert sum(line["message"].startswith("Job 1") for line in lines) == 3
    assert sum(line["message"] == "Nothing caught this." for line in lines) == 3
    assert [error["type"] for error in lines[-1]["errors"]] == ["ValueError", "KeyError"]
    assert lines[-1]["errors"][0]["frames"][-1].endswith("in fail")
