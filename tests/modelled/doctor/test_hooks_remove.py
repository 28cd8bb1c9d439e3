"""Removing a hook harms no instance that waits on it."""

import pytest

from lastcall.aws.autoscaling import AutoScaling
from lastcall.errors import ThrottledError
from lastcall.events import LAUNCHING
from lastcall_cli.commands.hooks import changes
from lastcall_sandbox.aws.account import ACCOUNT
from tests.support.doctor import hooks_of


@pytest.fixture
def launching(cluster, monkeypatch):
    """A cluster with the launch hook and no function, whose time passes as the command waits."""

    class SandboxTime:
        now = staticmethod(cluster.clock.now)
        sleep = staticmethod(cluster.run_for)

    monkeypatch.setattr("lastcall_cli.commands.hooks.changes.Clock", SandboxTime)
    cluster.cloud.client("events").disable_rule(Name="lastcall-TickRule")
    cluster.lose_events = True
    cluster.groups.launch_time = 5
    cluster.add_launch_hook()
    return cluster


def held_launch(cluster):
    instance = cluster.groups.launch("workers")
    cluster.run(lambda: instance.actions)
    return instance


def test_the_sandbox_abandons_the_launches_of_a_deleted_hook_as_aws_does(launching):
    instance = held_launch(launching)

    launching.cloud.client("autoscaling").delete_lifecycle_hook(
        AutoScalingGroupName="workers", LifecycleHookName="lastcall-launch"
    )

    assert instance.actions[0].result == "ABANDON"
    assert instance.leaving_at


@pytest.mark.parametrize("how", [(), ("--launch",), ("--force",), ("--name", "lastcall-launch")])
def test_waiting_launches_are_named_and_go_into_service(launching, lastcall, how):
    instance = held_launch(launching)

    result = lastcall("hooks", "remove", "workers", *how, stdin="y\n")

    assert result.err.index(instance.id) < result.err.index("[y/N]")
    assert result.code == 0
    assert instance.state.lifecycle_state == "InService"
    assert "lastcall-launch" not in hooks_of(launching, "workers")


def test_a_launch_into_a_warm_pool_is_completed_too(launching, lastcall):
    launching.cloud.client("autoscaling").put_warm_pool(AutoScalingGroupName="workers")
    instance = held_launch(launching)
    launching.groups.move_to_pool(instance)

    assert lastcall("hooks", "remove", "--launch", "--yes").code == 0
    assert instance.actions[0].result == "CONTINUE"
    assert instance.actions[0].closed_by == "api"


def test_an_instance_that_is_about_to_wait_is_waited_for(launching, lastcall):
    instance = launching.groups.launch("workers")

    assert lastcall("hooks", "remove", "--launch", "--yes").code == 0
    assert [(action.result, action.closed_by) for action in instance.actions] == [
        ("CONTINUE", "api")
    ]


def test_the_hook_stays_if_an_instance_keeps_being_about_to_wait(launching, lastcall, monkeypatch):
    monkeypatch.setattr(changes, "_LAUNCH_TIME_LIMIT", 3)
    launching.groups.launch_time = 3600
    instance = launching.groups.launch("workers")

    result = lastcall("hooks", "remove", "--launch", "--yes", "-o", "json")

    assert result.code == 1
    assert result.json["changes"][0]["action"] == "refused"
    assert instance.id in result.err
    assert "lastcall-launch" in hooks_of(launching, "workers")


def test_another_launch_hook_keeps_its_hold(launching, lastcall):
    launching.groups.put_hook("workers", "theirs", 3600, LAUNCHING)
    instance = held_launch(launching)

    assert lastcall("hooks", "remove", "--launch", "--yes").code == 0
    assert {action.hook: action.result for action in instance.actions} == {
        "lastcall-launch": "CONTINUE",
        "theirs": "",
    }


def test_the_hook_stays_if_a_launch_cannot_be_completed(launching, lastcall, monkeypatch):
    def complete(*arguments):
        raise ThrottledError("autoscaling:CompleteLifecycleAction", "Rate exceeded")

    monkeypatch.setattr(AutoScaling, "complete", complete)
    instance = held_launch(launching)

    assert lastcall("hooks", "remove", "--launch", "--yes").code == 3
    assert instance.state.lifecycle_state == "Pending:Wait"


def test_a_held_node_keeps_its_hook_unless_forced_and_only_ours_goes(make_cluster, lastcall):
    cluster = make_cluster(hook_name="drain")
    cluster.groups.put_hook("workers", "lastcall", 600)
    cluster.groups.terminate(cluster.leaving)

    refused = lastcall("hooks", "remove", "--yes")
    declined = lastcall("hooks", "remove", "--force", stdin="n\n")

    assert refused.code == 1
    assert declined.code == 1
    assert cluster.is_held()
    assert cluster.leaving.id in refused.err
    assert declined.err.index(cluster.leaving.id) < declined.err.index("[y/N]")

    removed = lastcall("hooks", "remove", "--force", "--yes", "-o", "json")

    assert removed.json["changes"][0]["waiting"] == [cluster.leaving.id]
    assert removed.json["changes"][0]["applied"]
    assert not cluster.is_held()
    assert hooks_of(cluster, "workers") == {"lastcall": (600, "CONTINUE")}
    assert lastcall("hooks", "remove").code == 0


@pytest.mark.parametrize(("flags", "code"), [((), 3), (("--force",), 3), (("--yes",), 1)])
def test_a_scale_in_that_begins_after_the_plan_keeps_the_hook(
    cluster, lastcall, monkeypatch, flags, code
):
    def answer_late(question, yes):
        cluster.groups.terminate(cluster.leaving)

    monkeypatch.setattr("lastcall_cli.commands.hooks.changes.confirm", answer_late)

    assert lastcall("hooks", "remove", *flags).code == code
    assert cluster.is_held()


def test_a_hook_is_removed_by_name_with_no_installation_but_not_in_another_account(
    cluster, lastcall
):
    cluster.stack.delete()
    remove = ("hooks", "remove", "--yes", "--name", "lastcall")

    elsewhere = lastcall(*remove, "workers", "--account", "999999999999")
    misspelt = lastcall(*remove, "wrokers")
    no_group = lastcall(*remove)

    assert elsewhere.code == 3
    assert misspelt.code == 3
    assert no_group.code == 2
    assert list(hooks_of(cluster, "workers")) == ["lastcall"]
    assert lastcall(*remove, "workers", "--account", ACCOUNT).code == 0
    assert hooks_of(cluster, "workers") == {}
