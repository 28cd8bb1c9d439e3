"""The sandbox, as users treat it."""

from lastcall_sandbox.estate import estate_of
from lastcall_sandbox.timing import wait_until

TARGET_TYPE = "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type"


def test_a_service_gets_the_kind_of_target_that_it_asks_for(make_cluster):
    cluster = make_cluster(fast=False)
    app = cluster.apps.deployment("nginx", serves=True)
    spec = {"type": "LoadBalancer", "selector": app.first.labels, "ports": [{"port": 8443}]}
    found = {}
    with estate_of(cluster) as estate:
        for name, kind in (("ingress-nginx-controller", "instance"), ("direct", "ip")):
            service = cluster.apps.manifest("v1", "Service", name, spec)
            service["metadata"]["annotations"] = {TARGET_TYPE: kind}
            balancer = estate._provisioned(service)
            elbv2 = cluster.cloud.client("elbv2")
            (group,) = elbv2.describe_target_groups(LoadBalancerArn=balancer)["TargetGroups"]
            pool = cluster.balancers.pools[group["TargetGroupArn"]]
            wait_until(pool.listed, "its targets")
            found[group["TargetType"]] = {one.instance_id for one in pool.listed()}

    assert found == {
        "instance": {cluster.leaving.id, cluster.staying.id},
        "ip": {app.first.address},
    }


def test_a_stand_in_that_fails_stops_no_other(make_cluster):
    cluster, errors = make_cluster(fast=False), []
    cluster.timers.on_error = errors.append
    cluster.cluster.pods.listeners.insert(0, lambda pod, deleted: 1 / 0)
    cluster.timers.after(0, lambda: {}["x"])

    app = cluster.apps.deployment("web")
    cluster.run_for("0.1s")

    assert app.running
    assert {type(error) for error in errors} == {ZeroDivisionError, KeyError}
