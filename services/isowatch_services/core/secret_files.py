"""Random keys that a node makes for itself."""

import os
import secrets
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile


def secret_in(path: Path) -> str:
    """Linked into place where there is none, so that services that start together agree on it."""
    if not path.exists():
        with NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(secrets.token_hex(32), file=draft, flush=True)
            os.fsync(draft.fileno())
            path.hardlink_to(draft.name)
    return path.read_text()
