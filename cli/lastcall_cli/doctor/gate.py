"""Checks that the gate is there where it is needed, and that every eviction can reach it."""

from lastcall.errors import ApiError, LastcallError
from lastcall.kube.gate import has_own_seats
from lastcall.probes.findings import CheckOutput, error, sentence, some, warning
from lastcall.text import counted
from lastcall_cli.aws.functions import reserved_concurrency, unreserved_concurrency
from lastcall_cli.doctor import controllers, groups
from lastcall_cli.doctor.facts import ClusterFacts

_AT_ONCE = 600  # The evictions that one API server of EKS can have under way.
_APPLY = "Run `lastcall gate | kubectl apply -f -`."
_TURN_OFF = "`kubectl delete mutatingwebhookconfiguration lastcall`"


def gate(seen: ClusterFacts, gate_function: str) -> CheckOutput:
    cluster, state = seen.settings.cluster_name, seen.gate
    if not seen.settings.gate:
        if state.is_configured:
            yield warning(
                cluster,
                "The cluster has the gate's webhook configuration, but the installation has no "
                "gate. Each eviction first calls a URL that is not this installation's.",
                f"Run {_TURN_OFF}. Or deploy with Gate=private, and apply `lastcall gate` again.",
            )
        yield from _recommendation(seen)
        return
    if not state.is_configured:
        problem = "The installation has a gate, but the cluster has no webhook configuration."
        yield error(cluster, f"{problem} No eviction waits.", _APPLY)
    elif state.fault:
        yield error(
            cluster,
            f"No eviction waits, because {sentence(state.fault)}",
            f"{_APPLY} If that changes nothing, check the access entry, for a private gate "
            f"GateSourceGroupId, and the log of function {gate_function}.",
        )
    else:
        yield "A dry-run eviction came back from the gate."
    yield from concurrency(seen, gate_function)
    if state.is_configured:
        yield from _flow_control(seen)


def _flow_control(seen: ClusterFacts) -> CheckOutput:
    """The function may not read a FlowSchema, so this needs the caller's kubeconfig."""
    try:
        has_seats = has_own_seats(seen.kube)
    except LastcallError as failure:
        yield f"The gate's FlowSchema was not checked: {sentence(failure)}"
        return
    if not has_seats:
        yield warning(
            "FlowSchema lastcall",
            "The gate has no FlowSchema and priority level of its own. When several nodes are "
            "drained at once, its reads wait behind the evictions, and pods stop without waiting.",
            _APPLY,
        )


def evictors(seen: ClusterFacts) -> list[str]:
    """Those in the cluster that evict before any hook, or have none."""
    found = []
    if managed := [group.name for group in seen.groups if groups.is_managed(group)]:
        found.append(f"managed node groups ({some(managed)})")
    if controllers.has_autoscaler(seen):
        found.append("Cluster Autoscaler")
    if seen.has_karpenter:
        found.append("Karpenter or Auto Mode")
    return found


def _recommendation(seen: ClusterFacts) -> CheckOutput:
    """Only Karpenter is a finding here. The others have checks of their own, and other remedies."""
    if seen.has_karpenter:
        yield warning(
            "karpenter",
            "Karpenter or Auto Mode removes nodes with no hook, so lastcall does not drain them.",
            f"{groups.ADD_GATE}.",
        )
    elif found := evictors(seen):
        yield f"The gate is recommended for {' and '.join(found)}. {groups.ADD_GATE}."


def concurrency(seen: ClusterFacts, gate_function: str = "") -> CheckOutput:
    """Each pod of a drain is one call at the same time, and a throttled call lets it go."""
    try:
        reserved = reserved_concurrency(seen.aws, gate_function) if gate_function else None
        limit = unreserved_concurrency(seen.aws) if reserved is None else reserved
    except ApiError as failure:
        yield f"Lambda's concurrency limit was not checked: {sentence(failure)}"
        return
    if limit >= _AT_ONCE:
        return
    loss = "Evictions beyond that are throttled, and their pods stop without waiting."
    if reserved is None:
        yield warning(
            "lambda",
            f"The account's functions in this region share {counted(limit, 'invocation')} at once, "
            f"and the gate needs one for each pod that is evicted, up to {_AT_ONCE}. {loss}",
            "In Service Quotas, raise Lambda's quota `Concurrent executions` by 1000.",
        )
    else:
        yield warning(
            gate_function,
            f"Function {gate_function} has a reserved concurrency of {limit}. {loss}",
            f"Raise it to {_AT_ONCE}, or run `aws lambda delete-function-concurrency "
            f"--function-name {gate_function}`.",
        )
