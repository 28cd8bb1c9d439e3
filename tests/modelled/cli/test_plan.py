import pytest

from lastcall.drain.model.marks import NODE_POOL_LABEL
from lastcall.kube.client import Kube


@pytest.mark.also_real
def test_plan_gives_each_target_and_pod_and_writes_nothing(cluster, lastcall, monkeypatch):
    apps = cluster.apps
    on = cluster.node
    apps.deployment("web", on=on, grace="40s")
    apps.deployment("edge", on=on, host_port=80, grace="20s")
    apps.daemonset("shipper", grace="10s")
    apps.daemonset("kube-proxy", spec={"tolerations": [{"operator": "Exists"}]})
    cluster.add_balancer("web", "nlb", port=31001, delay="90s")
    cluster.interceptor.calls.clear()
    methods = set()
    request = Kube.request
    monkeypatch.setattr(Kube, "request", lambda *a, **k: methods.add(a[1]) or request(*a, **k))

    plan = lastcall("plan", cluster.node, "-o", "json").json

    (target,) = plan["targets"]
    assert target["balancer"] == "web"
    assert target["ports"] == [31001]
    assert target["delay_seconds"] == 90
    assert [
        (pod["name"].split("-")[0], pod["rule"], pod["wave"], pod["after_balancers"])
        for pod in plan["pods"]
    ] == [
        ("edge", "evict", "ordinary", True),
        ("web", "evict", "ordinary", False),
        ("shipper", "evict", "daemons", True),
        ("kube", "skip", None, False),
    ]
    assert plan["hold_seconds"] == 120 + 20 + 10
    assert plan["blockers"] == []
    assert methods == {"GET"}
    assert all(":Describe" in call.action for call in cluster.interceptor.calls)


def test_plan_names_what_would_block_and_a_missing_hook(cluster, lastcall):
    cluster.add_group("bare", hook_timeout=None)
    instance = cluster.add_node("bare")
    cluster.apps.budget(cluster.apps.deployment("cart", on=instance.node), max_unavailable=0)
    cluster.apps.pod("notebook", on=instance.node)

    shown = lastcall("plan", instance.id).out

    assert f"budget {cluster.apps.namespace}/cart allows 0 disruptions" in shown
    assert f"Would block: {cluster.apps.namespace}/notebook" in shown
    assert "Group bare has no lifecycle hook" in shown
    assert "would be held for up to 6h if those pods keep blocking" in shown


def test_a_groups_nodes_are_ranked_by_what_removing_each_would_cost(cluster, lastcall):
    empty = cluster.add_node()
    cluster.apps.pod("notebook", on=cluster.node)
    cluster.apps.deployment("web", 3, on=cluster.staying.node)

    ranked = lastcall("plan", "--group", "workers", "-o", "json").json["nodes"]

    assert [node["instance"] for node in ranked] == [
        empty.id,
        cluster.staying.id,
        cluster.leaving.id,
    ]
    assert lastcall("plan", "--group", "workers").out.splitlines()[1].startswith(empty.node)


def test_plan_foretells_the_order_and_the_hold_of_the_real_drain(cluster, lastcall):
    stops_slowly = {"on": cluster.node, "shutdown": "19s", "grace": "20s"}
    apps = [
        cluster.apps.deployment("web", **stops_slowly),
        cluster.apps.deployment("dns", critical=True, **stops_slowly),
        cluster.apps.deployment("server", labels={"app": "shinyproxy"}, **stops_slowly),
    ]
    plan = lastcall("plan", cluster.node, "-o", "json").json

    cluster.scale_in()

    in_order = sorted((app.first for app in apps), key=lambda life: life.signalled_at)
    assert [pod["name"] for pod in plan["pods"]] == [life.name for life in in_order]
    assert plan["hold_seconds"] == 60 > sum(life.gone_at - life.signalled_at for life in in_order)


@pytest.mark.also_real
def test_plan_foretells_the_replacements_and_disruptions_of_the_real_drain(cluster, lastcall):
    apps = cluster.apps
    on = cluster.node
    web = apps.deployment("web", 2, on=on, serves=True)
    apps.service(web)
    apps.budget(web, min_available=2)
    cluster.add_ip_balancer(web, "alb").check_time = 2
    port = apps.service(apps.deployment("edge", on=on, serves=True), local=True)
    cluster.add_balancer("edge", "classic", port=port, delay="0s").check_time = 2
    apps.service(apps.statefulset("db", on=on))
    plan = lastcall("plan", on, "-o", "json").json
    shown = lastcall("plan", on).out

    record = cluster.scale_in()

    foretold = sorted((harm["kind"], harm["subject"]) for harm in plan["disruptions"])
    assert foretold == sorted((harm.kind, harm.subject) for harm in record.disruptions)
    assert [kind for kind, _ in foretold] == [
        "last-replica",
        "no-connection-draining",
        "uncovered-lag",
    ]
    assert [pod["replaced"] for pod in plan["pods"]] == [False, True, True, True]
    assert plan["blockers"] == []
    assert "Give it a preStop sleep of 3s" in shown
    assert "Give it a preStop sleep of 3s" in lastcall("history", cluster.node).out


def test_plan_ends_for_pods_that_are_kept_behind_a_local_service(cluster, lastcall):
    apps = cluster.apps
    on = cluster.node
    held = apps.deployment("held", on=on)
    apps.budget(held, max_unavailable=0)
    for app in (held, apps.deployment("kept", on=on, annotations={"lastcall/drain": "wait"})):
        cluster.add_balancer(app.name, "alb", port=apps.service(app, local=True), delay="30s")
    apps.job("report", on=on)

    plan = lastcall("plan", on, "-o", "json").json

    assert [blocker.split("/")[1][:4] for blocker in plan["blockers"]] == ["held", "kept"]
    assert plan["unblocked_hold_seconds"] < 300 < plan["hold_seconds"]


def test_the_forecast_of_an_early_departure_has_the_hold_of_its_group(make_cluster):
    cluster = make_cluster(mode="observe", on_rebalance="drain")
    cluster.groups.tag("workers", "lastcall/max-hold", "20m")
    cluster.apps.pod("notebook", on=cluster.node)

    cluster.recommend_rebalance(cluster.leaving)

    assert ", or for 20m for " in cluster.finish().reason


def test_ranking_a_nodepool_asks_only_once_whether_there_is_a_gate(cluster, lastcall, monkeypatch):
    instances = [cluster.add_karpenter_node() for _ in range(3)]
    pool = cluster.cluster.node(instances[0].node)["metadata"]["labels"][NODE_POOL_LABEL]
    asks = []
    monkeypatch.setattr("lastcall.kube.gate.is_configured", lambda kube: bool(asks.append(kube)))

    ranked = lastcall("plan", "--group", pool, "-o", "json").json

    assert len(ranked["nodes"]) == 3
    assert len(asks) == 1
