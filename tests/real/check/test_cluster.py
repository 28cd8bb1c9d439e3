"""The check of a live cluster, and that it agrees with real drains."""

import json
import os
from pathlib import Path

import pytest

from lastcall_sandbox.cluster.admin import collection, path_of
from lastcall_sandbox.cluster.definitions import defined
from lastcall_sandbox.timing import wait_until
from tests.support import manifests
from tests.support.scenes.check_cluster import apply, by_name, foretold, harms_in

RBAC = "rbac.authorization.k8s.io/v1"
WORKLOADS = ["pods", "services", "endpointslices", "deployments", "replicasets", "statefulsets"]
WORKLOADS += ["daemonsets", "jobs", "cronjobs"]


@pytest.fixture
def sign_in(cluster, rig, tmp_path, monkeypatch):
    """Becomes an account that may only list these in the namespace of its context."""
    admin = cluster.admin
    namespace = cluster.apps.namespace

    def as_reader(resources):
        named = {"metadata": {"name": "reader", "namespace": namespace}}
        rule = {"apiGroups": ["*"], "resources": resources, "verbs": ["list"]}
        account = admin.create({"apiVersion": "v1", "kind": "ServiceAccount", **named})
        admin.create({"apiVersion": RBAC, "kind": "Role", "rules": [rule], **named})
        bound = {
            "roleRef": {"kind": "Role", "name": "reader"},
            "subjects": [{"kind": "ServiceAccount", **named["metadata"]}],
        }
        admin.create({"apiVersion": RBAC, "kind": "RoleBinding", **bound, **named})
        review = {
            "user": f"system:serviceaccount:{namespace}:reader",
            "resourceAttributes": {"namespace": namespace, "verb": "list", "resource": "pods"},
        }
        reviews = collection("authorization.k8s.io/v1", "SubjectAccessReview")
        wait_until(
            lambda: admin.request("POST", reviews, {"spec": review})["status"]["allowed"], "rights"
        )
        token = admin.request("POST", f"{path_of(account)}/token", {"spec": {}})["status"]["token"]
        config = json.loads(Path(rig.control_plane.kubeconfig).read_text())
        config["users"][0]["user"] = {"token": token}
        first = config["contexts"][0]
        config["contexts"].append({"name": "other", "context": dict(first["context"])})
        first["context"]["namespace"] = namespace
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        for name in [name for name in os.environ if name.endswith(("_KEY", "_KEY_ID"))]:
            monkeypatch.delenv(name)

    return as_reader


def test_a_reader_of_one_namespace_finds_its_gap_applies_the_remedy_and_passes(
    cluster, lastcall, sign_in
):
    app = cluster.apps.deployment("db", 2, on=cluster.node)
    cluster.apps.budget(app, max_unavailable=0)
    sign_in(["*"])
    cluster.interceptor.calls.clear()

    found = lastcall("check", "-o", "json")
    (patch,) = by_name(found)["db"]["remedy"]["patches"]
    apply(cluster, [patch])
    wait_until(
        lambda: cluster.admin.request("GET", path_of(patch))["status"]["disruptionsAllowed"], "room"
    )
    fixed = lastcall("check")

    assert found.code == 1
    assert fixed.code == 0, fixed.out
    assert "Not checked" not in fixed.out
    assert cluster.interceptor.calls == []
    for flags in (["-A"], ["-n", "kube-system"], ["--context", "other"]):
        denied = lastcall("check", *flags)
        assert denied.code == 3
        assert denied.out.splitlines()[-1].startswith("No workload was checked. Not checked: ")


@pytest.mark.slow
def test_what_may_not_be_read_is_not_checked(cluster, lastcall, sign_in):
    cluster.apps.budget(cluster.apps.deployment("web"), max_unavailable=0)
    sign_in(WORKLOADS)

    found = lastcall("check", "-o", "json")

    web = by_name(found)["web"]
    assert found.code == 3
    assert web["status"] == "not-checked"
    assert web["with_lastcall"] is None
    assert "poddisruptionbudgets" in web["why_not_checked"]


@pytest.mark.slow
def test_a_reader_with_no_right_to_custom_resources_is_told_and_can_pass(
    cluster, lastcall, sign_in
):
    cluster.apps.service(cluster.apps.deployment("web"))
    sign_in([*WORKLOADS, "poddisruptionbudgets", "horizontalpodautoscalers", "ingresses"])

    with defined(cluster.admin, "elbv2.k8s.aws/v1beta1", "TargetGroupBinding"):
        found = lastcall("check")

    assert found.code == 0
    assert found.out.endswith("Not checked: persistentvolumeclaims, targetgroupbindings.\n")


@pytest.mark.slow
def test_a_workload_is_also_checked_as_it_will_be_at_night(cluster, lastcall):
    apps = cluster.apps
    admin = cluster.admin
    app = apps.statefulset("web")
    apps.scale(app, 2)
    wait_until(lambda: len(app.running) == 2, "two replicas")
    apps.service(app)
    later = [manifests.autoscaler("StatefulSet", 1), manifests.cron_job(backoffLimit=0)]
    later.append(manifests.deployment(1, manifests.template(schedulerName="none"), "stuck"))
    for written in later:
        written["metadata"]["namespace"] = apps.namespace
    made = [admin.create(written) for written in later]

    try:
        found = lastcall("check", "-A", "-l", "app!=x", "-o", "json").json["workloads"]
    finally:
        for written in made:
            admin.request("DELETE", path_of(written))

    stuck, night_job, scaled = found
    assert stuck["status"] == "not-checked"
    assert stuck["why_not_checked"] == "it has no pod on a node"
    assert night_job["kind"] == "CronJob"
    assert night_job["with_lastcall"][0]["kind"] == "waits"
    assert scaled["with_lastcall"][0]["text"].startswith("at its HPA's minimum of 1, ")
    assert scaled["remedy"]["patches"][0]["spec"] == {"minReplicas": 2}


def sample(cluster):
    """Workloads of many sorts on the leaving node, none of which holds it for long."""
    apps = cluster.apps
    here = {"on": cluster.node, "start": "5s"}
    made = {
        "quiet": apps.deployment("quiet", **here),
        "pair": apps.deployment("pair", 2, **here),
        "paced": apps.deployment("paced", 2, **here),
        "needed": apps.deployment("needed", **here),
        "alone": apps.deployment("alone", annotations={"lastcall/replace": "false"}, **here),
        "db": apps.statefulset("db", **here),
        "accepts": apps.statefulset("accepts", annotations={"lastcall/accept-gap": "true"}, **here),
        "edge": apps.daemonset("edge"),
        "agent": apps.daemonset("agent", spec={"tolerations": [{"operator": "Exists"}]}),
        "local": apps.deployment("local", serves=True, **here),
        "targets": apps.deployment("targets", serves=True, **here),
    }
    ports = {name: apps.service(made[name], local=name == "local") for name in list(made)[1:]}
    apps.budget(made["paced"], max_unavailable=1)
    apps.budget(made["needed"], min_available=1)
    cluster.add_ip_balancer(made["targets"], delay="5s", nlb_lag="5s")
    cluster.add_balancer("local", port=ports["local"], delay="5s", nlb_lag="5s")
    return made


@pytest.mark.slow
def test_it_names_the_disruptions_of_a_real_drain(make_cluster, lastcall):
    cluster = make_cluster(nlb_min_drain="5s")
    sample(cluster)

    found = lastcall("check", "-n", cluster.apps.namespace, "--set", "NlbMinDrain=5s", "-o", "json")

    assert foretold(found).keys() == {"alone", "db", "accepts", "agent"}
    assert harms_in(cluster.scale_in()) == foretold(found)


@pytest.mark.slow
def test_it_names_the_outages_and_the_hangs_of_a_plain_drain(cluster, lastcall):
    made = sample(cluster)
    found = by_name(lastcall("check", "-n", cluster.apps.namespace, "-o", "json"))

    def with_cost(kind):
        return {
            name for name in made if kind in (cost["kind"] for cost in found[name]["kubectl_drain"])
        }

    cluster.cluster.drainers.drain_as_kubectl(cluster.node, lambda: None)
    cluster.run_for("2s")
    down = {name for name, app in made.items() if not app.running}
    cluster.run_for("20s")
    left = {
        name for name, app in made.items() if any(life.running for life in app.on(cluster.node))
    }

    assert with_cost("last-replica")
    assert down - {"quiet"} == with_cost("last-replica")
    assert left
    assert left == with_cost("blocked") | with_cost("died-serving")


def test_a_waiver_on_a_deployment_restarts_no_pod(cluster, lastcall):
    app = cluster.apps.deployment("web", annotations={"lastcall/replace": "false"})
    cluster.apps.service(app)
    flags = "check", "-n", cluster.apps.namespace
    before = lastcall(*flags)

    waiver = {"metadata": {"annotations": {"lastcall/waive": "a test system"}}}
    generation = cluster.admin.request("PATCH", path_of(app.manifest), waiver)["metadata"][
        "generation"
    ]
    wait_until(
        lambda: (
            cluster.admin.request("GET", path_of(app.manifest))["status"]["observedGeneration"]
            >= generation
        ),
        "its controller",
    )

    assert before.code == 1
    assert lastcall(*flags).code == 0
    assert (
        len(cluster.admin.items(collection("apps/v1", "ReplicaSet", cluster.apps.namespace))) == 1
    )


@pytest.mark.slow
def test_a_wait_has_the_limit_of_the_node_that_the_pod_is_on(cluster, lastcall):
    karpenters = cluster.add_karpenter_node(labels={"lastcall/max-hold": "40m"})
    cluster.patch_node({"metadata": {"labels": {"eks.amazonaws.com/nodegroup": "a"}}})
    nodes = {"managed": cluster.node, "own": cluster.staying.node, "pool": karpenters.node}
    for name, node in nodes.items():
        cluster.apps.pod(name, on=node, labels={"component": "singleuser-server"})

    found = by_name(lastcall("check", "-n", cluster.apps.namespace, "-o", "json"))

    assert [found[name]["with_lastcall"][0]["text"].split(", ")[1] for name in nodes] == [
        "for up to 15m (a managed node group's limit)",
        "for up to 6h",
        "for up to 40m",
    ]
