"""A team that has no access to AWS learns of a drain from `kubectl describe`."""

import pytest

from lastcall.clock import format_time


def lastcall_events(cluster, name):
    events = sorted(cluster.events_about(name), key=lambda event: event["lastTimestamp"])
    return [event for event in events if event["source"]["component"] == "lastcall"]


@pytest.mark.also_real
def test_a_workload_hears_of_its_handover_its_wait_and_each_kind_of_harm(make_cluster):
    cluster = make_cluster(max_hold="3m")
    blocking = cluster.apps.statefulset("blocking", on=cluster.node)
    cluster.apps.budget(blocking, 0)
    cluster.apps.service(blocking)
    fine = cluster.apps.deployment("fine", 3, on=cluster.node, serves=True, start="5s")
    cluster.apps.service(fine)

    cluster.scale_in()

    harmed = lastcall_events(cluster, "blocking")
    handed_over = lastcall_events(cluster, "fine")
    assert harmed[0]["reason"] == "BlockingDrain"
    assert any("stops as the last ready pod" in event["message"] for event in harmed)
    assert {event["type"] for event in harmed} == {"Warning"}
    assert [(event["reason"], event["type"]) for event in handed_over] == [
        ("HandoverStarted", "Normal"),
        ("HandoverEnded", "Normal"),
    ]
    assert handed_over[1]["message"].endswith("its pods on that node were stopped")
    assert {event["involvedObject"]["uid"] for event in handed_over} == {
        fine.manifest["metadata"]["uid"]
    }


def test_a_node_is_told_what_holds_it_when_that_changes_and_before_the_event_expires(cluster):
    first, second = (cluster.apps.pod(name, on=cluster.node).first for name in ("first", "second"))

    def statuses():
        return [
            event["message"]
            for event in lastcall_events(cluster, cluster.node)
            if event["reason"] == "Waiting"
        ]

    cluster.begin()
    cluster.run_for("2m")
    at_first = statuses()
    cluster.cluster.kubelet.exit(first)
    cluster.run_for("2m")
    changed = statuses()
    cluster.run_for("31m")

    deadline = format_time(cluster.record().deadline)
    assert f"holds this node's instance, with the deadline {deadline}" in at_first[-1]
    assert f"/{first.name}:" in at_first[-1]
    assert f"/{second.name}:" in changed[-1]
    assert statuses() == [*changed, changed[-1]]
