"""Has Karpenter and Auto Mode end their instances. No group would take those along."""

from collections.abc import Sequence

from lastcall.drain.model.observed import Pod
from lastcall.drain.model.teardown_marker import KARPENTER, Marker, runs
from lastcall.drain.pods.judging import STUCK_AFTER
from lastcall.errors import DeniedError
from lastcall.kube import config_maps, pods
from lastcall_cli.aws.cluster_machines import machines_of
from lastcall_cli.kube.node_pools import NodeClaim
from lastcall_cli.teardown.context import TeardownContext, summary
from lastcall_cli.teardown.gaps import Topic
from lastcall_cli.teardown.stopping import stop_pods

_EXPLAIN_AFTER = 20.0  # Also how long a pod's budget may hold up its node.


def delete_node_pools(context: TeardownContext, marker: Marker) -> None:
    """Deletes the NodePools, and waits for their instances. Those that stay count as leaked."""
    pools, claims = context.retry(context.node_pools), context.retry(context.node_claims)
    if not pools and not claims:
        return
    _warn_if_no_node_stays(context, claims)
    until = max(marker.deadline, context.clock.now() + STUCK_AFTER)
    try:
        left = context.wait(
            lambda: _delete(context), context.clock.now() + _EXPLAIN_AFTER, pause=1.0
        )
        has_controller = context.retry(lambda: _has_controller(context))
        if left and has_controller:
            left = context.wait(lambda: _delete(context, stop_their_pods=True), until, pause=1.0)
        elif left:
            context.warn("No pod of Karpenter seems to run. Start it, and run this again")
    except DeniedError as error:
        context.warn(f"The NodePools were not deleted: {error}")
        return
    if left:
        context.warn(f"Gave up waiting for {summary(left)}")


def _delete(context: TeardownContext, *, stop_their_pods: bool = False) -> list[str]:
    """Deletes pools and claims, as one made by hand has no pool. Returns what is waited for."""
    pools, claims = context.node_pools(), context.node_claims()
    context.delete(pools)
    context.delete((claim.owner for claim in claims), log=False)
    if stop_their_pods:
        _clear(context, {claim.node for claim in claims if claim.node})
    if left := [f"{owner.title} to go" for owner in (*pools, *(claim.owner for claim in claims))]:
        return left
    deleted = config_maps.read_log(context.kube)
    return [
        f"instance {machine.instance.id} to terminate"
        for machine in context.gaps.attempt(Topic.INSTANCES, lambda: machines_of(context.inventory))
        if not machine.ended and f"NodePool {machine.pool}" in deleted
    ]


def _clear(context: TeardownContext, nodes: set[str]) -> None:
    """Stops these nodes' pods, as Karpenter would wait for ever for budgets that cannot be met."""
    due = [
        pod
        for pod in _live_pods(context)
        if pod.node in nodes and not pod.is_daemon and not runs(pod, KARPENTER)
    ]
    stop_pods(context, due)


def _has_controller(context: TeardownContext) -> bool:
    return all(claim.of_auto_mode for claim in context.node_claims()) or any(
        pod.phase == "Running" and runs(pod, KARPENTER) for pod in _live_pods(context)
    )


def _warn_if_no_node_stays(context: TeardownContext, claims: Sequence[NodeClaim]) -> None:
    """Warns if no node is left for uninstall hooks. Karpenter's own Fargate node does not count."""
    doomed = {claim.node for claim in claims}
    hosts = {pod.node for pod in context.retry(lambda: _live_pods(context)) if pod.node}
    if claims and all(node in doomed or node.startswith("fargate-") for node in hosts):
        context.warn(
            "Every node that runs a pod belongs to a NodePool. Without them no uninstall hook "
            "and no webhook can run, so uninstall charts with `helm uninstall --no-hooks`"
        )


def _live_pods(context: TeardownContext) -> list[Pod]:
    return [pod for pod in pods.pods_matching(context.kube, "") if pod.is_live]
