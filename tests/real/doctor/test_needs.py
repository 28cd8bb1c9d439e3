import subprocess
import sys

import pytest

from lastcall.aws.iam_probes import actions_without_probe
from lastcall.settings import load_settings
from tests.support.doctor import probed_actions


@pytest.mark.parametrize("settings", [{}, {"watch_only": "true"}])
def test_doctor_checks_exactly_the_actions_of_the_role(make_cluster, settings):
    cluster = make_cluster(**settings)
    untested = actions_without_probe(load_settings(cluster.stack.variables))

    assert probed_actions(cluster) | set(untested) == cluster.stack.role.granted


@pytest.mark.slow
def test_a_tick_does_not_import_doctor(cluster):
    script = (
        "import sys; from lastcall.app import handler; "
        "handler({'source': 'aws.events', 'detail-type': 'Scheduled Event', 'detail': {}}); "
        "print([name for name in sys.modules if name.startswith('lastcall') and 'probes' in name])"
    )
    env = cluster.rig.variables() | cluster.stack.variables
    cluster.interceptor.calls.clear()

    ran = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, check=True)

    assert "autoscaling:DescribeAutoScalingGroups" in {
        call.action for call in cluster.interceptor.calls
    }
    assert ran.stdout.splitlines()[-1] == b"[]"
