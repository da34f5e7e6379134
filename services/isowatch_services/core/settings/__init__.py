"""`isowatch.toml`, a module for each group of its sections."""

from isowatch_services.core.settings.node import DEFAULT_FILE, Settings, load_settings
from isowatch_services.core.settings.peers import Caller, Destination, Peer
from isowatch_services.core.settings.values import reachable_host

__all__ = [
    "DEFAULT_FILE",
    "Caller",
    "Destination",
    "Peer",
    "Settings",
    "load_settings",
    "reachable_host",
]
