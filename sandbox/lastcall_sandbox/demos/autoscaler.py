"""The `mixed` demo's node is removed by cluster-autoscaler, without and with the gate."""

from dataclasses import replace
from functools import partial

from lastcall_sandbox.aws.groups import Instance
from lastcall_sandbox.cluster.admin import pod_path
from lastcall_sandbox.cluster.autoscaler import SAFE_TO_EVICT
from lastcall_sandbox.cluster.evictions import controller_kind
from lastcall_sandbox.demos import mixed
from lastcall_sandbox.sandbox import Sandbox

_DELAY = 0.5


def _scale_down(sandbox: Sandbox, leaving: Instance) -> None:
    cluster = sandbox.cluster
    safe = {"metadata": {"annotations": {SAFE_TO_EVICT: "true"}}}
    for pod in cluster.evictions.pods_on(leaving.node):
        if controller_kind(pod) is None:
            cluster.admin.request("PATCH", pod_path(pod), safe)
    cluster.autoscaler.delay_after_taint = _DELAY
    sandbox.scale_down(leaving)


DEMO = replace(
    mixed.DEMO,
    story=(
        "cluster-autoscaler, with its default flags, removes a node that runs nine ordinary "
        "workloads. Both runs have lastcall's lifecycle hook, and the second also has its eviction "
        "webhook, the gate. The session's pod is marked safe-to-evict, because otherwise the "
        "autoscaler would never pick its node."
    ),
    shortened=(
        f"the autoscaler starts to evict {_DELAY}s after its taint instead of 5s. "
        f"Also, {mixed.DEMO.shortened}"
    ),
    runs=mixed.without_and_with_the_gate(partial(mixed.play, remove=_scale_down)),
)
