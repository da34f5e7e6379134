"""Property tests that try the same cases on every run. ISOFUZZ=20 tries twenty times as many."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

ODD_TEXT = [
    *(b"\0", b"\xff", b'"', b",", b";", b"\n", b"\r", b"\\", b"-", b"."),
    *(b"nan", b"1e999", b"1e308", b"9" * 30, "²٣".encode()),
]
ODD_VALUES = [*ODD_TEXT, b"", b"0", b"-1", b"1\\2", b"1e308\\-1e308\\0", b"99991231", b"235960"]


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


def give_odd_values(dataset, rng, count):
    """Spoils or removes this many attributes, at any depth. The object keeps its own UIDs."""
    places = [(d, e) for d, e in _elements(dataset) if "SOP" not in e.keyword or d is not dataset]
    for holder, element in rng.sample(places, count):
        if rng.random() < 0.3 or element.VR in ("SQ", "OW") or "CharacterSet" in element.keyword:
            del holder[element.tag]
        else:
            holder.add_new(element.tag, "LO", rng.choice(ODD_VALUES).decode("latin-1"))


def _elements(dataset):
    for element in dataset:
        yield dataset, element
        for item in element.value if element.VR == "SQ" else ():
            yield from _elements(item)
