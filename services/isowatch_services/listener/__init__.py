"""The ways in that wait for data: DICOM associations and watched folders."""

from isowatch_services.core.node import Node
from isowatch_services.core.upkeep.heartbeats import beating
from isowatch_services.listener.storage import listening


def run(node: Node) -> None:
    # Not above: `isowatch pull` uses the DICOM port alone, and tables cost a second to import.
    from isowatch_services.listener.folders import FolderWatcher

    watcher = FolderWatcher(node)
    with listening(node), beating(node, "listener"):
        watcher.run()
