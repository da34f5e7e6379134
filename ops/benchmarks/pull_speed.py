"""Pulling a day from Orthanc, beside dcmtk's movescu into the same node.

From the repository's root: `python -m ops.benchmarks.pull_speed`. Needs Orthanc and dcmtk.
The source holds synthetic courses, each with a planning CT and ten fractions. The node has all but
the last day, as it has each morning. Study dates say nothing of that day, so a script must move
the patients' whole studies. The floor is movescu told which series are new.
"""

import os
from datetime import timedelta
from pathlib import Path
from shutil import copytree, rmtree
from tempfile import TemporaryDirectory

import numpy as np

from isowatch_services.core.node import open_existing_node
from ops.benchmarks.node_speed import seconds
from tests.support.nodes import receive
from tests.support.programs import ISOWATCH, free_ports, program, run
from tests.support.servers import Orthanc, process, write_config
from tests.support.treatments import DAY, Course

FRACTIONS = 10
SIZES = (3, 30, 256, 5), (2, 88, 512, 1)  # patients, slices of a scan, pixels across, rounds


def with_pixels(objects, side):
    for dataset in objects:
        if dataset.Modality == "CT":
            dataset.add_new("PixelData", "OW", os.urandom(2 * side * side))
    return objects


def movescu(orthanc, level, **keys):
    query = [part for key, value in keys.items() for part in ("-k", f"{key}={value}")]
    peer = "-aet", "ISOWATCH", "-aec", "PACS", "127.0.0.1", orthanc.port
    command = program("movescu"), "-S", "-k", f"QueryRetrieveLevel={level}", *query, *peer
    run(*command, env=os.environ | {"TCP_NODELAY": "1"})


def measure(folder, patients, slices, side, rounds):
    courses = [Course(f"P{number}") for number in range(patients)]
    days = [DAY - timedelta(days=ago) for ago in range(1, FRACTIONS)]
    earlier = [
        o for c in courses for day in days for o in with_pixels(c.fraction(day, slices), side)
    ]
    earlier += [dataset for course in courses for dataset in course.planning]
    today = [dataset for c in courses for dataset in with_pixels(c.fraction(DAY, slices), side)]
    (port,) = free_ports(1)
    orthanc = Orthanc(folder, DicomModalities={"us": ["ISOWATCH", "127.0.0.1", port]})
    settings = {"listener": {"port": port}, "sources": [orthanc.destination]}
    (folder / "before").mkdir()

    def pull(config, day=DAY):
        run(*ISOWATCH, "pull", "--date", day, "--config", config)

    def whole_studies(_config):
        for course in courses:
            movescu(orthanc, "STUDY", StudyInstanceUID=course.study_uid)

    def known_series(_config):
        for study, series in {(d.StudyInstanceUID, d.SeriesInstanceUID) for d in today}:
            movescu(orthanc, "SERIES", StudyInstanceUID=study, SeriesInstanceUID=series)

    def timed(way):
        rmtree(folder / "node", ignore_errors=True)
        config = copytree(folder / "before", folder / "node") / "isowatch.toml"
        os.sync()  # or the copy's writes would fall into the time
        with process(*ISOWATCH, "serve", "listener", "--config", config, port=port):
            return seconds(way, config), way is pull and seconds(way, config)

    with orthanc.running():
        config = write_config(folder / "before", **settings)
        node = open_existing_node(config)
        receive(node, earlier)
        node.database.engine.dispose()
        orthanc.add(earlier)
        pull(config, days[0])
        orthanc.add(today)
        times_s = [list(map(timed, (pull, whole_studies, known_series))) for _ in range(rounds)]
    (ours_s, again_s), (studies_s, _), (floor_s, _) = np.median(times_s, axis=0)
    print(
        f"{len(today)} new objects among {len(today) + len(earlier)}, {side}×{side} slices,"
        f" medians of {rounds}"
    )
    print(f"  isowatch pull, cold: {ours_s:.1f} s; again, with nothing new: {again_s:.1f} s")
    print(f"  movescu of whole studies: {studies_s:.1f} s, ratio {studies_s / ours_s:.1f} (aim 2)")
    print(f"  movescu told the new series: {floor_s:.1f} s, ratio {floor_s / ours_s:.1f}")


if __name__ == "__main__":
    for size in SIZES:
        with TemporaryDirectory() as scratch:
            measure(Path(scratch), *size)
