"""EKS upgrades a managed node group, whose node is the mixed one, without the gate and with it."""

from dataclasses import replace
from functools import partial

from lastcall_sandbox.aws.groups import Instance
from lastcall_sandbox.demos import mixed
from lastcall_sandbox.sandbox import Sandbox

_RETRY, _REST = 2.0, 0.5


def _upgrade(sandbox: Sandbox, leaving: Instance) -> None:
    drainers = sandbox.cluster.drainers
    drainers.eks_retry, drainers.eks_rest, sandbox.eks_lag = _RETRY, _REST, _REST
    drainers.eks_labels_first = True  # So that only the evictions can do harm.
    sandbox.upgrade(leaving)


DEMO = replace(
    mixed.DEMO,
    story=(
        "EKS upgrades a managed node group. It empties a node with nine ordinary workloads before "
        "any hook fires, and lastcall has its hook both times."
    ),
    shortened=(
        f"EKS asks again after {_RETRY:.0f}s, not 45s, and terminates an empty node after "
        f"{_REST}s, not 60s. Also, {mixed.DEMO.shortened}"
    ),
    runs=mixed.without_and_with_the_gate(partial(mixed.play, remove=_upgrade, managed=True)),
)
