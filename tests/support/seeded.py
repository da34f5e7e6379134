"""Property tests that try the same cases on every run. ISOFUZZ=20 tries twenty times as many."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def seeded(examples):
    return settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=examples * int(os.environ.get("ISOFUZZ", 1)),
        suppress_health_check=list(HealthCheck),
    )


@st.composite
def damaged(draw, content, pieces=(b"\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f")):
    """These bytes with a few stretches overwritten, put in or cut out."""
    content = bytearray(content)
    rng = draw(st.randoms(use_true_random=True))  # evenly, where Hypothesis would favour the start
    for _ in range(rng.randint(1, 3)):
        start, new = rng.randint(0, len(content)), rng.choice([*pieces, rng.randbytes(1), b""])
        content[start : start + rng.choice([0, 1, len(new), len(new), 40])] = new
    return bytes(content)
