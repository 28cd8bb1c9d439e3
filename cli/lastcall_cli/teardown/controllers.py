"""The teardown step in which the controllers do their last work: volumes and NodePools.

The CSI driver deletes volumes, and Karpenter or EKS Auto Mode terminates its instances. The wait
for external-dns, which belongs to the same step, is in `dns.py`.

The controllers themselves are never stopped, and end with their nodes. The tool that deletes the
cluster still needs them: a webhook that is down refuses deletes, and every controller needs DNS,
the CNI and its credentials.
"""

from collections.abc import Sequence
from functools import partial
from time import time

from lastcall.drain.model.teardown_marker import KARPENTER, Marker, runs
from lastcall.drain.pods.judging import STUCK_AFTER
from lastcall.drain.pods.verdicts import Judged
from lastcall.errors import DeniedError
from lastcall.kube import config_maps
from lastcall_cli.aws.tagged_resources import Kind
from lastcall_cli.kube.balancer_owners import (
    KubeObject,
    list_claims,
    list_node_claims,
    list_volumes,
)
from lastcall_cli.teardown.context import TeardownContext, Topic, summary
from lastcall_cli.teardown.workloads import claims_of, is_running, live_pods, stop_pods

_STOP_PODS_AFTER = 20.0  # How long a PodDisruptionBudget may keep a NodePool's node.


def extended_deadline(marker: Marker) -> float:
    """The teardown's deadline, or a minute from now if sessions have used up the time."""
    return max(marker.deadline, time() + STUCK_AFTER)


def delete_volumes(context: TeardownContext, marker: Marker, running: Sequence[Judged]) -> None:
    """Deletes the PersistentVolumeClaims that no running pod uses, and waits for the CSI driver."""
    in_use = claims_of(running)
    if in_use:
        context.warn(
            "These PersistentVolumeClaims are not deleted, because running pods use them: "
            + summary(sorted(in_use))
        )

    def delete_claims() -> list[str]:
        claims = [claim for claim in list_claims(context.kube) if claim.key not in in_use]
        return context.delete(claims) + [
            f"the CSI driver to delete volume {volume.name}"
            for volume in list_volumes(context.kube)
            if volume.claim and volume.claim not in in_use and not volume.retained
        ]

    context.wait_or_warn(delete_claims, extended_deadline(marker))


def delete_node_pools(context: TeardownContext, marker: Marker) -> None:
    """Deletes the NodePools, and waits until their instances have terminated.

    These instances are in no Auto Scaling group, so any that stay would outlive the cluster.
    """
    claims = context.retry(_node_claims, context)
    if not claims and not context.retry(context.node_pools):
        return
    nodes = {pod.node for pod in context.retry(live_pods, context) if pod.node}
    # A Fargate node does not count as staying, because it runs only its own pod.
    if claims and all(node.startswith("fargate-") for node in nodes - _nodes_of(claims)):
        context.warn(
            "Every node that runs a pod belongs to a NodePool. Once those nodes are gone, no "
            "uninstall hook or webhook can run, so uninstall charts with "
            "`helm uninstall --no-hooks`"
        )
    until = extended_deadline(marker)
    delete = partial(_delete_pools, context)
    try:
        blockers = context.wait(delete, time() + _STOP_PODS_AFTER, interval=1.0)
        if not blockers:
            return
        if context.retry(_has_controller, context):
            context.wait_or_warn(lambda: delete(stop_their_pods=True), until, interval=1.0)
        else:
            context.warn(
                "No pod of Karpenter seems to run, so the teardown gave up waiting for "
                f"{summary(blockers)}. Start Karpenter, and run the teardown again"
            )
    except DeniedError as error:
        context.warn(f"The NodePools could not be deleted: {error}")


def _delete_pools(context: TeardownContext, *, stop_their_pods: bool = False) -> list[str]:
    """Deletes the NodePools and NodeClaims, and returns what to wait for.

    NodeClaims are deleted too, because one that was made by hand has no NodePool.
    `stop_their_pods` also deletes the pods on their nodes, because Karpenter would wait for ever
    for a PodDisruptionBudget that cannot be met.
    """
    claims = _node_claims(context)
    awaited = context.delete(context.node_pools()) + context.delete(claims, log=False)
    if stop_their_pods:
        nodes = _nodes_of(claims)
        due = [
            pod
            for pod in live_pods(context)
            if pod.node in nodes and not pod.is_daemon and not runs(pod, KARPENTER)
        ]
        stop_pods(context, due)
    if awaited:
        return awaited
    deleted = config_maps.read_log(context.kube)
    return [
        f"instance {instance.id} to terminate"
        for instance in context.if_allowed(Topic.INSTANCES, context.inventory.owned, Kind.INSTANCE)
        if not instance.is_ending and f"NodePool {instance.node_pool}" in deleted
    ]


def _has_controller(context: TeardownContext) -> bool:
    """Whether a controller runs that can terminate the NodeClaims' instances.

    The controller of EKS Auto Mode runs in the control plane, and has no pod.
    """
    return all(
        claim.spec.get("nodeClassRef", {}).get("group") == "eks.amazonaws.com"
        for claim in _node_claims(context)
    ) or is_running(context, KARPENTER)


def _node_claims(context: TeardownContext) -> list[KubeObject]:
    return context.if_allowed(Topic.NODE_POOLS, list_node_claims, context.kube)


def _nodes_of(claims: Sequence[KubeObject]) -> set[str]:
    return {claim.status.get("nodeName", "") for claim in claims} - {""}
