import json
import os
import sys

from tests.support.programs import REPOSITORY, run

EXPECTED = {
    "CT pixels": "limit of 1,073,741,824 voxels",
    "CT slices": "limit of 1,073,741,824 voxels",
    "ct far apart": "InputError",
    "projection pixels": "limit of 8,192 a side",
    "frames": "limit of 20,000",
    "deflated object": "limit of 256 MiB",
    "parquet rows": "more than 50,000,000 rows",
    "treatment rows": "more than 100,000 rows",
    "zip bytes": "200,000 files or 50 GiB",
    "list mode bytes": "exceed 1 GiB",
    "toml bytes": "limit of 4 MiB",
    "object and associations": "max_object_mb, 1 MB; Local limit exceeded",
    "upload": "An upload may have 1,024 MB",
    "the cap itself": "MemoryError",
}


def test_each_limit_gives_its_refusal_under_a_cap_on_memory_and_processor_time(tmp_path):
    # Arrow's own allocator reserves a gigabyte at once, which the cap would count.
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_ARENA_MAX": "1"}
    command = sys.executable, "-m", "tests.support.past_the_limits", tmp_path

    said = json.loads(run(*command, cwd=REPOSITORY, env=environment).stdout)

    assert {name: words for name, words in said.items() if EXPECTED[name] not in words} == {}
    assert said.keys() == EXPECTED.keys()
