"""Other programs in the cluster that act on a leaving node. They are known by their images."""

import re
from collections.abc import Iterator

from lastcall.drain.model import pacing
from lastcall.drain.model.teardown_marker import BALANCER_CONTROLLERS
from lastcall.durations import format_duration, parse_duration
from lastcall.kube.nodes import FEW_NODES
from lastcall.kube.server import server_version
from lastcall.probes.findings import CheckOutput, error, some, unknown, warning
from lastcall_cli.doctor.facts import ClusterFacts
from lastcall_cli.doctor.groups import enforced
from lastcall_cli.kube.teardown_signs import teardown_signs, way_out
from lastcall_cli.kube.workloads import Container, WorkloadPod

_DRAINERS = (
    "aws-node-termination-handler",
    "kube-spot-termination-notice-handler",
    "kubedrainer",
    "lifecycle-manager",
)
_AUTOSCALER = ("cluster-autoscaler",)
_DAEMONSET_FLAGS = {  # With their defaults.
    "daemonset-eviction-for-occupied-nodes": True,
    "daemonset-eviction-for-empty-nodes": False,
}
_DELAY_FLAG, _USUAL_DELAY = "node-delete-delay-after-taint", 5.0
_DYNAMIC_FLAG = "dynamic-node-delete-delay-after-taint-enabled"
_CORDON_FLAG = "cordon-node-before-terminating"
_LONG_DELAY = 30.0
_TIME_TO_START = 120.0
_LABEL_SINCE = (1, 19)
_EVICTION_SINCE = (1, 22)  # policy/v1
_CONTROLLER_SINCE = (2, 0)


def rival_drainers(seen: ClusterFacts) -> CheckOutput:
    for member, container in _running(seen, _DRAINERS):
        if seen.groups and not enforced(seen):
            yield f"{member.workload} runs {container.program}, and no group is enforced yet."
            continue
        yield warning(
            member.workload,
            f"{member.workload} runs {container.program}, which evicts a leaving node's pods "
            "without waiting for lastcall.",
            "Uninstall it, or keep it away from the groups that have lastcall's hook.",
        )


def has_autoscaler(seen: ClusterFacts) -> bool:
    return any(_running(seen, _AUTOSCALER))


def autoscaler(seen: ClusterFacts) -> CheckOutput:
    for member, container in _running(seen, _AUTOSCALER):
        if seen.is_gated:
            yield from _needless_delay(member.workload, container)
            continue
        if on := [
            flag
            for flag, default in _DAEMONSET_FLAGS.items()
            if _is_on(container.command, flag, default)
        ]:
            yield warning(
                member.workload,
                f"Cluster Autoscaler ({member.workload}) evicts DaemonSet pods itself, before "
                "the hook fires. Log shippers and the like stop too early.",
                f"Start it with {' '.join(f'--{flag}=false' for flag in on)}.",
            )
        if seen.settings.follow_autoscaler:
            yield from _head_start(seen, member.workload, container)


def _needless_delay(workload: str, container: Container) -> CheckOutput:
    delay = _delay(container)
    if delay > _LONG_DELAY and not _is_on(container.command, _DYNAMIC_FLAG, False):
        yield (
            f"With the gate, --{_DELAY_FLAG}={format_duration(delay)} only makes each scale-down "
            f"of Cluster Autoscaler ({workload}) take longer. You can remove it."
        )


def _delay(container: Container) -> float:
    given = re.findall(rf"--{_DELAY_FLAG}[= ]+[\"']?([\w.]+)", container.command)
    try:
        return parse_duration(given[-1]) if given else _USUAL_DELAY
    except ValueError:
        return 0.0


def _head_start(seen: ClusterFacts, workload: str, container: Container) -> CheckOutput:
    """Checks that the delay after its taint covers a tick, a successor's start and an NLB's lag."""
    needed = pacing.TICK + _TIME_TO_START + seen.settings.nlb_min_drain
    delay = _delay(container)
    if _is_on(container.command, _DYNAMIC_FLAG, False):
        yield warning(
            workload,
            f"Cluster Autoscaler ({workload}) works out its own delay after it taints a node, "
            "which is too short for lastcall to replace its pods or wait for their work.",
            f"Start it with --{_DYNAMIC_FLAG}=false --{_DELAY_FLAG}={format_duration(needed)}.",
        )
    elif delay < needed:
        yield warning(
            workload,
            f"Cluster Autoscaler ({workload}) evicts a node's pods {format_duration(delay)} after "
            "it taints the node, before lastcall can replace them or wait for their work.",
            f"Start it with --{_DELAY_FLAG}={format_duration(needed)}, or longer for long Jobs.",
        )
    cordons = _is_on(container.command, _CORDON_FLAG, (_version(container.tag) or ()) >= (1, 34))
    if not cordons and len(seen.kubelets) > FEW_NODES:
        yield warning(
            workload,
            f"Cluster Autoscaler ({workload}) does not cordon a node that it removes. Among more "
            f"than {FEW_NODES} nodes, lastcall finds only those that are cordoned.",
            f"Start it with --{_CORDON_FLAG}=true.",
        )


def teardown(seen: ClusterFacts) -> CheckOutput:
    cluster = seen.settings.cluster_name
    for sign in teardown_signs(seen.kube, cluster, seen.clock.now()):
        yield warning("teardown", sign, way_out(cluster))


def versions(seen: ClusterFacts) -> CheckOutput:
    yield from judge_server(server_version(seen.kube))
    by_node = {kubelet.node: _version(kubelet.kubelet_version) for kubelet in seen.kubelets}
    if old := [node for node, found in by_node.items() if found and found < _LABEL_SINCE]:
        problem = f"The kubelet on {some(old)} is older than 1.19, and so than the exclusion label."
        yield warning("kubelet", problem, "Replace these nodes with ones of the cluster's version.")
    if silent := [node for node, found in by_node.items() if found is None]:
        problem = f"No kubelet version is reported by {some(silent)}."
        yield unknown(problem, "Run doctor again once they have started.", "kubelet")

    for member, container in _running(seen, BALANCER_CONTROLLERS):
        label = member.pod.labels.get("app.kubernetes.io/version", "")
        found = _version(container.tag) or _version(label)
        if found is None:
            problem = f"Neither the image nor the labels of {member.workload} give its version."
            yield unknown(problem, "Use an image tag such as v2.13.0.", member.workload)
        elif found < _CONTROLLER_SINCE:
            yield warning(
                member.workload,
                f"{member.workload} runs {container.program} {container.tag or label}. Before "
                "2.0 it may ignore the exclusion label, and register a leaving node again.",
                "Move to AWS Load Balancer Controller 2.0 or later.",
            )


def judge_server(text: str) -> CheckOutput:
    found = _version(text)
    if found is None:
        yield unknown(f"The API server's version is {text!r}.", "Check --context.", "kubernetes")
    elif found < _EVICTION_SINCE:
        problem = f"Kubernetes {text} has no policy/v1 Eviction API"
        problem += ", and ignores the exclusion label." if found < _LABEL_SINCE else "."
        yield error("kubernetes", problem, "Upgrade the cluster to 1.22 or later.")


def _running(
    seen: ClusterFacts, programs: tuple[str, ...]
) -> Iterator[tuple[WorkloadPod, Container]]:
    """The containers that run these programs: one for each workload, or two if its pods differ."""
    found = {
        (member.workload, container): (member, container)
        for member in seen.workload_pods
        for container in member.containers
        if re.sub(r"-(amd64|arm64)$", "", container.program) in programs
    }
    return iter(found.values())


def _is_on(command: str, flag: str, default: bool) -> bool:
    """Whether a flag is on, as Go reads it: the last counts, and a value needs the equals sign."""
    values = re.findall(rf"--{flag}(?:=[\"']?(\w*))?", command)
    return values[-1].lower() not in ("false", "f", "0") if values else default


def _version(text: str) -> tuple[int, int] | None:
    found = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})", text)
    return (int(found[1]), int(found[2])) if found else None
