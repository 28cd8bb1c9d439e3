import pytest

from lastcall_sandbox.cluster.admin import RefusedError, path_of
from lastcall_sandbox.timing import wait_until
from tests.support.doctor import DELAY, run_image
from tests.support.doctor_reports import WITHOUT_ACCESS, Report

GATED = {"readinessGates": [{"conditionType": "target-health.elbv2.k8s.aws/web"}]}
NO_SUCCESSOR = {"lastcall/replace": "false"}
OCCUPIED = "--daemonset-eviction-for-occupied-nodes"


@pytest.fixture
def examine(lastcall):
    return lambda *flags: Report(lastcall, *WITHOUT_ACCESS, *flags)


def budget(cluster, name, selector, **spec):
    manifest = cluster.apps.manifest("policy/v1", "PodDisruptionBudget", name, spec)
    manifest["spec"]["selector"] = selector
    path = path_of(cluster.admin.create(manifest))
    wait_until(lambda: cluster.admin.request("GET", path)["status"].get("conditions"), name)
    return f"{cluster.apps.namespace}/{name}"


def selector_of(app):
    return {"matchLabels": {"sandbox.lastcall/app": app.name}}


def test_faults_of_groups_and_hooks(cluster, examine):
    owned = {"kubernetes.io/cluster/sandbox": "owned"}
    cluster.add_group("bare", hook_timeout=None)
    cluster.add_group("short", hook_timeout=200)
    cluster.add_group("hasty", 60, owned | {"lastcall/max-hold": "10m"})
    cluster.add_group("typo", tags=owned | {"lastcall/max-hold": "2 days"})
    cluster.add_group("endless", tags=owned | {"lastcall/max-hold": "72h"})
    cluster.add_group("longest", tags=owned | {"lastcall/max-hold": "48h"})
    cluster.add_group("abandons", hook_timeout=None)
    cluster.cloud.client("autoscaling").put_lifecycle_hook(
        AutoScalingGroupName="abandons",
        LifecycleHookName="lastcall",
        LifecycleTransition="autoscaling:EC2_INSTANCE_TERMINATING",
        HeartbeatTimeout=1800,
        DefaultResult="ABANDON",
    )
    cluster.add_group("untagged", tags={})
    stray = cluster.add_node("untagged")
    cluster.cluster.join("karpenter-node", "i-0123456789abcdef0")
    cluster.add_managed_group("eks")
    cluster.groups.put_hook("workers", "node-drainer")

    report = examine()

    assert report.code == 1
    assert report.subjects("hooks") == ["abandons", "bare", "endless", "hasty", "short", "typo"]
    assert "lastcall hooks add bare" in report.about("hooks", "bare")
    assert "a hold of 5h30m, but the maximum hold is 6h" in report.about("hooks", "short")
    assert "lost event" in report.about("hooks", "hasty")
    assert report.subjects("group-tags") == ["untagged"]
    assert stray.node in report.about("group-tags")
    assert "karpenter-node" in report.checks["group-tags"]["notes"][0]
    assert report.subjects("other-hooks") == ["workers"]
    assert report.subjects("managed-groups") == ["eks"]
    assert examine(*(f"--skip={name}" for name in report.trouble)).code == 0


def test_rivals_autoscalers_and_old_versions(cluster, examine):
    rival = run_image(cluster, "nth", "aws-ec2/aws-node-termination-handler:v1.25.0", replicas=2)
    default = run_image(cluster, "ca", "cluster-autoscaler:v1.34.0")
    spaced = run_image(cluster, "ca-spaced", "cluster-autoscaler:v1.34.0", OCCUPIED, "false")
    run_image(cluster, "ca-good", "cluster-autoscaler:v1.34.0", f"{OCCUPIED}=false", f"{DELAY}=5m")
    old = run_image(cluster, "alb", "aws-alb-ingress-controller:v1.1.4")
    run_image(cluster, "lbc", "aws-load-balancer-controller:v2.13.0")
    pinned = run_image(cluster, "pinned", f"aws-load-balancer-controller@sha256:{'0' * 64}")
    cluster.patch_node({"status": {"nodeInfo": {"kubeletVersion": "v1.18.9-eks"}}}, None, "/status")

    report = examine()

    assert report.subjects("rival-drainers") == [rival]
    assert report.subjects("autoscaler") == [default, default, spaced, spaced]
    assert f"{DELAY}=5m," in report.about("autoscaler", default)
    assert f"{OCCUPIED}=false" in report.about("autoscaler", default)
    assert {
        finding["subject"]: finding["severity"] for finding in report.checks["versions"]["findings"]
    } == {
        "kubelet": "warning",
        old: "warning",
        pinned: "unknown",
    }
    assert cluster.node in report.about("versions", "kubelet")


def test_budgets_are_reported_if_kubernetes_refuses_and_no_successor_would_help(cluster, examine):
    specs = {
        "none-unavailable": {"maxUnavailable": 0},
        "all-available": {"minAvailable": 2},
        "rounded-up": {"minAvailable": "51%"},
        "no-rule": {},
        "half": {"minAvailable": "50%"},
        "one-percent": {"maxUnavailable": "1%"},
    }
    apps = {name: cluster.apps.deployment(name, 2) for name in specs}
    titles = {name: budget(cluster, name, selector_of(apps[name]), **specs[name]) for name in specs}
    apps["daemon"] = cluster.apps.daemonset("daemon")
    titles["daemon"] = budget(cluster, "daemon", selector_of(apps["daemon"]), maxUnavailable=1)
    apps["twice"] = cluster.apps.deployment("twice", 2, labels={"tier": "web"})
    by_tier = {"matchExpressions": [{"key": "tier", "operator": "In", "values": ["web"]}]}
    titles["twice"] = ", ".join(
        budget(cluster, name, selector, maxUnavailable=1)
        for name, selector in (("by-app", selector_of(apps["twice"])), ("by-tier", by_tier))
    )
    # lastcall waits for an ownerless pod, and so never meets its budget.
    budget(cluster, "session", selector_of(cluster.apps.pod("session")), minAvailable=1)

    def refused(app):
        pod = f"/api/v1/namespaces/{cluster.apps.namespace}/pods/{app.first.name}"
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": app.first.name}}
        try:
            cluster.admin.request("POST", f"{pod}/eviction", body, dryRun="All")
        except RefusedError:
            return True
        return False

    blocked = sorted(titles[name] for name, app in apps.items() if refused(app))

    assert len(blocked) == 6
    met_by_a_successor = titles["all-available"], titles["rounded-up"]
    assert examine().subjects("budgets") == [
        title for title in blocked if title not in met_by_a_successor
    ]


@pytest.mark.slow
def test_services_that_lose_requests_when_a_pod_moves(cluster, examine):
    apps = cluster.apps
    namespace = apps.namespace
    apps.service(apps.deployment("alone", annotations=NO_SUCCESSOR), local=True)
    apps.service(apps.deployment("replaced"), local=True)
    apps.service(apps.deployment("pair", 2), local=True)
    bound = {
        "deregistered": ("ip", {"spec": GATED}),
        "ungated": ("ip", {"pre_stop": "120s"}),
        "careful": ("ip", {"pre_stop": "120s", "spec": GATED}),
        "by-node": ("instance", {}),
        "replaced-too": ("ip", {"annotations": {}}),
    }
    apps.service(apps.deployment("annotated", 2, spec=GATED, annotations=NO_SUCCESSOR))
    annotations = {"service.beta.kubernetes.io/aws-load-balancer-nlb-target-type": "ip"}
    path = f"/api/v1/namespaces/{namespace}/services/annotated"
    cluster.admin.request("PATCH", path, {"metadata": {"annotations": annotations}})
    cluster.cluster.ip_controller.install()
    for name, (kind, options) in bound.items():
        apps.service(apps.deployment(name, **{"annotations": NO_SUCCESSOR, **options}))
        spec = {"targetType": kind, "serviceRef": {"name": name, "port": 80}}
        cluster.admin.create(
            apps.manifest("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", name, spec)
        )

    report = examine()

    assert report.subjects("local-services") == [f"{namespace}/alone"]
    assert report.subjects("ip-targets") == [
        f"{namespace}/{name}" for name in ("annotated", "ungated")
    ]
    assert "serve on for 120s" in report.about("ip-targets", f"{namespace}/annotated")
    assert "no readiness gate" in report.about("ip-targets", f"{namespace}/ungated")


def test_workloads_that_lastcall_cannot_protect_and_sessions_with_no_server(cluster, examine):
    apps = cluster.apps
    namespace = apps.namespace
    apps.service(apps.deployment("replaced"))
    apps.service(apps.deployment("unlisted", 2, annotations=NO_SUCCESSOR))
    apps.service(apps.statefulset("db"))
    apps.service(apps.statefulset("accepted", annotations={"lastcall/accept-gap": "true"}))
    apps.statefulset("uncalled")
    apps.pod("sp-pod-1", labels={"openanalytics.eu/sp-proxied-app": "true"})

    report = examine()
    run_image(cluster, "portal", "shinyproxy:3.1")

    assert report.subjects("workloads") == [f"{namespace}/db"]
    assert "Do not just add a replica" in report.about("workloads", f"{namespace}/db")
    assert report.subjects("shinyproxy") == ["shinyproxy"]
    assert examine().subjects("shinyproxy") == []


def test_without_a_kubeconfig_the_clusters_checks_have_not_passed(cluster, examine, lastcall):
    report = examine("--context", "nowhere")
    shown = lastcall("doctor", "--context", "nowhere", *WITHOUT_ACCESS).out

    assert report.code == 3
    assert set(report.trouble.values()) == {"unknown"}
    passed = [name for name, check in report.checks.items() if check["status"] == "ok"]
    assert passed == ["delivery", "hooks", "other-hooks", "managed-groups"]
    assert "update-kubeconfig" in report.about("budgets")
    assert "not checked, for the same reason" in shown
