"""The sandbox, as users treat it."""

import pytest

from lastcall_sandbox.estate import estate_of
from lastcall_sandbox.timing import wait_until

TARGET_TYPE = "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type"
SHORT_DELAY = {
    "service.beta.kubernetes.io/aws-load-balancer-target-group-attributes": (
        "deregistration_delay.timeout_seconds=5"
    )
}


@pytest.mark.slow
def test_a_service_gets_the_kind_of_target_that_it_asks_for_and_a_drain_leaves_it(make_cluster):
    cluster = make_cluster(nlb_min_drain="5s")
    app = cluster.apps.deployment("nginx", on=cluster.node, serves=True)
    spec = {"type": "LoadBalancer", "selector": app.first.labels, "ports": [{"port": 8443}]}
    pools = {}
    targets = {}
    with estate_of(cluster, on=cluster.staying.node) as estate:
        estate.traffic.check_time = 1
        for name, kind in (("ingress-nginx-controller", "instance"), ("direct", "ip")):
            service = cluster.apps.manifest("v1", "Service", name, spec)
            service["metadata"]["annotations"] = {TARGET_TYPE: kind, **SHORT_DELAY}
            balancer = estate._provisioned(service)
            elbv2 = cluster.cloud.client("elbv2")
            (group,) = elbv2.describe_target_groups(LoadBalancerArn=balancer)["TargetGroups"]
            pool = cluster.balancers.pools[group["TargetGroupArn"]]
            wait_until(pool.listed, "its targets")
            pools[group["TargetType"]] = pool
            targets[group["TargetType"]] = {target.instance_id for target in pool.listed()}
        cluster.run_for("3s")

        assert cluster.scale_in().outcome == "clean"

    assert targets == {
        "instance": {cluster.leaving.id, cluster.staying.id},
        "ip": {app.first.address},
    }
    (node,) = pools["instance"].of(cluster.leaving.id)
    (pod,) = pools["ip"].of(app.first.address)
    assert node.deregistered_at + 5 <= cluster.action().closed_at
    assert pod.deregistered_at + 5 <= app.first.signalled_at


def test_a_stand_in_that_fails_stops_no_other(cluster):
    errors = []
    cluster.timers.on_error = errors.append
    cluster.cluster.pods.listeners.insert(0, lambda pod, deleted: 1 / 0)
    cluster.timers.after(0, lambda: {}["x"])

    app = cluster.apps.deployment("web")
    cluster.run_for("0.1s")

    assert app.running
    assert {type(error) for error in errors} == {ZeroDivisionError, KeyError}
