import subprocess
import sys

import pytest


@pytest.mark.slow
def test_a_plain_sandbox_is_healthy():
    lastcall = [sys.executable, "-m", "lastcall_cli"]

    ran = subprocess.run(
        [*lastcall, "sandbox", "run", "--", *lastcall, "doctor"], capture_output=True, text=True
    )

    assert ran.returncode == 0, ran
    assert ran.stdout.splitlines()[-2:-1] == ["Found no problem."], ran
    assert "Traceback" not in ran.stderr
