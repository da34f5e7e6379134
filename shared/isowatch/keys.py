"""Keys of a fixed size for JSON values of any size."""

import hashlib
import json


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
