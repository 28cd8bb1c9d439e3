"""The report on its own."""

import json
import shlex

import pytest

from lastcall_cli.aws.tagged_resources import Inventory, Kind
from lastcall_sandbox.aws.account import FUNCTION_KEY
from lastcall_sandbox.aws.interceptor import Fault
from lastcall_sandbox.aws.resources import Resources
from lastcall_sandbox.timing import wait_until
from tests.support.cases import slow
from tests.support.teardown import fates


@pytest.mark.slow
def test_a_deleted_clusters_commands_remove_its_leaks(cluster, estate, lastcall):
    balancer = estate.service("web")
    volume = estate.claim("orders")
    interface = estate.resources.interface({"cluster.k8s.amazonaws.com/name": "sandbox"})
    cluster.balancers.create("a1", "classic", 80, 0, {"kubernetes.io/cluster/sandbox": "owned"})
    live = lastcall("leaks", "sandbox", "-o", "json")
    estate.delete_cluster()

    gone = lastcall("leaks", "sandbox", "-o", "json")

    assert {resource["command"] for resource in live.json["resources"]} == {None}
    assert gone.code == 1
    assert gone.json["state"] == "gone"
    assert gone.json["leaks"] == 5
    assert {fates(gone)[key] for key in (balancer, interface, "a1")} == {"leaked"}
    for resource in gone.json["resources"][:5]:
        _, service, action, flag, value, *region = shlex.split(resource["command"])
        assert region == ["--region", "eu-west-1"]
        call = getattr(cluster.cloud.client(service), action.replace("-", "_"))
        call(**{flag.title().replace("-", ""): value})
    after = lastcall("leaks", "sandbox")
    assert after.code == 0
    assert "delete-volume" not in after.out
    assert "add --count-volumes" in after.out
    counted = lastcall("leaks", "sandbox", "--count-volumes")
    assert counted.code == 1
    assert f"aws ec2 delete-volume --volume-id {volume}" in counted.out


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

    assert result.code == 0
    assert result.json["resources"] == []


def test_the_nodes_group_leaks_only_once_the_cluster_is_gone(cluster, lastcall):
    resources = Resources(cluster.cloud)
    nodes = resources.security_group("nodes", {"kubernetes.io/cluster/sandbox": "owned"})
    shared = resources.security_group("k8s-all", {"kubernetes.io/cluster/sandbox": "shared"})

    before = lastcall("leaks", "sandbox", "-o", "json")
    cluster.eks = None
    after = lastcall("leaks", "sandbox", "-o", "json")

    assert before.code == 0
    assert fates(before) == {nodes: "goes-with-cluster", shared: "kept"}
    assert after.code == 1
    assert fates(after) == {nodes: "leaked", shared: "kept"}


@pytest.mark.slow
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
    cluster.interceptor.allows = lambda call: True
    cluster.interceptor.faults.append(Fault("elasticloadbalancing:DescribeTargetGroups", "error"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "sandbox-function")

    result = lastcall("leaks", "sandbox", "-o", "json")

    assert result.code == 3
    assert result.out == ""
    assert "DescribeTargetGroups failed" in result.err


def test_a_balancer_deleted_during_the_scan_hides_no_other(cluster):
    tags = {"kubernetes.io/cluster/sandbox": "owned"}
    for name in "abc":
        cluster.balancers.create(name, "classic", 80, 0, tags)

    def delete_one(call):
        cluster.cloud.backend("elb").delete_load_balancer("b")

    cluster.interceptor.allows = lambda call: True
    cluster.interceptor.faults.append(Fault("*:DescribeTags", "error", when=delete_one))

    found = Inventory(cluster.cloud.as_function, "sandbox").owned(Kind.CLASSIC)

    assert [balancer.name for balancer in found] == ["a", "c"]


def commands(result):
    return {
        resource["id"]: resource["command"]
        for resource in result.json["resources"]
        if resource["command"]
    }


@pytest.mark.slow
def test_a_live_cluster_gets_commands_only_for_what_nothing_uses(cluster, estate, lastcall):
    estate.service("web")
    estate.claim("orders")
    estate.karpenter.launch("default")
    resources = estate.resources
    ours = {"elbv2.k8s.aws/cluster": "sandbox"}
    resources.security_group("k8s-traffic", ours)
    resources.interface({"cluster.k8s.amazonaws.com/name": "sandbox"})
    orphan = resources.balancer("orphan", {**ours, "service.k8s.aws/stack": "a/gone"})
    tags = {**ours, "service.k8s.aws/stack": "a/adopted"}
    resources.balancer("adopted", tags)
    cluster.checks_health = False
    cluster.balancers.create("adopted", "nlb", 80, 0, tags).register("i-1", 80, healthy=True)

    result = lastcall("leaks", "sandbox", "-o", "json")
    text = lastcall("leaks", "sandbox").out

    assert result.code == 1
    assert list(commands(result)) == [orphan]
    assert "11 would leak" in text
    assert "leaked" not in text
    assert text.count("and still serves traffic") == 2


def test_what_another_cluster_owns_too_is_kept_while_that_exists(cluster, lastcall):
    resources = Resources(cluster.cloud)
    old = {"kubernetes.io/cluster/old": "owned"}
    both = resources.security_group("both", {**old, "kubernetes.io/cluster/sandbox": "owned"})
    stale = resources.security_group("stale", {**old, "kubernetes.io/cluster/older": "owned"})
    shared = resources.security_group("all", {"kubernetes.io/cluster/old": "shared"})

    result = lastcall("leaks", "old", "-o", "json")

    assert fates(result) == {both: "kept", stale: "leaked", shared: "kept"}
    assert list(commands(result)) == [stale]


@pytest.mark.parametrize(
    ("name", "similar"), [("prod", ["prod-eu"]), *slow(("SandBox", ["sandbox"]), ("zebra", []))]
)
def test_a_name_that_matches_nothing_gets_the_near_ones(cluster, lastcall, name, similar):
    Resources(cluster.cloud).security_group("nodes", {"kubernetes.io/cluster/prod-eu": "owned"})

    assert lastcall("leaks", name, "-o", "json").json["similar"] == similar
    assert ("Did you mean" in lastcall("leaks", name).out) == bool(similar)


@pytest.mark.slow
def test_untagged_interfaces_in_the_clusters_groups_block_the_vpc(cluster, estate, lastcall):
    def interface(description):
        return estate.resources.interface(
            {}, description=description, groups=[estate.cluster_group]
        )

    interface("Amazon EKS sandbox")
    own = interface("AWS Lambda VPC ENI-lastcall-Function-3d1f2a9c-0b7e-4c55-9a10-6f2e8d4b7c31")
    database = interface("RDSNetworkInterface")
    estate.resources.interface({}, description="in another group")

    done = lastcall("teardown", "sandbox", "--execute", "--yes")
    cluster.eks = None
    gone = lastcall("leaks", "sandbox", "-o", "json")

    assert done.code == 0
    assert done.out.endswith("Delete what blocks the VPC first, and then cluster sandbox.\n")
    for advice in ("lastcall's own function", "delete stack lastcall", "-nodegroup-eviction"):
        assert advice in done.out
    assert {key for key, fate in fates(gone).items() if fate == "blocks-vpc"} == {own, database}
    assert not commands(gone)


def test_an_instance_of_a_group_goes_with_that_group(cluster, lastcall):
    tags = {"kubernetes.io/cluster/sandbox": "owned"}
    resources = Resources(cluster.cloud)
    resources.instance({**tags, "aws:autoscaling:groupName": "web"})
    resources.terminate(resources.instance({**tags, "karpenter.sh/nodepool": "default"}))
    bastion = resources.instance(tags)

    assert fates(lastcall("leaks", "sandbox", "-o", "json")) == {bastion: "goes-with-cluster"}


@pytest.mark.slow
def test_a_deleted_clusters_records_are_found_and_their_commands_work(cluster, estate, lastcall):
    estate.service("web")
    dns = estate.external_dns("blue")
    wait_until(lambda: dns.published, "the records")
    estate.delete_cluster()
    namesakes = dns.records_of(cluster.apps.namespace, "shop", "a-1.elb.us-east-1.amazonaws.com")
    dns.change("CREATE", namesakes)

    def records(*flags):
        found = commands(lastcall("leaks", "sandbox", "-o", "json", *flags))
        return [shlex.split(command) for command in found.values() if "route53" in command]

    assert records() == []
    alias, claim = records("--dns-owner", "blue")
    for command in (alias, claim):
        cluster.cloud.client("route53").change_resource_record_sets(
            HostedZoneId=command[4], ChangeBatch=json.loads(command[6])
        )
    assert records("--dns-owner", "blue") == []


@pytest.mark.slow
def test_what_may_not_be_read_is_not_checked_and_never_called_clean(
    cluster, estate, lastcall, monkeypatch
):
    estate.external_dns("blue")
    cluster.stack.delete()
    new = ("route53:", "ec2:DescribeInstances")
    cluster.interceptor.allows = lambda call: not call.action.startswith(new)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", FUNCTION_KEY)

    result = lastcall("teardown", "sandbox", "--execute", "--yes")

    assert result.code == 0
    assert "DNS records were not checked: route53:ListHostedZones failed" in result.out
    assert "Instances were not checked: ec2:DescribeInstances failed" in result.out
    assert "can be deleted now" not in result.out
