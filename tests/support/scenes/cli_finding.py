"""Set-up that is shared by the modules `cli/test_finding.py`."""

import pytest

from lastcall_sandbox.aws.stack import Stack


@pytest.fixture
def other(cluster):
    return Stack(cluster.cloud, cluster.clock, "drainer-eu", {"ClusterName": "prod"})
