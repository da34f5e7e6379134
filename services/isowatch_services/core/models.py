"""Which model the node uses. An activated model is copied in, and never changes."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.errors import InputError
from isowatch.models import StoredModel, open_model, open_shipped_model
from isowatch_services.core.database import lock
from isowatch_services.core.node import Node
from isowatch_services.core.tables import Activation, now
from isowatch_services.core.trail import audit


def latest_activation(db: Session, kind: str, machine: str) -> Activation | None:
    return db.scalar(
        select(Activation)
        .where(Activation.kind == kind, Activation.machine == machine.casefold())
        .where(Activation.rolled_back_at.is_(None))
        .order_by(Activation.id.desc())
        .limit(1)
    )


def active_model(db: Session, node: Node, kind: str, machine: str = "") -> StoredModel | None:
    """The machine's own, else the site's, else the one that ships."""
    activation = latest_activation(db, kind, machine) or latest_activation(db, kind, "")
    if activation is None:
        return open_shipped_model(kind)
    model = open_model(_kept_path(node, activation.version), kind)
    if model.version != activation.version:
        raise InputError(f"{model.path} has changed since it was activated.")
    return model


def activate(node: Node, model: StoredModel, machine: str, actor: str) -> None:
    kept = _kept_path(node, model.version)
    if not kept.exists():
        with TemporaryDirectory(dir=kept.parent) as scratch:
            copy = Path(scratch, "model")
            if model.path.is_dir():
                copy.mkdir()
                for file in filter(Path.is_file, model.path.iterdir()):
                    shutil.copyfile(file, copy / file.name)
            else:
                shutil.copyfile(model.path, copy)
            copy.rename(kept)
    which = {"kind": model.kind, "machine": machine.casefold(), "version": model.version}
    with node.database.write() as db:
        lock(db, "models")
        current = latest_activation(db, model.kind, machine)
        if current is None or current.version != model.version:
            db.add(Activation(name=model.name, **which))
            audit.record(db, actor, "model activated", name=model.name, **which)


def roll_back(node: Node, kind: str, machine: str, actor: str) -> StoredModel | None:
    """Undo the latest activation, and return the model that is then in use."""
    with node.database.write() as db:
        lock(db, "models")
        activation = latest_activation(db, kind, machine)
        if activation is None:
            where = f" for {machine}" if machine else ""
            raise InputError(f"No {kind} model has been activated{where}, so none can be undone.")
        activation.rolled_back_at = now()
        which = {"kind": kind, "machine": activation.machine, "version": activation.version}
        audit.record(db, actor, "model rolled back", name=activation.name, **which)
        return active_model(db, node, kind, machine)


def describe_models(node: Node | None, kinds: Iterable[str]) -> list[dict[str, Any]]:
    """Those that ship, then each activation in its order."""
    shipped = filter(None, map(open_shipped_model, kinds))
    rows = [Activation(kind=m.kind, machine="", name=m.name, version=m.version) for m in shipped]
    if node:
        with node.database.read() as db:
            rows += db.scalars(select(Activation).order_by(Activation.id))
    in_use = {(row.kind, row.machine): row for row in rows if not row.rolled_back_at}.values()
    return [
        {
            "kind": row.kind,
            "machine": row.machine or None,
            "name": row.name,
            "version": row.version,
            "state": "rolled back"
            if row.rolled_back_at
            else "active"
            if row in in_use
            else "replaced",
            "activated_at": row.activated_at and row.activated_at.isoformat(),
        }
        for row in rows
    ]


def _kept_path(node: Node, version: str) -> Path:
    return node.private_folder("models") / version
