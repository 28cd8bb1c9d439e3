"""Beside the AWS Load Balancer Controller's readiness gates and security group rules."""

import pytest

from tests.support.cases import slow


def gated_web(cluster, replicas=1):
    app = cluster.apps.deployment("web", replicas, on=cluster.node, serves=True, gated=True)
    cluster.apps.service(app)
    pool = cluster.add_ip_balancer(app)
    cluster.run_for("1m")
    return app, pool


@pytest.mark.also_real
def test_a_gated_pod_that_is_put_back_serves_on_while_its_successor_fails(cluster):
    app, pool = gated_web(cluster)
    old = app.first
    cluster.begin()
    cluster.run(lambda: any(target.leaving for target in pool.of(old.address)))

    cluster.cluster.kubelet.fail_probe(app.lives[1])
    cluster.run_for("90s")

    assert old.signalled_at is None
    assert [target.instance_id for target in pool.taking_new_flows()].count(old.address) == 1


@pytest.mark.also_real
@pytest.mark.parametrize("count", [1, *slow(3)])
def test_a_node_group_is_retired_with_its_rule_in_place(cluster, count):
    retired = [cluster.add_node("old") for _ in range(count)]
    cluster.give_security_group(*retired)
    cluster.give_security_group(cluster.leaving, cluster.staying)
    pool = cluster.add_balancer("web")
    controller = cluster.cluster.controller
    blocked = set()

    def is_over():
        sent_to = (target.instance_id for target in pool.taking_new_flows())
        blocked.update(filter(controller.is_blocked, sent_to))
        return all(instance.off_at for instance in retired)

    for instance in retired:
        cluster.groups.terminate(instance)
    cluster.run(is_over)

    assert blocked == set()
    assert [cluster.finish(instance).outcome for instance in retired] == ["clean"] * count
    assert max(map(cluster.held, retired)) < 320
