"""Pulling a day from Orthanc, beside dcmtk's movescu into the same node.

From the repository's root: `python -m ops.benchmarks.pull_speed`. Needs Orthanc and dcmtk.
The source holds synthetic courses, each with a planning CT and ten fractions. The node has all but
the last day, as it has each morning. Study dates say nothing of that day, so a script must move
the patients' whole studies. The floor is movescu told which series are new.
"""

import os
from datetime import timedelta
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory

from isowatch_services.core.node import open_existing_node
from ops.benchmarks.node_speed import seconds
from tests.support.nodes import receive
from tests.support.programs import ISOWATCH, free_ports, program, run
from tests.support.servers import Orthanc, process, write_config
from tests.support.treatments import DAY, Course

PATIENTS, FRACTIONS, SLICES, SIDE = 3, 10, 30, 256


def with_pixels(objects):
    for dataset in objects:
        if dataset.Modality == "CT":
            dataset.add_new("PixelData", "OW", os.urandom(2 * SIDE * SIDE))
    return objects


def movescu(orthanc, level, **keys):
    query = [part for key, value in keys.items() for part in ("-k", f"{key}={value}")]
    peer = "-aet", "ISOWATCH", "-aec", "PACS", "127.0.0.1", orthanc.port
    command = program("movescu"), "-S", "-k", f"QueryRetrieveLevel={level}", *query, *peer
    run(*command, env=os.environ | {"TCP_NODELAY": "1"})


def measure(folder):
    courses = [Course(f"P{number}") for number in range(PATIENTS)]
    days = [DAY - timedelta(days=ago) for ago in range(1, FRACTIONS)]
    earlier = [o for c in courses for day in days for o in with_pixels(c.fraction(day, SLICES))]
    earlier += [dataset for course in courses for dataset in course.planning]
    today = [dataset for c in courses for dataset in with_pixels(c.fraction(DAY, SLICES))]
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
        config = copytree(folder / "before", folder / way.__name__) / "isowatch.toml"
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
        (ours_s, again_s), (studies_s, _), (floor_s, _) = map(
            timed, (pull, whole_studies, known_series)
        )
    print(f"{len(today)} new objects among {len(today) + len(earlier)}, {SIDE}×{SIDE} slices")
    print(f"  isowatch pull, cold: {ours_s:.1f} s; again, with nothing new: {again_s:.1f} s")
    print(f"  movescu of whole studies: {studies_s:.1f} s, ratio {studies_s / ours_s:.1f} (aim 2)")
    print(f"  movescu told the new series: {floor_s:.1f} s, ratio {floor_s / ours_s:.1f}")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        measure(Path(scratch))
