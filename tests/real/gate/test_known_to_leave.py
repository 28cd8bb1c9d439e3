"""On a node that is known to leave, lastcall's own order must cost the evictor nothing."""

import pytest

from tests.support.evictions import until_over, web


@pytest.mark.slow
def test_a_node_is_let_go_if_only_the_gate_can_read_its_claim(cluster):
    node = cluster.add_karpenter_node()
    app = web(cluster, on=node.node)
    role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/lastcall"
    rules = cluster.admin.request("GET", role)["rules"]
    others = [rule for rule in rules if rule["resources"] != ["nodeclaims"]]
    cluster.admin.request("PATCH", role, {"rules": others})
    try:
        ending = until_over(cluster, cluster.disrupt(node, taints_late=True), "3m")
    finally:
        cluster.admin.request("PATCH", role, {"rules": rules})

    assert ending == "succeeded"
    assert app.lives[1].ready_at <= app.first.signalled_at
