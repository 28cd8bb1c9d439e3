"""The `mixed` demo's node is replaced by an EKS upgrade, without and with the gate."""

from dataclasses import replace
from functools import partial

from lastcall_sandbox.aws.groups import Instance
from lastcall_sandbox.demos import mixed
from lastcall_sandbox.sandbox import Sandbox

_RETRY = 2.0
_REST = 0.5


def _upgrade(sandbox: Sandbox, leaving: Instance) -> None:
    drainers = sandbox.cluster.drainers
    drainers.eks_retry = _RETRY
    drainers.eks_rest = _REST
    sandbox.eks_lag = _REST
    drainers.eks_labels_first = True  # So that only the evictions can do harm.
    sandbox.upgrade(leaving)


DEMO = replace(
    mixed.DEMO,
    story=(
        "EKS upgrades a managed node group. It evicts a node's nine ordinary workloads before any "
        "lifecycle hook fires. Both runs have lastcall's hook, and the second also has its "
        "eviction webhook, the gate."
    ),
    shortened=(
        f"EKS retries an eviction after {_RETRY:.0f}s instead of 45s, and terminates an empty node "
        f"after {_REST}s instead of 60s. Also, {mixed.DEMO.shortened}"
    ),
    runs=mixed.without_and_with_the_gate(partial(mixed.play, remove=_upgrade, managed=True)),
)
