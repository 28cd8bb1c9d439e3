import re

import yaml

from lastcall.errors import DeniedError
from lastcall.events import LAUNCHING
from lastcall_cli.aws import hooks as hooks_api
from tests.support.doctor import hooks_of
from tests.support.doctor_reports import WITHOUT_ACCESS, Report
from tests.support.paths import ROOT

INFRA = ROOT / "infra"


def writes(cluster):
    changing = ("autoscaling:PutLifecycleHook", "autoscaling:DeleteLifecycleHook")
    return [call for call in cluster.interceptor.calls if call.action in changing]


def test_add_puts_the_hook_on_the_clusters_groups_only_and_is_safe_to_repeat(cluster, lastcall):
    cluster.add_group("bare", hook_timeout=None)
    cluster.groups.put_hook("bare", "backup", 300)
    cluster.add_group("foreign", hook_timeout=None, tags={"eks:cluster-name": "other"})

    first = lastcall("hooks", "add", stdin="y\n")
    cluster.interceptor.calls.clear()
    again = lastcall("hooks", "add")

    assert first.code == 0
    assert again.code == 0
    assert re.search(r"bare +add +- +timeout 30m", first.out)
    assert hooks_of(cluster, "bare") == {
        "backup": (300, "CONTINUE"),
        "lastcall": (1800, "CONTINUE"),
    }
    assert hooks_of(cluster, "foreign") == {}
    assert "Nothing to change" in again.out
    assert writes(cluster) == []


def test_nothing_changes_without_a_yes(cluster, lastcall):
    cluster.add_group("bare", hook_timeout=None)
    cluster.interceptor.calls.clear()

    declined = lastcall("hooks", "add", stdin="n\n")
    unanswered = lastcall("hooks", "remove")
    dry = lastcall("hooks", "add", "--dry-run", "--yes", "-o", "json")

    assert declined.code == 1
    assert unanswered.code == 3
    assert dry.code == 0
    assert "bare" in declined.out
    assert "--yes" in unanswered.err
    assert [(change["action"], change["applied"]) for change in dry.json["changes"]] == [
        ("add", False),
        ("none", False),
    ]
    assert writes(cluster) == []


def test_add_fixes_only_hooks_that_do_not_fit(cluster, lastcall):
    cluster.add_group("short", hook_timeout=200)
    cluster.add_group("enough", hook_timeout=300)
    cluster.add_group("long-hold", 300, {"eks:cluster-name": "sandbox", "lastcall/max-hold": "24h"})

    listed = lastcall("hooks", "list", "-o", "json").json["groups"]
    lastcall("hooks", "add", "--yes")

    shown = ("state", "longest_hold_seconds", "ceiling_seconds")
    assert {group["group"]: tuple(map(group.get, shown)) for group in listed} == {
        "short": ("unfit", 19_800, 19_800),
        "enough": ("ok", 21_600, 29_700),
        "long-hold": ("unfit", 29_700, 29_700),
        "workers": ("ok", 21_600, 171_000),
    }
    timeouts = [hooks_of(cluster, name)["lastcall"][0] for name in ("short", "enough", "long-hold")]
    assert timeouts == [1800, 300, 1800]

    chosen = lastcall("hooks", "add", "enough", "--timeout", "1m", "--yes")

    assert "will be misconfigured" in chosen.err
    assert hooks_of(cluster, "enough")["lastcall"][0] == 60
    assert hooks_of(cluster, "short")["lastcall"][0] == 1800


def test_a_launch_hook_of_the_same_name_is_left_alone(cluster, lastcall):
    cluster.add_group("odd", hook_timeout=None)
    cluster.cloud.client("autoscaling").put_lifecycle_hook(
        AutoScalingGroupName="odd",
        LifecycleHookName="lastcall",
        LifecycleTransition="autoscaling:EC2_INSTANCE_LAUNCHING",
        HeartbeatTimeout=90,
        DefaultResult="ABANDON",
    )

    added = lastcall("hooks", "add", "odd", "--yes")
    removed = lastcall("hooks", "remove", "odd", "--yes")

    assert added.code == 1
    assert removed.code == 0
    assert "HookName" in added.err
    assert hooks_of(cluster, "odd") == {"lastcall": (90, "ABANDON")}


def test_one_denied_group_stops_no_other(cluster, lastcall, monkeypatch):
    def put_hook(aws, group, *rest):
        if group == "a":
            raise DeniedError("autoscaling:PutLifecycleHook", "AccessDenied")
        hooks_api.put_hook(aws, group, *rest)

    monkeypatch.setattr("lastcall_cli.commands.hooks.changes.put_hook", put_hook)
    for name in "ab":
        cluster.add_group(name, hook_timeout=None)

    result = lastcall("hooks", "add", "a", "b", "--yes", "-o", "json")

    denied, added = result.json["changes"]
    assert result.code == 3
    assert not denied["applied"]
    assert added["applied"]
    assert "PutLifecycleHook" in denied["error"]
    assert "lastcall" in hooks_of(cluster, "b")


def test_a_cluster_with_no_tagged_group(cluster, lastcall):
    tag = {"ResourceId": "workers", "Key": "kubernetes.io/cluster/sandbox"}
    cluster.cloud.client("autoscaling").delete_tags(Tags=[tag])

    listed = lastcall("hooks", "list")
    added = lastcall("hooks", "add")
    removed = lastcall("hooks", "remove")

    assert listed.code == 0
    assert added.code == 3
    assert removed.code == 0
    assert tag["Key"] in listed.err
    assert tag["Key"] in added.err
    assert "lastcall" in hooks_of(cluster, "workers")


def test_bad_input_gets_one_line(cluster, lastcall):
    for arguments, code, words in (
        (("hooks", "add", "wrokers"), 3, "no Auto Scaling group 'wrokers'"),
        (("hooks", "list", "--stack", "nope"), 3, "no stack 'nope'"),
        (("doctor", "--region", "eu-north-1"), 3, "eu-north-1"),
        (("hooks", "add", "--timeout", "3h"), 2, "between 30s and 2h"),
        (("hooks", "add", "--timeout", "300"), 2, "such as 10m"),
        (("doctor", "--skip", "budget"), 2, "budgets"),
    ):
        result = lastcall(*arguments)

        assert result.code == code
        assert result.out == ""
        assert words in result.err.splitlines()[-1]


def test_names_and_tags_stay_text(cluster, lastcall):
    tags = {"eks:cluster-name": "sandbox", "lastcall/max-hold": "\u009b2J"}
    cluster.add_group("[red]a b", hook_timeout=None, tags=tags)

    listed = lastcall("hooks", "list")
    examined = lastcall("doctor", "--local")

    assert "[red]a b" in listed.out
    assert "lastcall hooks add '[red]a b'" in examined.out
    assert "\\x9b2J" in examined.out


def test_eksctl_snippet_sets_a_hold_that_lastcall_reads(cluster, lastcall):
    tags = yaml.safe_load((INFRA / "hook-eksctl.yaml").read_text())["nodeGroups"][0]["tags"]
    # 2 minutes are too few for the stack's 6 hours, and enough for the snippet's 2.
    cluster.add_group("eksctl", 120, {"kubernetes.io/cluster/sandbox": "owned", **tags})

    assert lastcall("hooks", "list", "eksctl", "-o", "json").json["groups"][0]["state"] == "ok"


def test_the_launch_hook_is_added_on_request_fixed_and_removed(cluster, lastcall):
    def launch_hook():
        return lastcall("hooks", "list", "-o", "json").json["groups"][0]["launch_hook"]

    lastcall("hooks", "add", "--yes")
    assert launch_hook() is None
    cluster.groups.put_hook("workers", "lastcall-launch", 30, LAUNCHING)
    assert "add --launch workers" in Report(lastcall, *WITHOUT_ACCESS).about("hooks")

    assert lastcall("hooks", "add", "--launch", stdin="y\n").code == 0
    assert launch_hook() == {"timeout_seconds": 180, "default_result": "CONTINUE"}
    lastcall("hooks", "remove", "--launch", "--yes")
    assert list(hooks_of(cluster, "workers")) == ["lastcall"]

    lastcall("hooks", "add", "--launch", "--yes")
    lastcall("hooks", "remove", "--yes")
    assert hooks_of(cluster, "workers") == {}


def test_an_observed_group_may_keep_its_old_drainer_and_a_bad_mode_is_reported(cluster, lastcall):
    cluster.add_group("old", None, {"eks:cluster-name": cluster.name, "lastcall/mode": "observe"})
    cluster.groups.put_hook("old", "nth")
    assert Report(lastcall, *WITHOUT_ACCESS).trouble == {}

    cluster.groups.tag("old", "lastcall/mode", "obsreve")

    assert "cannot be 'obsreve'" in Report(lastcall, *WITHOUT_ACCESS).about("hooks")
    assert "cannot be 'obsreve'" in lastcall("hooks", "list").err
