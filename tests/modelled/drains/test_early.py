"""Drains that begin before the hook: cluster-autoscaler, maintenance and rebalancing."""

import pytest

from lastcall.clock import format_time
from lastcall.kube.client import Kube
from lastcall.verbs import Verb
from lastcall_sandbox.aws.interceptor import Fault
from lastcall_sandbox.cluster.admin import pod_path
from lastcall_sandbox.timing import wait_until
from tests.support.cases import slow
from tests.support.early import send
from tests.support.shinyproxy import session
from tests.support.volumes import attach

STOP = "AWS_EC2_INSTANCE_STOP_SCHEDULED"


def scale_down(cluster, delay=300):
    cluster.cluster.autoscaler.delay_after_taint = delay
    return cluster.scale_down(cluster.leaving)


def warnings(lastcall):
    return " | ".join(
        warning["text"] for warning in lastcall("status", "-o", "json").json["warnings"]
    )


@pytest.mark.also_real
@pytest.mark.parametrize("cordons", [True, False], ids=["1.34", "no cordon"])
def test_the_autoscalers_hook_joins_the_drain_that_its_taint_began(cluster, cordons):
    app = cluster.apps.deployment("app", on=cluster.node, start="5s")
    cluster.add_balancer("web", "alb", delay="30s")
    cluster.cluster.autoscaler.cordons = cordons
    scale_down(cluster, delay=130)

    record = cluster.finish()

    assert app.lives[1].ready_at <= app.first.signalled_at < cluster.action().opened_at
    assert record.outcome == "clean"
    assert list(record.causes) == ["autoscaler"]
    assert len(cluster.finished_drains()) == 1
    assert cluster.held() < 5


@pytest.mark.also_real
def test_a_large_cluster_is_searched_for_cordons_only(cluster, monkeypatch):
    monkeypatch.setattr("lastcall.kube.nodes.FEW_NODES", 1)
    cluster.cluster.autoscaler.taint(cluster.staying.node)
    scale_down(cluster)
    cluster.tick()
    assert [drain.instance_id for drain in cluster.open_drains()] == [cluster.leaving.id]


def test_a_drain_is_unverified_if_the_autoscaler_evicted_pods_first(cluster):
    cluster.apps.deployment("app", on=cluster.node)
    scale_down(cluster, delay=5)

    record = cluster.finish()

    assert record.outcome == "unverified"
    assert "cannot rule out harm" in record.reason
    assert cluster.metric("DrainsWithDisruptions") == 0


def test_an_idle_tick_makes_two_kubernetes_calls_and_no_error_if_they_fail(cluster, monkeypatch):
    calls = []
    send = Kube._send
    tick = cluster.stack.event("aws.events", "Scheduled Event", {})

    def count(kube, method, url, *rest):
        calls.append(url.rpartition("/v1/")[2])
        return send(kube, method, url, *rest)

    def refuse(*_):
        raise ConnectionRefusedError

    cluster.tick()
    for stand_in in (count, refuse):
        monkeypatch.setattr(Kube, "_send", stand_in)
        cluster.function.invoke(tick)

    assert calls == ["mutatingwebhookconfigurations/lastcall", "nodes"]
    assert cluster.metric("Errors") == 0


def restorable_state(cluster, lives):
    """Returns the parts of the Node and the pods that calling a drain off must restore."""
    node = cluster.cluster.node(cluster.node)
    pods = [cluster.admin.request("GET", pod_path(life.pod))["metadata"] for life in lives]
    kept = ("labels", "annotations", "ownerReferences", "deletionTimestamp")
    return node["spec"], [
        {key: metadata.get(key) for key in kept} for metadata in (node["metadata"], *pods)
    ]


def stop_at(cluster, stage):
    """Sets up a node whose drain will wait in the given stage. Returns the pods that must stay."""
    apps = cluster.apps
    on = cluster.node
    if stage == "close":
        edge = apps.pod("edge", on=on, serves=True)
        apps.service(edge, local=True)
        return [edge.first]
    if stage == "replace":
        return [apps.deployment("web", on=on, start="1h").first]
    if stage == "evict":
        cart = apps.deployment("cart", on=on)
        apps.budget(cart, max_unavailable=0)
        return [cart.first]
    if stage == "sessions":
        return [session(cluster, "sp-pod-1", on)]
    if stage == "volumes":
        attach(cluster, "pv")
    if stage == "daemons":
        apps.daemonset("shipper", shutdown="100s")
    return []


CAUSES = {
    "autoscaler": (
        scale_down,
        lambda cluster, removal: cluster.cluster.autoscaler.call_off(removal),
    ),
    "maintenance": (
        lambda cluster: cluster.announce_maintenance(cluster.leaving),
        lambda cluster, _: cluster.announce_maintenance(cluster.leaving, status="closed"),
    ),
    "rebalance": (
        lambda cluster: cluster.recommend_rebalance(cluster.leaving),
        lambda cluster, _: cluster.run_for("20s"),
    ),
    "operator": (
        lambda cluster: send(cluster, Verb.KEEP),
        lambda cluster, _: send(cluster, Verb.REOPEN),
    ),
}
STAGES = [
    "close",
    "leave-balancers",
    "replace",
    "evict",
    "sessions",
    "volumes",
    "daemons",
    "release",
]


@pytest.mark.also_real
@pytest.mark.parametrize("stage", [*STAGES[::2], *slow(*STAGES[1::2])])
def test_each_early_drain_is_called_off_and_leaves_all_as_it_was(make_cluster, stage):
    cluster = make_cluster(on_rebalance="drain", rebalance_wait="20s")
    delay = "30m" if stage == "leave-balancers" else "1s"
    pool = cluster.add_balancer("by-hand", "alb", delay=delay, members=[cluster.leaving])
    pool.register(cluster.staying.id, pool.port, healthy=True)
    staying = stop_at(cluster, stage)
    before = restorable_state(cluster, staying)

    for number, (begin, call_off) in enumerate(CAUSES.values(), 1):
        cause = begin(cluster)
        cluster.tick()
        cluster.run(
            lambda: [drain.stage for drain in cluster.open_drains()] == [stage], "15s", stage
        )
        call_off(cluster, cause)
        cluster.tick()
        cluster.run(lambda: not cluster.open_drains(), "30s", "The reopening")

        outcomes = [(drain.outcome, drain.disruptions) for drain in cluster.finished_drains()]
        assert outcomes == [("called-off", [])] * number
        assert restorable_state(cluster, staying) == before
        assert not pool.of(cluster.leaving.id)[0].leaving
    assert cluster.metric("Errors") == 0


def test_a_registration_that_is_denied_is_given_up_as_a_disruption(cluster):
    cluster.add_balancer(
        "by-hand", "classic", delay="1s", members=[cluster.leaving, cluster.staying]
    )
    cluster.interceptor.faults.append(Fault("elasticloadbalancing:Register*", "deny"))
    send(cluster, Verb.KEEP)
    cluster.wait_until_empty()

    send(cluster, Verb.REOPEN)

    (disruption,) = cluster.finish().disruptions
    assert disruption.subject == "by-hand"
    assert cluster.marks() == set()


@pytest.mark.also_real
def test_a_reboot_is_drained_for_ahead_of_its_window_and_reopened_after_it(make_cluster, lastcall):
    cluster = make_cluster(max_hold="2m")
    life = session(cluster, "sp-pod-1", cluster.node, shutdown="5s")
    window = cluster.clock.now() + 660
    cluster.announce_maintenance(cluster.leaving, starts_in="660s", lasts="2h")
    cluster.run_for("65s")
    assert cluster.marks() == set()
    assert len(cluster.journal.read_open().reminders) == 1

    cluster.wait_until_empty()
    assert not life.killed
    assert cluster.record().started_at + 70 < life.signalled_at < life.gone_at < window
    cluster.run(lambda: cluster.clock.now() > window)
    cluster.reboot(cluster.leaving, down_for="10s")

    assert cluster.finish(limit="2m").reason == "the reboot is over"
    assert cluster.marks() == set()


def test_maintenance_that_is_put_off_reopens_the_node_until_it_is_due(cluster):
    cluster.announce_maintenance(cluster.leaving, STOP, starts_in="1h")
    cluster.wait_until_empty()

    cluster.announce_maintenance(cluster.leaving, STOP, starts_in="100h")

    assert cluster.finish().outcome == "called-off"
    assert [reminder.KIND for reminder in cluster.journal.read_open().reminders] == ["scheduled"]


@pytest.mark.parametrize("way", ["retirement", "spot"])
def test_a_warning_and_the_hook_that_follows_the_instances_death_are_one_record(cluster, way):
    cluster.groups.health_check_time = 70
    app = cluster.apps.deployment("app", on=cluster.node).first
    if way == "spot":
        cluster.interrupt(cluster.leaving)
    else:
        cluster.announce_maintenance(cluster.leaving, STOP)
        cluster.wait_until_empty()
        cluster.groups.power_off(cluster.leaving, "stopped")

    cluster.run(lambda: cluster.leaving.actions and not cluster.is_held())

    (record,) = cluster.finished_drains()
    assert record.outcome == "clean"
    assert not app.killed
    assert cluster.open_drains() == []
    cluster.assert_completed_once()


def test_a_health_event_is_not_lost_while_the_journal_is_down(cluster):
    cluster.interceptor.faults.append(Fault("dynamodb:*", "deny", until=cluster.clock.now() + 25))
    cluster.announce_maintenance(cluster.leaving, STOP)
    cluster.wait_until_empty()
    assert cluster.marks() == {"cordon", "taint", "label"}


def test_a_rebalance_recommendation_is_ignored_by_default(cluster):
    cluster.recommend_rebalance(cluster.leaving)
    detail = {"instance-id": cluster.leaving.id}
    cluster.function.invoke(
        cluster.stack.event("aws.ec2", "EC2 Instance Rebalance Recommendation", detail)
    )
    cluster.run_for("1s")
    assert cluster.open_drains() == []
    assert cluster.metric("EventsIgnored") == 1


def test_a_cordon_for_a_rebalance_becomes_a_whole_drain_when_the_spot_warning_comes(make_cluster):
    cluster = make_cluster(on_rebalance="cordon")
    app = cluster.apps.deployment("app", on=cluster.node).first
    pool = cluster.add_balancer("web", "alb", delay="5s")
    cluster.recommend_rebalance(cluster.leaving)
    cluster.run_for("70s")
    assert cluster.marks() == {"cordon", "taint"}
    assert app.signalled_at is None

    cluster.interrupt(cluster.leaving)

    assert cluster.finish().outcome == "clean"
    assert len(cluster.finished_drains()) == 1
    assert pool.of(cluster.leaving.id)[0].leaving
    wait_until(lambda: app.gone_at, "the pod to stop")


def test_bad_input_touches_nothing_and_a_bad_tag_is_shown_by_status(make_cluster, lastcall):
    cluster = make_cluster(head_start="0s")
    cluster.add_group("theirs", tags={"kubernetes.io/cluster/other": "owned"})
    cluster.announce_maintenance(cluster.groups.add("theirs"))
    cluster.groups.tag("workers", "lastcall/mode", "watch")
    detail = {"service": "EC2", "eventTypeCategory": "scheduledChange"}
    dated = {"affectedEntities": [{"entityValue": cluster.leaving.id}], "startTime": "\x1b[2Jsoon"}
    for more in ({}, dated):
        cluster.stack.publish(cluster.stack.event("aws.health", "AWS Health Event", detail | more))
    cluster.tick()

    assert "cannot be 'watch'" in lastcall("status").out
    assert cluster.metric("Errors") == 0
    assert cluster.metric("TagsIgnored") == 1
    assert cluster.open_drains() == []
    assert cluster.marks() == set()

    cluster.groups.tag("workers", "lastcall/mode", "enforce")
    cluster.tick()
    assert "watch" not in warnings(lastcall)


def test_status_says_what_is_left_for_later_and_until_when(cluster, lastcall):
    store = cluster.apps.statefulset("store", on=cluster.node, serves=True)
    cluster.apps.service(store)
    cluster.announce_maintenance(cluster.leaving, STOP, starts_in="3h")
    cluster.run(lambda: cluster.open_drains() and "later" in str(cluster.record().blockers))

    (drain,) = lastcall("status", "-o", "json").json["drains"]

    assert drain["due_at"] == format_time(cluster.record().departure.due_from)
    shown = " ".join(lastcall("status").out.split())
    assert "left until" in shown
    assert f"{store.first.name}: it is the last ready pod" in shown


def test_a_new_root_volume_does_not_end_the_maintenance_of_its_host(cluster):
    cluster.announce_maintenance(cluster.leaving, starts_in="15m", lasts="1h")
    cluster.wait_until_empty()

    cluster.groups.replace_root_volume(cluster.leaving)
    cluster.finish()
    cluster.run_for("14m")

    assert "cordon" in cluster.marks()
