"""cluster-autoscaler removes the mixed node on its default flags, without the gate and with it."""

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
    cluster, safe = sandbox.cluster, {"metadata": {"annotations": {SAFE_TO_EVICT: "true"}}}
    for pod in cluster.evictions.pods_on(leaving.node):
        if controller_kind(pod) is None:
            cluster.admin.request("PATCH", pod_path(pod), safe)
    cluster.autoscaler.delay_after_taint = _DELAY
    sandbox.scale_down(leaving)


DEMO = replace(
    mixed.DEMO,
    story=(
        "cluster-autoscaler, on its default flags, removes a node with nine ordinary workloads, "
        "and lastcall has its hook both times. The session is marked safe-to-evict, or the "
        "autoscaler would never pick its node."
    ),
    shortened=f"the autoscaler evicts after {_DELAY}s, not 5s. Also, {mixed.DEMO.shortened}",
    runs=mixed.without_and_with_the_gate(partial(mixed.play, remove=_scale_down)),
)
