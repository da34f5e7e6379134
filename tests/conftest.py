import os
import shutil
from pathlib import Path

import pytest

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"


def unavailable(reason):
    """Skip on a developer's machine; in CI, where everything is installed, fail."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def public_data():
    if not PUBLIC_DATA.is_dir():
        unavailable("the public data is not in ../shared/data")
    return PUBLIC_DATA


@pytest.fixture(scope="session")
def program():
    def find(name):
        # pynetdicom installs scripts named like dcmtk's beside Python; the tests want dcmtk's.
        folders = [f for f in os.get_exec_path() if not (Path(f) / "pynetdicom").exists()]
        return shutil.which(name, path=os.pathsep.join(folders)) or unavailable(
            f"{name} is not installed"
        )

    return find
