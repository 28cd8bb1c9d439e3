"""`status` and `history`."""

import subprocess
import sys


def test_a_sign_in_that_hangs_does_not_keep_the_command_from_exiting():
    program = (
        "import threading\n"
        "from lastcall_cli.commands.drains import status\n"
        "status._KUBE_PATIENCE = 0.1\n"
        "print(status._ask_cluster(threading.Event().wait))"
    )

    assert subprocess.check_output([sys.executable, "-c", program], timeout=60) == b"None\n"
