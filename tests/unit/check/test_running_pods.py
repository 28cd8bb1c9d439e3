"""What only running pods show: their health, their labels, and what was injected into them."""

import json
from dataclasses import replace

from lastcall_cli.check.kinds import ContainerFacts
from lastcall_cli.check.manifests.load import read_manifests
from lastcall_cli.check.report import check
from tests.support.check_cases import APART, DOWN, FOREIGN, HELD, LAG, UNREADY_TOO
from tests.support.manifests import (
    LABELS,
    budget,
    deployment,
    kinds,
    patched,
    pod,
    report_of,
    service,
    stateful_set,
    template,
)
from tests.support.rules import NOW, settings


def running(*objects):
    return read_manifests([("app", json.dumps(objects).encode())], None, lambda *_: None)


def finding_of(inventory):
    (finding,) = check(inventory, None, settings(), NOW, lambda *_: None).findings
    return finding


def fail_last_pod(inventory):
    uid, failing = inventory.pods.popitem()
    inventory.pods[uid] = replace(failing, ready=False, is_crashing=True)
    inventory.endpoints["default/web"].pop()
    inventory.budgets = [counted.with_gain(-1) for counted in inventory.budgets]


def of_operator(name, **parts):
    owner = {"apiVersion": "x.io/v1", "kind": "Cluster", "name": "db", "controller": True}
    written = pod(**parts)
    written["metadata"] |= {"name": name, "ownerReferences": [owner]}
    return written


def test_a_sound_budget_is_not_blamed_for_a_replica_that_fails():
    inventory = running(
        stateful_set(3, template(affinity=APART)), service(), budget(minAvailable=2)
    )
    fail_last_pod(inventory)

    finding = finding_of(inventory)

    assert kinds(finding.with_lastcall) == HELD
    assert finding.remedy.steps == ["Only 2 of its 3 replicas are ready. Get the others ready"]


def test_a_workload_that_is_down_is_not_called_fine():
    inventory = running(stateful_set(), service())
    fail_last_pod(inventory)

    assert finding_of(inventory).unknown == "none of its pods is ready"


def test_a_container_that_was_injected_cannot_get_a_pre_stop_hook():
    inventory = running(deployment(), UNREADY_TOO)
    for uid, spec in inventory.specs.items():
        proxy = ContainerFacts("proxy", {}, frozenset(), has_probe=True)
        inventory.specs[uid] = replace(spec, containers=(*spec.containers, proxy))

    finding = finding_of(inventory)

    assert kinds(finding.with_lastcall) == LAG
    assert finding.remedy.accepts


def test_unread_policies_matter_only_where_a_label_would_have_to_change():
    depends = running(deployment(), service(), FOREIGN)
    does_not = running(deployment(), service())
    depends.read_policies = does_not.read_policies = lambda: None

    assert finding_of(depends).status == "not-checked"
    assert finding_of(does_not).status == "ok"


def test_the_leader_of_an_operators_pods_is_judged_apart():
    leading = LABELS | {"role": "leader"}
    pods = [of_operator("a"), of_operator("b"), of_operator("c", labels=leading)]

    (alike,) = report_of([*pods, service()]).findings
    (led,) = report_of([*pods, service(selector=leading)]).findings

    assert alike.key.title == "Cluster default/db"
    assert alike.status == "ok"
    assert kinds(led.with_lastcall) == DOWN
    assert led.remedy.patches == [{"metadata": {"annotations": {"lastcall/accept-gap": "true"}}}]


def test_a_budget_of_pods_that_nothing_counts_gets_a_whole_number():
    objects = [of_operator("a"), of_operator("b"), budget(maxUnavailable=1)]

    (finding,) = report_of(objects).findings

    assert finding.remedy.patches[0]["spec"] == {"minAvailable": 1, "maxUnavailable": None}
    assert report_of(patched(objects, finding.remedy.patches)).findings[0].status == "ok"


def test_the_whole_number_for_a_shared_budget_counts_the_pods_of_every_workload():
    objects = [of_operator("a"), of_operator("b"), deployment(3), budget(maxUnavailable=1)]

    findings = report_of(objects).findings

    advised = [finding.remedy.patches[0]["spec"] for finding in findings]
    assert advised == [{"minAvailable": 4, "maxUnavailable": None}] * 2
    after = report_of(patched(objects, findings[0].remedy.patches)).findings
    assert [finding.status for finding in after] == ["ok", "ok"]


def test_a_pod_without_its_replica_set_is_not_checked():
    alone = of_operator("a")
    alone["metadata"]["ownerReferences"][0]["kind"] = "ReplicaSet"

    assert report_of([alone, service()]).findings[0].unknown == "its ReplicaSet was not found"
