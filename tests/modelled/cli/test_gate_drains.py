"""The commands, on drains that the gate holds. The rules build the records."""

import re
import shlex
import time
from types import SimpleNamespace

import pytest

from lastcall.drain.departure import evictions, opening
from lastcall.drain.groups.fleet import Policy
from lastcall.drain.model import marks
from lastcall.drain.model.observed import LifecycleHook, Node, Observation
from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome.settling import record_release, settle
from lastcall.drain.stages import make_plan
from lastcall.events import Eviction
from lastcall.evictors import Evictor
from lastcall_cli.commands.drains import intervene
from tests.support.rules import pod, settings

TAINTS = {
    Evictor.KARPENTER: marks.KARPENTER_TAINT,
    Evictor.AUTOSCALER: {"key": marks.AUTOSCALER_TAINT, "effect": "NoSchedule"},
}


def held(evictor, instance_id="i-1"):
    """A node in no group, whose evictor waits for a notebook."""
    now = time.time()
    given = settings()
    notebook = pod("notebook", None, node="node")
    taints = (TAINTS[evictor],) if evictor in TAINTS else ()
    node = marks.with_marks(Node("node", instance_id, "", not taints, taints), set(marks.Mark))
    policy = Policy.of(node, given)
    drain = opening.open_drain(instance_id, None, policy, now)
    first = Eviction(instance_id, node.name, "jo", now)
    gate = evictions.new_gate(node, evictor, first.user, now, policy, now)
    evictions.begin(drain, gate, now, has_hook=False)
    evictions.record_ask(gate, notebook, first, now, 1, now)
    evictions.record_unasked(drain, gate, [notebook], gate.since)
    drain.scan.done = True
    make_plan(drain, Observation(node, (notebook,), volumes=()), given, now)
    return drain


@pytest.fixture
def journal(cluster, monkeypatch):
    """Each command that is sent meets the rules, and no pass follows."""

    def send(aws, given, command):
        (drain,) = cluster.journal.read_open().drains
        opening.apply_command(drain, command, time.time())
        cluster.journal.save(drain)

    monkeypatch.setattr(intervene, "messaging", SimpleNamespace(send=send))
    monkeypatch.setattr(intervene, "_POLL", 0)
    return cluster.journal


@pytest.mark.parametrize(
    ("evictor", "verbs"),
    [
        (Evictor.KUBECTL, ["force", "extend", "release"]),
        (Evictor.EKS, ["force", "release"]),
        (Evictor.KARPENTER, ["force", "extend", "release"]),
    ],
)
def test_status_names_the_evictor_and_each_of_its_hints_works(journal, lastcall, evictor, verbs):
    journal.save(held(evictor))

    shown = lastcall("status", "node").out
    hints = [shlex.split(hint) for hint in re.findall(r"  To .*: lastcall (.*)", shown)]
    results = [lastcall(*hint, "--yes") for hint in hints]

    assert re.search(rf"evictor {evictor}\).* held by the gate for ", shown)
    assert ("kubectl uncordon node" in shown) == (evictor is Evictor.KUBECTL)
    assert [hint[0] for hint in hints] == verbs
    for result in results:
        assert result.code == 0
        assert f"evictor {evictor}" in result.out
    after = lastcall("status").out
    assert "released by arn:" in after
    assert "lastcall release" not in after


def test_release_says_what_it_does_and_does_not_wait_for_the_node_to_go(journal, lastcall):
    journal.save(held(Evictor.AUTOSCALER))

    declined = lastcall("release", "node", stdin="n\n")
    assert declined.code == 1
    assert journal.read_open().drains[0].commands == []
    assert "pods get no handover" in declined.err
    assert "Waiting for shop/notebook" in declined.err

    done = lastcall("release", "node", "-o", "json", stdin="y\n").json
    assert done["accepted"]
    assert done["drain"]["evictor"] == "cluster-autoscaler"
    assert done["drain"]["released_at"] is None


def test_a_release_is_not_sent_if_the_hook_came_while_it_asked(journal, lastcall, monkeypatch):
    journal.save(drain := held(Evictor.EKS))

    def add_hook(question, yes):
        now = time.time()
        opening.add_hook(drain, "lastcall", LifecycleHook(1800), "", now, now, "event")
        journal.save(drain)

    monkeypatch.setattr(intervene, "confirm", add_hook)
    result = lastcall("release", "node")

    assert result.code == 3
    assert "would switch it off at once" in result.err
    assert journal.read_open().drains[0].commands == []


def test_history_names_the_evictor_and_asks_no_group(cluster, lastcall):
    drain = held(Evictor.KARPENTER)
    settle(drain, Outcome.CLEAN, "done", time.time())
    record_release(drain, time.time())
    cluster.journal.add_to_history(drain)

    listed = lastcall("history").out.splitlines()
    detail = lastcall("history", "node").out

    row = dict(zip(listed[0].split(), listed[1].split(), strict=False))
    assert row["GROUP"] == "-"
    assert row["EVICTOR"] == "karpenter"
    assert "evictor karpenter" in detail
    assert "in no group" in detail
    assert re.findall("Why: (.*)", detail) == ["Karpenter is draining the node."]
    assert "By evictor: karpenter 1." in lastcall("history", "--summary").out


def test_a_node_in_no_group_is_planned_by_its_labels_and_not_drained(cluster, lastcall):
    instance = cluster.add_karpenter_node(labels={"lastcall/max-hold": "20m"})
    cluster.apps.budget(cluster.apps.deployment("cart", on=instance.node), max_unavailable=0)

    plan = lastcall("plan", instance.id, "-o", "json").json
    refused = lastcall("drain", instance.node, "--yes")

    assert plan["group"] == ""
    assert plan["evictor"] == "karpenter"
    assert plan["hold_seconds"] == 1200
    assert len(plan["blockers"]) == 1
    assert plan["disruptions"] == []
    assert any("has no gate" in warning for warning in plan["warnings"])
    assert refused.code == 3
    assert "`kubectl delete nodeclaim " in refused.err


def test_plan_ends_within_the_nodeclaims_grace_period(cluster, lastcall):
    instance = cluster.add_karpenter_node()
    cluster.apps.job("job", retries=0, on=instance.node)
    (claim,) = cluster.cluster.node(instance.node)["metadata"]["ownerReferences"]
    path = f"/apis/karpenter.sh/v1/nodeclaims/{claim['name']}"
    cluster.admin.request("PATCH", path, {"spec": {"terminationGracePeriod": "10m"}})

    plan = lastcall("plan", instance.id, "-o", "json").json

    assert 500 < plan["hold_seconds"] <= 600


def test_plan_forecasts_the_evictor_of_a_cordoned_node_if_the_gate_holds_it(make_cluster, lastcall):
    cluster = make_cluster(gate="true")
    cluster.apps.service(cluster.apps.deployment("web", on=cluster.node))
    cluster.cluster.drainers.cordon(cluster.node)

    gated = lastcall("plan", cluster.node).out
    cluster.webhook.turn_off()

    assert "evictor kubectl" in gated
    assert "would get a successor" in gated
    assert lastcall("plan", cluster.node, "-o", "json").json["evictor"] is None
