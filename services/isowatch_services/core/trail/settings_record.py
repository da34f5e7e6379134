"""Changes of the settings, put in the trail when a service starts with them."""

import hmac
from collections.abc import Iterator
from pathlib import Path

from pydantic import SecretStr
from sqlalchemy import select

from isowatch import __version__
from isowatch_services.core.database import lock
from isowatch_services.core.node import Node
from isowatch_services.core.tables import AuditEvent
from isowatch_services.core.trail import audit
from isowatch_services.core.trail.chain import NODE

ACTION = "settings changed"


def record_settings(node: Node) -> None:
    present = {"version": __version__, **dict(_flat("", node.settings.model_dump(), node))}
    newest = select(AuditEvent.details).filter_by(action=ACTION).order_by(AuditEvent.at.desc())
    with node.database.write() as db:
        lock(db, "settings")
        earlier = (db.scalar(newest.limit(1)) or {}).get("settings", {})
        if earlier == present:
            return
        changes = {
            key: {"from": earlier.get(key), "to": present.get(key)}
            for key in (sorted(earlier | present) if earlier else ())
            if earlier.get(key) != present.get(key)
        }
        audit.record(db, NODE, ACTION, changes=changes, settings=present)


def _flat(name: str, value: object, node: Node) -> Iterator[tuple[str, object]]:
    """A secret, or a named file's content, stands as a keyed digest: it shows only a change."""

    def digest(content: bytes) -> str:
        return hmac.digest(node.chain.key(), b"setting " + content, "sha256").hex()[:12]

    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flat(f"{name}.{key}".lstrip("."), item, node)
    elif isinstance(value, tuple | list):
        for number, item in enumerate(value, 1):
            yield from _flat(f"{name}[{number}]", item, node)
    elif isinstance(value, frozenset | set):
        yield name, sorted(map(str, value))
    elif isinstance(value, SecretStr):
        yield name, f"secret {digest(value.get_secret_value().encode())}"
    elif isinstance(value, Path):
        try:
            yield name, f"{value} {digest(value.read_bytes())}"
        except OSError:  # a folder, or another service's file
            yield name, str(value)
    elif value is not None:
        yield name, value if isinstance(value, int | float) else str(value)
