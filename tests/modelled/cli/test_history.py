"""The morning after: which drain was the worst, why it began, and where its time went."""

import pytest

from lastcall.drain.model.record import MAX_TIMELINE
from lastcall_sandbox.aws.account import FUNCTION_KEY
from lastcall_sandbox.aws.interceptor import Fault


@pytest.mark.slow
def test_two_commands_find_the_worst_drain_and_its_cause(make_cluster, lastcall):
    cluster = make_cluster(max_hold="8m", head_start="5h")
    early = cluster.add_node()
    cluster.scale_in(early)
    cluster.clock.jump_to(cluster.clock.now() + 2 * 3600)
    cart = cluster.apps.deployment("cart", 3, on=cluster.node, spec={"hostNetwork": True})
    cluster.apps.budget(cart, max_unavailable=0)
    cluster.add_balancer("web", "alb", delay="120s")
    cluster.groups.terminate(cluster.leaving, cause="the alarm low-cpu")
    cluster.finish()
    quiet = cluster.add_node("batch")
    cluster.scale_in(quiet)

    listed = lastcall("history", "--since", "4h").out.splitlines()
    shown = lastcall(*listed[-1].partition("The worst: lastcall ")[2].split()).out

    assert [line.split()[1:4] for line in listed[1:3]] == [
        [cluster.node.split(".")[0], "workers", "forced"],
        [quiet.node.split(".")[0], "batch", "clean"],
    ]
    assert listed[3:5] == ["", "2 drains, 1 with disruptions."]
    assert f"budget {cluster.apps.namespace}/cart" in listed[1]
    assert "in response to the alarm low-cpu" in shown
    assert shown.count("Disruption (wait-given-up)") == 3
    bars = {line.partition("|  ")[2]: line.count("█") for line in shown.splitlines() if "█" in line}
    budget = sum(size for text, size in bars.items() if "/cart: The disruption budget" in text)
    (delay,) = (size for text, size in bars.items() if "deregistration delay of web" in text)
    assert 5 < delay < budget / 2 < 13
    assert "was cut" not in shown

    def chosen(*flags):
        return [
            drain["instance"] for drain in lastcall("history", "-o", "json", *flags).json["drains"]
        ]

    assert chosen() == chosen("--since", "1d") == [quiet.id, cluster.leaving.id, early.id]
    assert chosen("--outcome", "clean", "--group", "workers") == [early.id]
    assert chosen("--outcome", "Forced", "--outcome", "timed-out") == [cluster.leaving.id]
    assert "older drains" in lastcall("history", "--limit", "2").err
    assert "No drain in group x finished in the last" in lastcall("history", "--group", "x").out


def test_since_goes_by_the_end_and_a_cut_timeline_says_so(cluster, lastcall, monkeypatch):
    drain = cluster.scale_in()
    drain.released_at += 71 * 3600
    for number in range(MAX_TIMELINE):
        drain.note(drain.started_at, f"Line {number}")
    lines = len(drain.timeline)
    drain.trim()
    cluster.journal.add_to_history(drain)
    cluster.interceptor.allows = lambda call: True
    cluster.interceptor.faults.append(Fault("autoscaling:DescribeScalingActivities", "deny"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", FUNCTION_KEY)

    result = lastcall("history", drain.instance_id, "--since", "2h")

    assert result.code == 0
    assert f"cut, by {lines - MAX_TIMELINE} lines" in result.out
    assert "not known, because autoscaling:DescribeScalingActivities failed" in result.out
    assert lastcall("history", "--since", "30m", "-o", "json").json["drains"] == []


@pytest.mark.parametrize(
    "flags",
    [
        ["--since", "yesterday"],
        ["--since", "2026-03-09T18:00"],
        ["--since", "2999-01-01"],
        ["--since", "2026-13-45"],
        ["--outcome", "dirty"],
    ],
)
def test_a_filter_that_cannot_be_read_is_wrong_usage(lastcall, flags):
    result = lastcall("history", *flags)
    assert result.code == 2
    assert repr(flags[1]) in result.err
