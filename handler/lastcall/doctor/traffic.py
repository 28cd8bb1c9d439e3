"""Services that lose requests when a pod moves, because it cannot be replaced first."""

from lastcall.doctor.facts import ClusterFacts
from lastcall.doctor.findings import CheckOutput, some, warning
from lastcall.kube import services, target_group_bindings

_GATE_PREFIX = "target-health."


def ip_targets(seen: ClusterFacts) -> CheckOutput:
    for service in target_group_bindings.ip_services(seen.kube):
        title = f"{service.namespace}/{service.name}"
        behind = [
            member
            for member in seen.workload_pods_in(service.namespace)
            if service.selector and service.selector.items() <= member.pod.labels.items()
        ]
        if abrupt := [
            member.workload
            for member in behind
            if not (member.delays_stop or seen.can_leave_groups(member, title))
        ]:
            yield warning(
                title,
                f"Service {title} has ip targets, which the node's label does not cover, and the "
                f"pods of {some(abrupt)} have no preStop delay. They stop while requests arrive.",
                "Add a preStop sleep that outlasts deregistration (about 120s behind an NLB), "
                "and a longer terminationGracePeriodSeconds.",
            )
        if ungated := [
            member.workload
            for member in behind
            if not seen.can_get_successor(member.pod)
            and not any(gate.startswith(_GATE_PREFIX) for gate in member.readiness_gates)
        ]:
            yield warning(
                title,
                f"Service {title} has ip targets, and the pods of {some(ungated)} have no "
                "readiness gate. A budget counts a new pod before the balancer uses it.",
                f"Run `kubectl label namespace {service.namespace} "
                "elbv2.k8s.aws/pod-readiness-gate-inject=enabled`, then restart the pods.",
            )


def local_services(seen: ClusterFacts) -> CheckOutput:
    for service in services.local_services(seen.kube):
        ready = services.with_endpoints(seen.kube, service).ready
        workload_pods = [
            member
            for member in seen.workload_pods_in(service.namespace)
            if service.selects(member.pod)
        ]
        if len(ready) == 1 and not any(
            seen.can_get_successor(member.pod) for member in workload_pods
        ):
            yield warning(
                service.title,
                f"Service {service.title} has externalTrafficPolicy: Local and one ready pod, so "
                "it is down while that pod moves.",
                "Run two or more replicas, on different nodes.",
            )
