"""What a node's removal costs each kind of workload, and that each remedy closes its gap."""

import json

import pytest

from lastcall.label_selectors import parse_selector
from lastcall_cli.check import forecasts
from tests.support.check_cases import ACCEPT, APART, CASES, DOWN, FOREIGN, HELD, POLICY, marked
from tests.support.manifests import (
    LABELS,
    PROBE,
    budget,
    cron_job,
    deployment,
    kinds,
    patched,
    pod,
    report_of,
    service,
    stateful_set,
    template,
    thing,
)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_costs_and_that_the_remedy_closes_the_gap(case):
    (finding,) = report_of(case.objects).findings

    assert kinds(finding.plain) == case.plain
    assert kinds(finding.with_lastcall) == case.with_lastcall
    assert finding.status == ("gap" if case.remedy or case.advice else "ok")
    assert case.advice in finding.advice
    assert bool(finding.remedy and finding.remedy.patches) == bool(case.remedy)
    if case.remedy:
        assert case.remedy in json.dumps(finding.remedy.patches)
        (after,) = report_of(patched(case.objects, finding.remedy.patches)).findings
        assert after.status == ("accepted" if case.remedy == ACCEPT else "ok")


def test_workloads_that_share_a_forecast_get_the_answers_that_they_get_alone(monkeypatch):
    objects = [
        written | {"metadata": written["metadata"] | {"namespace": f"{copy}-{number:02}"}}
        for number, case in enumerate(CASES.values())
        for written in case.objects
        for copy in "ab"
    ]
    played = []
    play = forecasts._play
    monkeypatch.setattr(forecasts, "_play", lambda *how: played.append(how[0]) or play(*how))

    findings = report_of(objects).findings

    assert [kinds(found.with_lastcall) for found in findings] == 2 * [
        case.with_lastcall for case in CASES.values()
    ]
    assert {removal.app.key.namespace[0] for removal in played} == {"a"}


def test_a_gap_can_be_accepted_but_not_a_budget_that_forbids():
    accepting = stateful_set(1, marked("lastcall/accept-gap", "true"))

    (alone,) = report_of([accepting, service()]).findings
    (held,) = report_of([accepting, service(), budget(maxUnavailable=0)]).findings

    assert alone.status == "accepted"
    assert alone.remedy is None
    assert held.status == "gap"
    assert [patch["kind"] for patch in held.remedy.patches] == ["PodDisruptionBudget"]


def test_of_two_budgets_the_wider_is_to_go():
    own = budget(maxUnavailable=1)

    (finding,) = report_of(
        [deployment(2), own, budget("all", selector={}, minAvailable=1)]
    ).findings

    assert "Keep default/web, and delete default/all" in finding.remedy.steps[0]
    assert report_of([deployment(2), own]).findings[0].status == "ok"


def test_two_workloads_behind_one_service_can_lose_their_node_together():
    colours = [deployment(1, template(LABELS | {"is": name}), name) for name in ("blue", "green")]

    findings = report_of([*colours, service()]).findings

    assert [kinds(finding.plain) for finding in findings] == [DOWN, DOWN]
    assert [finding.status for finding in findings] == ["ok", "ok"]


def test_single_pods_that_share_a_service_and_a_node_each_have_its_gap():
    objects = [
        *(stateful_set(1, template(LABELS | {"is": name}), name) for name in "ab"),
        service(),
    ]

    findings = report_of(objects).findings
    fixed = patched(objects, [patch for found in findings for patch in found.remedy.patches])

    assert [kinds(found.with_lastcall) for found in findings] == [DOWN, DOWN]
    assert [found.status for found in report_of(fixed).findings] == ["accepted", "accepted"]


def test_a_budget_that_two_workloads_on_one_node_share_gets_its_remedy():
    colours = [deployment(1, template(LABELS | {"is": name}), name) for name in ("blue", "green")]
    objects = [*colours, service(), budget(maxUnavailable=0)]

    blue, _ = report_of(objects).findings
    fixed = report_of(patched(objects, blue.remedy.patches))

    assert kinds(blue.with_lastcall) == HELD
    assert [finding.status for finding in fixed.findings] == ["ok", "ok"]


def test_a_rollout_that_takes_a_deployments_template_is_fixed_there():
    referring = {"workloadRef": {"kind": "Deployment", "name": "pods"}}
    objects = [thing("argoproj.io/v1alpha1", "Rollout", referring), service(), FOREIGN, POLICY]

    (finding,) = report_of([*objects, deployment(name="pods")]).findings

    assert finding.key.kind == "Rollout"
    assert finding.remedy.patches[0]["kind"] == "Deployment"
    assert not report_of(objects).is_whole


def test_the_stacks_settings_count():
    (finding,) = report_of([cron_job()], job_wait="0s").findings

    assert kinds(finding.with_lastcall) == "work-cut-short"
    fixed = patched([cron_job()], finding.remedy.patches)
    assert report_of(fixed, job_wait="0s").findings[0].status == "ok"


def test_a_selector_picks_workloads_and_leaves_what_is_around_them():
    other = deployment(1, template({"app": "other"}), "other")
    other["metadata"]["labels"] = {"team": "red"}

    def picked(text):
        findings = report_of(
            [stateful_set(), service(), other], None, parse_selector(text)
        ).findings
        return [(finding.key.name, finding.status) for finding in findings]

    assert picked("app=web") == [("web", "gap")]
    assert picked("team!=red") == [("web", "gap")]
    assert picked("team in (red)") == [("other", "ok")]


def test_a_second_replica_is_advised_where_its_rollouts_run_two():
    objects = [deployment(), service()]

    (finding,) = report_of(objects, replace_pods="false").findings

    assert finding.remedy.patches[0]["spec"] == {"replicas": 2}


def test_a_pod_without_the_named_port_is_no_spare():
    with_port = template(LABELS | {"is": "a"}, main={"ports": [{"name": "http"}], **PROBE})
    without = deployment(2, template(LABELS | {"is": "b"}, affinity=APART), "b")
    by_name = service(ports=[{"port": 80, "targetPort": "http"}])
    by_number = service()

    statuses = [
        report_of([stateful_set(1, with_port, "a"), without, way_in]).findings[0].status
        for way_in in (by_name, by_number)
    ]

    assert statuses == ["gap", "ok"]


def test_the_gap_names_the_service_that_the_drain_cannot_keep_up():
    leader = service(name="z-lead", selector=LABELS | {"role": "primary"})

    report = report_of([stateful_set(3), service(), leader])

    assert "Service default/z-lead is down" in report.findings[0].with_lastcall[0].text
    assert "default/z-lead selects a label that StatefulSet default/web" in report.notes[0]


def test_it_says_which_workloads_would_run_twice():
    never = deployment(1, template({"app": "b"}, {"lastcall/replace": "false"}), "b")

    findings = report_of([deployment(name="a"), never, stateful_set(name="c")]).findings

    assert [found.runs_twice for found in findings] == [True, False, False]


@pytest.mark.parametrize(
    ("selector", "values", "limit"),
    [
        ({}, {}, "6h (15m on a managed node group),"),
        ({"eks.amazonaws.com/nodegroup": "a"}, {}, "15m (a managed node group's limit),"),
        ({}, {"namespace_max_hold": "default=5m"}, "5m,"),
    ],
)
def test_a_wait_has_the_limit_that_the_pod_really_gets(selector, values, limit):
    session = pod(labels={"component": "singleuser-server"}, nodeSelector=selector)

    (finding,) = report_of([session], **values).findings

    assert f"for up to {limit}" in finding.with_lastcall[0].text
