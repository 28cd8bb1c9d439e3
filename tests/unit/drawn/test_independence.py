"""The judge cannot share a mistake with the rules."""

import subprocess
import sys


def test_the_judge_loads_none_of_the_rules(pytestconfig):
    code = "import sys, tests.drawn.judge.gate; sys.exit('lastcall.drain' in sys.modules)"

    subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath, check=True)
