"""Keys of a fixed size for text of any size."""

import hashlib
import json


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
