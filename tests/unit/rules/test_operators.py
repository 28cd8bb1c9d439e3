"""A pod that an operator owns and restarts itself is no work that would end by itself."""

from dataclasses import replace

import pytest

from lastcall.drain.pods.verdicts import SAFE_TO_EVICT, Wave, is_work, judge
from tests.support.early import by_maintenance
from tests.support.replicas import steps
from tests.support.rules import NOW, Scene, pod, settings

SAFE = {"annotations": {SAFE_TO_EVICT: "true"}}


def owned_by(kind, **fields):
    return pod("owned", kind, runs_to_completion=True, **{"grace": 30, **fields})


@pytest.mark.parametrize(
    ("one", "action"),
    [
        (owned_by("InstanceManager", names_its_node=True), "evict"),
        (owned_by("GameServer", grace=600, **SAFE), "evict"),
        (owned_by("GameServer", on_host_network=True, **SAFE), "evict"),
        (owned_by("GameServer", grace=600), "wait"),
        (owned_by("EphemeralRunner"), "wait"),
        (owned_by("SparkApplication", **SAFE), "wait"),
        (owned_by("Job", names_its_node=True), "wait"),
    ],
    ids=[
        "a storage agent",
        "a game server with a long grace period",
        "a game server with a host port",
        "a game server that is not marked",
        "a CI runner",
        "a Spark driver that a policy has marked",
        "a Job that is pinned",
    ],
)
def test_which_pods_are_work(one, action):
    assert judge(one, settings(), NOW).action == action
    assert is_work(one, settings(), NOW) is (action == "wait")


def test_an_agent_of_the_node_goes_after_the_pods_that_use_it():
    agent = owned_by("InstanceManager", names_its_node=True)
    assert steps(Scene().plan(agent, pod("db"))) == ["evict db"]
    assert steps(Scene().plan(agent)) == ["evict owned"]


def test_an_operator_is_told_of_a_pod_that_is_waited_for_and_a_job_is_not():
    assert steps(Scene().plan(owned_by("VirtualMachineInstance"))) == ["tell_operator owned"]
    assert steps(Scene().plan(owned_by("Job"))) == []


def test_an_operator_is_not_told_while_the_node_need_not_go():
    assert steps(by_maintenance().plan(owned_by("VirtualMachineInstance"))) == []


def test_a_webhook_that_admits_pods_goes_after_the_pods_that_need_it():
    webhook = replace(pod("webhook"), admits_pods=True)
    assert judge(webhook, settings(), NOW).wave is Wave.CRITICAL
    assert steps(Scene().plan(webhook, pod("web"))) == ["evict web"]
