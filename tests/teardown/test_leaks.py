"""The report on its own."""

import shlex

from lastcall.aws.tagged_resources import Inventory, Kind
from lastcall.clock import Clock
from lastcall_sandbox.aws.gate import Fault
from lastcall_sandbox.aws.resources import Resources
from tests.teardown.support import fates


def test_a_deleted_clusters_commands_remove_its_leaks(cluster, estate, lastcall):
    balancer, volume = estate.service("web"), estate.claim("orders")
    interface = estate.resources.interface({"cluster.k8s.amazonaws.com/name": "sandbox"})
    cluster.balancers.create("a1", "classic", 80, 0, {"kubernetes.io/cluster/sandbox": "owned"})
    live = lastcall("leaks", "sandbox", "-o", "json")
    estate.delete_cluster()

    gone = lastcall("leaks", "sandbox", "-o", "json")

    assert live.json["resources"][0]["command"].startswith("kubectl delete service web ")
    assert (gone.code, gone.json["state"], gone.json["leaks"]) == (1, "gone", 5)
    assert {fates(gone)[each] for each in (balancer, interface, "a1")} == {"leaked"}
    for each in gone.json["resources"][:5]:
        _, service, action, flag, value, *region = shlex.split(each["command"])
        assert region == ["--region", "eu-west-1"]
        call = getattr(cluster.cloud.client(service), action.replace("-", "_"))
        call(**{flag.title().replace("-", ""): value})
    after = lastcall("leaks", "sandbox")
    assert after.code == 0
    assert f"aws ec2 delete-volume --volume-id {volume}" in after.out
    assert lastcall("leaks", "sandbox", "--count-volumes").code == 1


def test_other_clusters_resources_are_never_listed(cluster, lastcall):
    resources = Resources(cluster.cloud)
    for number, tags in enumerate(
        (
            {"kubernetes.io/cluster/sandbox-2": "owned"},
            {"elbv2.k8s.aws/cluster": "sandbox-2"},
            {"elbv2.k8s.aws/cluster": "Sandbox"},
            {"elbv2.k8s.aws/cluster": "other", "kubernetes.io/cluster/sandbox": "owned"},
            {"Name": "sandbox"},
        )
    ):
        for make in (resources.balancer, resources.target_group, resources.security_group):
            make(f"k8s-other-{number}", tags)
        resources.volume(tags)
        resources.interface(tags)

    result = lastcall("leaks", "sandbox", "-o", "json")

    assert (result.code, result.json["resources"]) == (0, [])


def test_the_nodes_group_leaks_only_once_the_cluster_is_gone(cluster, lastcall):
    resources = Resources(cluster.cloud)
    nodes = resources.security_group("nodes", {"kubernetes.io/cluster/sandbox": "owned"})
    shared = resources.security_group("k8s-all", {"kubernetes.io/cluster/sandbox": "shared"})

    before = lastcall("leaks", "sandbox", "-o", "json")
    cluster.eks = None
    after = lastcall("leaks", "sandbox", "-o", "json")

    assert (before.code, fates(before)) == (0, {nodes: "goes-with-cluster", shared: "kept"})
    assert (after.code, fates(after)) == (1, {nodes: "leaked", shared: "kept"})


def test_an_old_leak_fails_a_teardown_and_its_tags_stay_text(cluster, lastcall):
    tags = {"elbv2.k8s.aws/cluster": "sandbox", "service.k8s.aws/stack": "a/[red]b\x9b2J"}
    balancer = Resources(cluster.cloud).balancer("k8s-old", tags)
    cluster.cloud.client("elbv2").modify_load_balancer_attributes(
        LoadBalancerArn=balancer,
        Attributes=[{"Key": "deletion_protection.enabled", "Value": "true"}],
    )

    result = lastcall("teardown", "sandbox", "--execute", "--yes")

    assert result.code == 1
    assert r"Service a/[red]b\x9b2J, and deletion protection is on" in result.out
    assert "Value=false --region eu-west-1 && aws elbv2 delete-load-balancer" in result.out


def test_a_failed_read_is_not_an_empty_report(cluster, lastcall, monkeypatch):
    cluster.eks = None
    cluster.gate.allows = lambda call: True
    cluster.gate.faults.append(Fault("elasticloadbalancing:DescribeTargetGroups", "error"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "sandbox-function")

    result = lastcall("leaks", "sandbox", "-o", "json")

    assert (result.code, result.out) == (3, "")
    assert "DescribeTargetGroups failed" in result.err


def test_a_balancer_deleted_during_the_scan_hides_no_other(cluster):
    tags = {"kubernetes.io/cluster/sandbox": "owned"}
    for name in "abc":
        cluster.balancers.create(name, "classic", 80, 0, tags)

    def delete_one(call):
        cluster.cloud.backend("elb").delete_load_balancer("b")

    cluster.gate.allows = lambda call: True
    cluster.gate.faults.append(Fault("*:DescribeTags", "error", when=delete_one))

    found = Inventory(cluster.cloud.as_function, "sandbox", Clock()).read(Kind.CLASSIC)

    assert [each.name for each in found] == ["a", "c"]
