"""Each sort of remedy, applied as the manual says, on the real control plane. Then a real drain."""

import subprocess

import pytest

from lastcall_sandbox.cluster.admin import path_of
from lastcall_sandbox.cluster.kubelet import BOOT
from lastcall_sandbox.timing import wait_until
from tests.support import manifests

pytestmark = pytest.mark.slow
SETTINGS = {"max_hold": "3m", "job_wait": "0s", "nlb_min_drain": "5s"}
FLAGS = "--set", "MaxHold=3m", "--set", "JobWait=0s", "--set", "NlbMinDrain=5s"
SLOW = {BOOT: "60s"}
NEVER_TWICE = {"lastcall/replace": "false"}
NLB_IP = {"metadata": {"annotations": manifests.NLB_IP}}


def served(cluster, app):
    cluster.apps.service(app)
    return app


def create(cluster, written):
    written["metadata"]["namespace"] = cluster.apps.namespace
    return cluster.admin.create(written)


def forbidding_budget(cluster):
    cluster.apps.budget(cluster.apps.deployment("web", 2, on=cluster.node), max_unavailable=0)


def two_budgets(cluster):
    cluster.apps.budget(cluster.apps.deployment("web", 2, on=cluster.node), max_unavailable=1)
    wide = create(cluster, manifests.budget("all", selector={}, maxUnavailable=1))
    return lambda: cluster.admin.request("DELETE", path_of(wide))


def pinned(cluster):
    host = {"kubernetes.io/hostname": cluster.node}
    served(cluster, cluster.apps.deployment("web", on=cluster.node, spec={"nodeSelector": host}))


def scaled_to_one(cluster):
    app = served(cluster, cluster.apps.statefulset("web", on=cluster.node))
    scaler = create(cluster, manifests.autoscaler("StatefulSet", 1))

    def as_its_controller_would():
        least = cluster.admin.request("GET", path_of(scaler))["spec"]["minReplicas"]
        cluster.apps.scale(app, least)

    return as_its_controller_would


def no_pre_stop(cluster):
    served(cluster, cluster.apps.deployment("web", 2, on=cluster.node, annotations=NEVER_TWICE))
    service = f"/api/v1/namespaces/{cluster.apps.namespace}/services/web"
    cluster.admin.request("PATCH", service, NLB_IP)


def skipped(cluster):
    marked = {"lastcall/drain": "skip"}
    served(cluster, cluster.apps.deployment("web", on=cluster.node, annotations=marked))


def tolerating_daemon(cluster):
    app = cluster.apps.daemonset("web", spec={"tolerations": [{"operator": "Exists"}]})
    by_key = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}
    patch = {"spec": {"template": {"spec": by_key}}}
    served(cluster, app)
    return lambda: cluster.admin.request("PATCH", path_of(app.manifest), patch)


def unprobed(cluster):
    served(cluster, cluster.apps.deployment("web", on=cluster.node, probed=False, annotations=SLOW))


def failing_replica(cluster):
    app = cluster.apps.deployment("web", 2, on=cluster.node, annotations=NEVER_TWICE)
    cluster.apps.budget(served(cluster, app), min_available=1)
    cluster.cluster.kubelet.fail_probe(app.first)
    return lambda: cluster.cluster.kubelet.pass_probe(app.first)


def no_disk(cluster):
    database = {"containers": [{"name": "main", "image": "postgres", **manifests.PROBE}]}
    app = served(cluster, cluster.apps.deployment("web", on=cluster.node, spec=database))
    on_disk = {
        "metadata": {"annotations": {"lastcall/accept-gap": "true"}},
        "spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
    }
    spec = {"strategy": {"type": "Recreate", "rollingUpdate": None}, "template": on_disk}
    return lambda: cluster.admin.request("PATCH", path_of(app.manifest), {"spec": spec})


def unavoidable(cluster):
    served(cluster, cluster.apps.statefulset("web", on=cluster.node))


# Each sets a gap up, and returns what a person must do beside applying the YAML.
SORTS = {
    forbidding_budget: "allow one disruption",
    two_budgets: "several PodDisruptionBudgets",
    pinned: "Remove what ties",
    scaled_to_one: "Keep two replicas",
    no_pre_stop: "serve on for 5s",
    skipped: "Let lastcall evict",
    tolerating_daemon: "List by key",
    unprobed: "a readiness probe",
    failing_replica: "Get the others ready",
    no_disk: "PersistentVolumeClaim",
    unavoidable: "accept it",
}


class Trial:
    def __init__(self, cluster, lastcall, rig):
        self.cluster = cluster
        self.lastcall = lastcall
        self.rig = rig

    def finding(self):
        flags = "-n", self.cluster.apps.namespace, *FLAGS, "-o", "json"
        (found,) = self.lastcall("check", *flags).json["workloads"]
        return found

    def await_status(self, *statuses):
        def is_reached():
            self.cluster.run_for("20s")
            return self.finding()["status"] in statuses

        wait_until(is_reached, f"check to say {statuses}", timeout=60)

    def patch(self, remedy, folder):
        for number, document in enumerate(filter(None, remedy["yaml"].split("---\n"))):
            (file := folder / f"{number}.yaml").write_text(document)
            named = remedy["patches"][number]
            command = [self.rig.binaries / "kubectl", f"--cache-dir={folder}", "patch"]
            command += [named["kind"], named["metadata"]["name"], "--patch-file", file]
            subprocess.run([*command, "-n", self.cluster.apps.namespace], check=True)


@pytest.fixture
def trial(make_cluster, lastcall, rig):
    return Trial(make_cluster(**SETTINGS), lastcall, rig)


@pytest.mark.parametrize("set_up", SORTS, ids=lambda set_up: set_up.__name__)
def test_after_the_remedy_a_drain_does_no_harm(trial, set_up, tmp_path):
    cluster = trial.cluster
    by_hand = set_up(cluster)
    trial.await_status("gap")
    remedy = trial.finding()["remedy"]

    trial.patch(remedy, tmp_path)
    if by_hand:
        by_hand()
    trial.await_status("ok", "accepted")
    cluster.run_for("60s")  # For its rollout.
    is_there = any(
        life.running and life.node == cluster.node
        for life in cluster.cluster.kubelet.lives.values()
    )
    record = cluster.scale_in()

    assert SORTS[set_up] in remedy["text"]
    assert is_there
    assert [found.text for found in record.disruptions if not found.accepted] == []
    assert record.outcome == ("disrupted" if set_up in (no_disk, unavoidable) else "clean")


@pytest.mark.parametrize("probed", [False, True])
def test_only_with_a_probe_does_the_old_pod_stay_until_its_successor_listens(cluster, probed):
    app = served(
        cluster, cluster.apps.deployment("web", on=cluster.node, probed=probed, annotations=SLOW)
    )
    events = []
    cluster.cluster.kubelet.listeners.append(lambda life, what: events.append(what))

    cluster.scale_in()
    cluster.run(lambda: "ready" in events)

    assert len(app.lives) == 2
    assert (events.index("ready") < events.index("sigterm")) == probed


def test_work_that_is_to_be_waited_for_is_not_cut_short(trial):
    cluster = trial.cluster
    later = manifests.cron_job()
    create(cluster, later)
    (patch,) = trial.finding()["remedy"]["patches"]
    marked = patch["spec"]["jobTemplate"]["spec"]["template"]["metadata"]["annotations"]
    job = cluster.apps.job("next-run", on=cluster.node, annotations=marked)

    cluster.begin()
    cluster.run_for("60s")
    cluster.cluster.kubelet.exit(job.first)

    assert cluster.finish().outcome == "clean"
