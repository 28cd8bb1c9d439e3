"""Checks what runs in the cluster: other controllers, versions, and the user's workloads.

Controllers that also act on a leaving node are recognised by the names of their images. The
workloads are judged by `lastcall check`, whose gaps doctor sorts into four checks.
"""

import re
import time
from collections.abc import Iterator

from lastcall.drain.model import pacing
from lastcall.drain.model.teardown_marker import BALANCER_CONTROLLERS
from lastcall.drain.model.words import DisruptionKind
from lastcall.drain.pods.shinyproxy import missing_server_warning
from lastcall.durations import format_duration, parse_duration
from lastcall.kube.api_server import server_version
from lastcall.kube.nodes import FEW_NODES
from lastcall.probes.findings import GET_PERMISSION, CheckOutput, error, sentence, unknown, warning
from lastcall.text import first_few
from lastcall.version import version_numbers
from lastcall_cli.check.app import App
from lastcall_cli.doctor.facts import ClusterFacts, RunningContainer
from lastcall_cli.doctor.groups import enforced
from lastcall_cli.kube.teardown_signs import teardown_signs, way_out

_DRAINERS = (
    "aws-node-termination-handler",
    "kube-spot-termination-notice-handler",
    "kubedrainer",
    "lifecycle-manager",
)
_DAEMONSET_FLAGS = {  # With their defaults.
    "--daemonset-eviction-for-occupied-nodes": True,
    "--daemonset-eviction-for-empty-nodes": False,
}
_DELAY_FLAG = "--node-delete-delay-after-taint"
_DYNAMIC_FLAG = "--dynamic-node-delete-delay-after-taint-enabled"
_CORDON_FLAG = "--cordon-node-before-terminating"
_LONG_DELAY = 30.0
_POD_START_TIME = 120.0
_EXCLUSION_LABEL_SINCE = (1, 19)


def rival_drainers(facts: ClusterFacts) -> CheckOutput:
    """Finds other programs that drain a leaving node, such as AWS Node Termination Handler."""
    for drainer in facts.running(*_DRAINERS):
        runs = f"{drainer.workload} runs the node drainer {drainer.program}"
        if facts.groups and not enforced(facts):
            yield f"{runs}. That is fine while no Auto Scaling group is in enforce mode."
        else:
            yield warning(
                drainer.workload,
                f"{runs}, which evicts a leaving node's pods without waiting for lastcall.",
                "Uninstall that drainer, or keep it away from the groups that lastcall drains.",
            )


def autoscaler(facts: ClusterFacts) -> CheckOutput:
    """Checks that Cluster Autoscaler's flags give lastcall time to drain a node that is removed."""
    for container in facts.running("cluster-autoscaler"):
        title = f"Cluster Autoscaler ({container.workload})"
        if not facts.is_gated:
            for problem, flags in _autoscaler_faults(facts, container):
                yield warning(container.workload, f"{title} {problem}.", f"Start it with {flags}.")
        elif _delay(container) > _LONG_DELAY and not _is_on(container, _DYNAMIC_FLAG):
            yield (
                f"With the gate, {_DELAY_FLAG}={format_duration(_delay(container))} only makes "
                f"each scale-down of {title} take longer. You can remove that flag."
            )


def _autoscaler_faults(
    facts: ClusterFacts, container: RunningContainer
) -> Iterator[tuple[str, str]]:
    """Yields each thing that a Cluster Autoscaler does wrong, with the flags that would fix it."""
    if flags := [
        f"{flag}=false"
        for flag, default in _DAEMONSET_FLAGS.items()
        if _is_on(container, flag, default)
    ]:
        yield (
            "evicts DaemonSet pods itself, before the lifecycle hook fires. So log shippers and "
            "other node agents stop too early",
            " ".join(flags),
        )
    if not facts.settings.follow_autoscaler:
        return
    # After the taint, lastcall needs a tick, a successor's start, and an NLB's drain time.
    needed = pacing.TICK + _POD_START_TIME + facts.settings.nlb_min_drain
    delay_flag = f"{_DELAY_FLAG}={format_duration(needed)}"
    if _is_on(container, _DYNAMIC_FLAG):
        yield (
            "chooses its own delay between tainting a node and evicting its pods, which is too "
            "short for lastcall to replace the pods or wait for their work",
            f"{_DYNAMIC_FLAG}=false {delay_flag}",
        )
    elif _delay(container) < needed:
        yield (
            f"evicts a node's pods {format_duration(_delay(container))} after it taints the node, "
            "before lastcall can replace the pods or wait for their work",
            f"{delay_flag}, or longer if you run long Jobs",
        )
    cordons = _is_on(container, _CORDON_FLAG, version_numbers(container.tag) >= (1, 34))
    if not cordons and len(facts.nodes) > FEW_NODES:
        yield (
            f"does not cordon a node that it removes. In a cluster of more than {FEW_NODES} nodes, "
            "lastcall notices a scale-down only if the node is cordoned",
            f"{_CORDON_FLAG}=true",
        )


def _delay(container: RunningContainer) -> float:
    """Returns how many seconds Cluster Autoscaler waits between its taint and its evictions."""
    values = re.findall(rf"{_DELAY_FLAG}[= ]+[\"']?([\w.]+)", container.command)
    try:
        return parse_duration(values[-1] if values else "5s")
    except ValueError:
        return 0.0


def _is_on(container: RunningContainer, flag: str, default: bool = False) -> bool:
    """Whether a Go program's boolean flag is on. The last use counts, and a value needs an `=`."""
    values = re.findall(rf"{flag}(?:=[\"']?(\w*))?", container.command)
    return values[-1].lower() not in ("false", "f", "0") if values else default


def versions(facts: ClusterFacts) -> CheckOutput:
    """Checks that the API server, kubelets and load balancer controller are new enough."""
    yield from judge_server(server_version(facts.kube))
    by_node = {node.name: version_numbers(node.kubelet_version) for node in facts.nodes}
    if old := [node for node, version in by_node.items() if () < version < _EXCLUSION_LABEL_SINCE]:
        yield warning(
            "kubelet",
            f"The kubelet on {first_few(old)} is older than 1.19, the first version with the label "
            "that excludes a node from load balancers.",
            "Replace these nodes with nodes that run the cluster's version.",
        )
    if silent := [node for node, version in by_node.items() if not version]:
        yield unknown(
            "kubelet",
            f"These nodes do not report a kubelet version: {first_few(silent)}.",
            "Run doctor again once these nodes have started.",
        )

    for controller in facts.running(*BALANCER_CONTROLLERS):
        label = controller.pod.labels.get("app.kubernetes.io/version", "")
        version = version_numbers(controller.tag) or version_numbers(label)
        if not version:
            yield unknown(
                controller.workload,
                f"The version of load balancer controller {controller.workload} is in neither its "
                "image tag nor its labels.",
                "Use an image tag such as v2.13.0.",
            )
        elif version < (2, 0):
            yield warning(
                controller.workload,
                f"{controller.workload} runs {controller.program} {controller.tag or label}. "
                "Before 2.0, this controller may ignore the label that excludes a node from load "
                "balancers, and register a leaving node again.",
                "Upgrade to AWS Load Balancer Controller 2.0 or later.",
            )


def judge_server(text: str) -> CheckOutput:
    """Checks that an API server of the given version has the policy/v1 Eviction API."""
    if not (version := version_numbers(text)):
        yield unknown(
            "kubernetes",
            f"The API server reports {text!r} as its version, which doctor cannot read.",
            "Check that --context points at the cluster.",
        )
    elif version < (1, 22):
        problem = f"Kubernetes {text} lacks the policy/v1 Eviction API, which lastcall evicts with."
        if version < _EXCLUSION_LABEL_SINCE:
            problem += " It also ignores the label that excludes a node from load balancers."
        yield error("kubernetes", problem, "Upgrade the cluster to 1.22 or later.")


def workload_gaps(check: str, facts: ClusterFacts) -> CheckOutput:
    """Reports the harms to workloads that `lastcall check` finds, as far as `check` covers them.

    `check` is one of doctor's checks `budgets`, `ip-targets`, `local-services` and `workloads`.
    """
    for omission in facts.workload_report.omissions:
        if omission.hides_gaps:
            yield unknown("", f"{omission.subject}: {sentence(omission.cause)}", GET_PERMISSION)
    for workload in facts.workload_report.findings:
        app = workload.app
        for cost in workload.with_lastcall:
            reported_by, subject = _classify_gap(app, cost.kind)
            if cost.is_gap and reported_by == check:
                fix = workload.advice
                if workload.remedy and workload.remedy.patches:
                    fix += f" For the YAML, run `lastcall check -n {app.key.namespace}`."
                yield warning(subject, f"{app.key.title}: {sentence(cost.text)}", fix)
        # lastcall waits for a successor to be a healthy target, so that needs no readiness gate.
        if check == "ip-targets" and not (workload.runs_twice or workload.unknown):
            yield from _check_readiness_gate(app)
        if check == "workloads" and workload.unknown and not workload.waived:
            yield f"{app.key.title} was not checked, because {sentence(workload.unknown)}"


def _classify_gap(app: App, kind: str) -> tuple[str, str]:
    """Returns which of doctor's checks reports a workload's harm, and the finding's subject."""
    if kind == DisruptionKind.WAIT_GIVEN_UP and app.budgets:
        return "budgets", ", ".join(budget.title for budget in app.budgets)
    if kind == DisruptionKind.UNCOVERED_LAG and app.ip_groups:
        return "ip-targets", app.ip_groups[0].service
    for service in app.services:
        if kind == DisruptionKind.LAST_REPLICA and service.is_local:
            return "local-services", service.title
    return "workloads", f"{app.key.namespace}/{app.key.name}"


def _check_readiness_gate(app: App) -> CheckOutput:
    has_gate = any(gate.startswith("target-health.") for gate in app.spec.readiness_gates)
    if app.ip_groups and not has_gate:
        service = app.ip_groups[0].service
        yield warning(
            service,
            f"Service {service} has ip targets, and the pods of {app.key.title} have no readiness "
            "gate. So a PodDisruptionBudget counts a new pod as healthy before the load balancer "
            "sends it traffic.",
            f"Run `kubectl label namespace {app.key.namespace} "
            "elbv2.k8s.aws/pod-readiness-gate-inject=enabled`, then restart the pods.",
        )


def shinyproxy(facts: ClusterFacts) -> CheckOutput:
    """Finds ShinyProxy sessions whose server lastcall does not recognise, and so cannot protect."""
    pods = {container.pod.uid: container.pod for container in facts.containers}
    if problem := missing_server_warning(pods.values(), facts.settings.shinyproxy_server_selector):
        yield warning(
            "shinyproxy",
            problem,
            "Deploy with a ShinyproxyServerSelector that matches the server's labels. If no server "
            "is running, see `lastcall orphans`.",
        )


def teardown(facts: ClusterFacts) -> CheckOutput:
    """Finds a marker or an admission policy that `lastcall teardown` has put in the cluster."""
    for sign in teardown_signs(facts.kube, facts.cluster, time.time()):
        yield warning("teardown", sign, way_out(facts.cluster))
