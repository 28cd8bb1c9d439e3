"""Webhooks take their time, lists are long, and connections are reset."""

import pytest

from lastcall_sandbox.aws.interceptor import Fault


@pytest.mark.slow
def test_dead_instances_do_not_keep_a_classic_balancer_from_being_left(cluster):
    """A Classic call that names a dead instance fails, and only EC2 can say which are dead."""
    pool = cluster.add_balancer("web", "classic", members=[cluster.leaving, cluster.staying])
    app = cluster.apps.deployment("app", on=cluster.node).first
    cluster.groups.terminate(cluster.leaving)
    cluster.interceptor.faults.append(Fault("ec2:*", "deny"))
    for instance in [cluster.groups.add("workers") for _ in range(50)]:
        cluster.groups.terminate(instance)
        cluster.groups.power_off(instance)

    cluster.run(lambda: app.signalled_at, "15s")
    cluster.run(lambda: pool.of(cluster.leaving.id)[0].leaving, "90s")

    assert cluster.trigger.crashes == []
