import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy.unit_file import DROP_IN, UNIT
from tests.support.programs import require_program


@pytest.fixture(params=["alone", "with the drop-in"])
def installed(request, tmp_path):
    """The unit, naming programs that this machine has."""
    unit = tmp_path / UNIT.name
    text = UNIT.read_text().replace("/opt/autoscalerd/bin", str(Path(sys.executable).parent))
    unit.write_text(text.replace("/bin/kill", require_program("kill")))
    if request.param != "alone":
        (drop_ins := tmp_path / f"{UNIT.name}.d").mkdir()
        shutil.copy(DROP_IN, drop_ins)
    return unit


def analyze(*arguments):
    command = [require_program("systemd-analyze"), *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_systemd_finds_no_fault(installed):
    result = analyze("verify", "--recursive-errors=no", installed)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_the_unit_is_hardened(installed):
    report = analyze("security", "--offline=true", installed).stdout
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 2.5
