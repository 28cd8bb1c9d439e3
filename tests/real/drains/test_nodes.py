"""Finding the Node, and closing it."""

from lastcall.kube import nodes


def test_a_taint_that_arrives_meanwhile_is_kept_and_so_are_ours(cluster, monkeypatch):
    patch_node = nodes.patch_node
    raced = []

    def after_the_autoscaler(kube, name, patch):
        if not raced:
            raced.append(cluster.cluster.autoscaler.taint(name))
        return patch_node(kube, name, patch)

    monkeypatch.setattr(nodes, "patch_node", after_the_autoscaler)
    cluster.scale_in()

    taints = [taint["key"] for taint in cluster.cluster.node(cluster.node)["spec"]["taints"]]
    assert taints == ["ToBeDeletedByClusterAutoscaler", "lastcall/draining"]
    assert cluster.marks() == {"cordon", "taint", "label"}
    assert cluster.function.invocations == 1
