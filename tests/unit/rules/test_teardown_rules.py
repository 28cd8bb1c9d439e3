"""Who counts as a controller, and whose a resource or a DNS record is."""

import pytest

from lastcall.drain.model.observed import Pod
from lastcall.drain.model.teardown_marker import Marker, Step, is_controller
from lastcall_cli.aws.route53 import RecordSet
from lastcall_cli.aws.tagged_resources import Kind, Resource
from lastcall_cli.kube.external_dns import ExternalDns, _flags, _set_up
from lastcall_cli.teardown.dns import BalancerHosts, judge_record, owned_records
from lastcall_cli.teardown.leftovers import Circumstances

OWNED = {"kubernetes.io/cluster/k8s-dev": "owned"}
HERE = "k8s-web-1.elb.eu-west-1.amazonaws.com"
GONE = Circumstances("c", exists=False)
EMPTIED = Circumstances("c", exists=True, emptied=True, deleted=["Service a/b"])


def pod(workload, kind="ReplicaSet", namespace="apps", labels=(), programs=()):
    labels = {"pod-template-hash": "5d8f", **dict(labels)}
    owner = {"owner_kind": kind, "owner_name": f"{workload}-5d8f" if kind else None}
    return Pod(namespace, f"{workload}-5d8f-x", "1", labels=labels, programs=programs, **owner)


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        (pod("karpenter"), True),
        (pod("edge-dns", labels={"app.kubernetes.io/name": "external-dns"}), True),
        (pod("elb", programs=("aws-load-balancer-controller",)), True),
        (pod("ebs-csi-controller"), True),
        (pod("disks", "StatefulSet", programs=("plugin", "csi-provisioner")), True),
        (pod("coredns-autoscaler", namespace="kube-system"), True),
        (pod("jupyter-csi", None), False),
        (pod("karpenter", None, labels={"app": "karpenter"}), False),
        (pod("coredns", "StatefulSet", labels={"app": "coredns"}), False),
        (pod("karpenter-demo-shop"), False),
        (pod("csi-miami-fan-site"), False),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_controller_is_known_by_its_owner_label_or_image(made, expected):
    assert is_controller(made) is expected


@pytest.mark.parametrize("needed", [True, False])
def test_a_drain_keeps_a_controller_that_has_work_after_the_workloads(needed):
    data = Marker("a", "1", Step.WORKLOADS, 1, 1, 600, needs_controllers=needed).to_data()
    assert bool(Marker.from_data(data).reason_to_keep(pod("karpenter"), 2)) is needed


@pytest.mark.parametrize(
    ("name", "tags", "fate"),
    [
        ("k8s-dev-node-2026010100000001", OWNED, "goes-with-cluster"),
        ("k8s-elb-admins", OWNED, "goes-with-cluster"),
        ("k8s-elb-a0123456789abcdef0123456789abcde", OWNED, "leaked"),
        ("front", {"elbv2.k8s.aws/cluster": "k8s-dev"}, "leaked"),
        ("front", {**OWNED, "service.eks.amazonaws.com/stack": "shop/web"}, "leaked"),
    ],
)
def test_a_security_group_is_judged_by_its_maker(name, tags, fate):
    group = Resource(Kind.SECURITY_GROUP, "sg-1", name, tags)
    assert Circumstances("k8s-dev", exists=True).judge(group).fate == fate


def records(claim_name, owner="blue", target=HERE):
    claim = f'"heritage=external-dns,external-dns/owner={owner},external-dns/resource=service/a/b"'
    stored = [
        {"Name": "web.a.test.", "Type": "A", "AliasTarget": {"DNSName": f"dualstack.{target}."}},
        {"Name": "web.a.test.", "Type": "MX", "ResourceRecords": [{"Value": "1 mail.test"}]},
        {"Name": "www.a.test.", "Type": "A", "ResourceRecords": [{"Value": "192.0.2.1"}]},
        {"Name": f"{claim_name}.a.test.", "Type": "TXT", "ResourceRecords": [{"Value": claim}]},
    ]
    return [RecordSet("Z1", record) for record in stored]


@pytest.mark.parametrize(
    ("claim_name", "controller", "types"),
    [
        ("web", ExternalDns("blue"), ["A", "TXT"]),
        ("cname-web", ExternalDns("blue"), ["A", "TXT"]),
        ("own.a-web", ExternalDns("blue", prefix="own."), ["A", "TXT"]),
        ("web-a", ExternalDns("blue", suffix="-%{record_type}"), ["A", "TXT"]),
        ("own.a-web", ExternalDns("blue"), ["TXT"]),
        ("a-web", ExternalDns("blu"), []),
    ],
)
def test_a_record_is_the_clusters_only_if_a_txt_record_says_so(claim_name, controller, types):
    assert [
        record.record_set.type for record in owned_records(records(claim_name), [controller])
    ] == types


def fates(stored, controller, known, own=(), of_others=()):
    """Each record's fate, and whether the record gets a command that deletes it."""
    is_own = dict.fromkeys(own, True) | dict.fromkeys(of_others, False)
    found = owned_records(stored, [controller])
    judged = (judge_record(record, known, BalancerHosts("eu-west-1", is_own)) for record in found)
    return [(leftover.fate, bool(leftover.command([]))) for leftover in judged]


@pytest.mark.parametrize(
    ("owner", "known", "of_others", "expected"),
    [
        ("blue", GONE, [], ("leaked", True)),
        ("blue", GONE, [HERE], ("kept", False)),
        ("default", GONE, [], ("kept", False)),
        ("blue", Circumstances("c", exists=True), [], ("leaked", False)),
        ("blue", Circumstances("c", exists=True, emptied=True), [], ("kept", False)),
        ("blue", EMPTIED, [], ("leaked", True)),
    ],
)
def test_only_a_record_that_nobody_uses_gets_a_command(owner, known, of_others, expected):
    stored = records("a-web", owner)
    assert fates(stored, ExternalDns(owner), known, of_others=of_others) == [expected] * 2


@pytest.mark.parametrize("known", [GONE, EMPTIED], ids=["gone", "emptied"])
@pytest.mark.parametrize("policy", ["sync", "upsert-only"])
@pytest.mark.parametrize(
    "target",
    [
        "k8s-web-1.elb.us-east-1.amazonaws.com",
        "internal-K8S-web-1.us-east-1.elb.amazonaws.com",
        "k8s-web-1.elb.cn-north-1.amazonaws.com.cn",
        "d111111abcdef8.cloudfront.net",
        "192.0.2.7",
    ],
)
def test_a_record_that_may_be_a_namesakes_in_another_region_is_kept(target, policy, known):
    stored = records("a-web", target=target)
    controller = ExternalDns("blue", policy=policy)
    assert fates(stored, controller, known) == [("kept", False)] * 2


def test_a_txt_record_is_kept_while_any_record_that_it_stands_for_is():
    elsewhere = {"DNSName": "k8s-web-1.elb.us-east-1.amazonaws.com."}
    ipv6 = RecordSet("Z1", {"Name": "web.a.test.", "Type": "AAAA", "AliasTarget": elsewhere})
    found = fates([ipv6, *records("web")], ExternalDns("blue"), GONE)
    assert found == [("kept", False), ("kept", False), ("leaked", True)]
    assert fates(records("own.a-web"), ExternalDns("blue"), GONE) == [("kept", False)]


def test_a_guessed_owner_id_gives_a_command_only_for_the_clusters_own_balancer():
    stored = records("a-web")
    controller = ExternalDns("blue", is_guess=True)
    assert fates(stored, controller, GONE) == [("leaked", False)] * 2
    assert fates(stored, controller, GONE, own=[HERE]) == [("leaked", True)] * 2


@pytest.mark.parametrize(
    ("kind", "tags", "known", "expected"),
    [
        (Kind.VOLUME, OWNED, {}, ("kept", False)),
        (Kind.VOLUME, OWNED, {"volumes_leak": True}, ("leaked", True)),
        (Kind.VOLUME, OWNED, {"volumes_leak": True, "retained": ["x"]}, ("kept", False)),
        (Kind.INSTANCE, OWNED, {}, ("leaked", False)),
        (Kind.BALANCER, OWNED, {"exists": True, "emptied": True}, ("goes-with-cluster", False)),
        (Kind.BALANCER, dict.fromkeys(OWNED, "true"), {}, ("kept", False)),
    ],
)
def test_what_may_not_be_the_clusters_to_delete_gets_no_command(kind, tags, known, expected):
    circumstances = Circumstances("k8s-dev", **{"exists": False} | known)
    leftover = circumstances.judge(Resource(kind, "x", "mine", tags))
    fate, has_command = expected
    assert leftover.fate == fate
    assert bool(leftover.command([])) is has_command


@pytest.mark.parametrize(
    ("container", "owner", "obstacle"),
    [
        ({"args": ["--once", "--txt-owner-id", "blue", "--interval=bad"]}, "blue", ""),
        ({"env": [{"name": "EXTERNAL_DNS_TXT_OWNER_ID", "value": "red"}]}, "red", ""),
        ({"args": ["--txt-owner-id=$(ID)"]}, "$(ID)", "takes its owner ID from a variable"),
        ({"args": ["--registry=dynamodb"]}, "default", "keeps no TXT records"),
        ({"args": ["--txt-encrypt-enabled"]}, "default", "encrypts its TXT records"),
    ],
)
def test_external_dns_is_read_from_flags_and_variables(container, owner, obstacle):
    found = _set_up(_flags([container]), running=True)
    assert found.owner == owner
    assert found.obstacle == obstacle
    assert found.interval == 60
