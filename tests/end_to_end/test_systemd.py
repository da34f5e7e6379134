import sys
from pathlib import Path

from tests.support.programs import REPOSITORY, run


def test_systemd_finds_no_fault_in_the_installed_units(program, tmp_path):
    run(REPOSITORY / "ops" / "systemd" / "install.sh", tmp_path)
    for unit in tmp_path.glob("*.service"):  # it looks for the program, too
        unit.write_text(
            unit.read_text().replace("/opt/isowatch/bin", f"{Path(sys.executable).parent}")
        )
    units = [*tmp_path.glob("*.service"), *tmp_path.glob("*.timer")]

    verified = run(program("systemd-analyze"), "verify", *units)

    assert len(units) == 5
    assert "isowatch" not in verified.stderr  # an unknown key is only a warning
    for unit in tmp_path.glob("*.service"):  # a unit without the drop-in scores over 90
        run(program("systemd-analyze"), "security", "--offline=true", "--threshold=30", unit)
