"""The node lifecycle controller, which gives a cordoned Node a taint that says since when."""

from lastcall.clock import format_time
from tests.fakes.kubernetes.controllers.base import Controller
from tests.fakes.kubernetes.objects import CORDON_TAINT


class NodeLifecycle(Controller):
    kind = "Node"
    watches = ("Node",)

    def sync(self, node):
        taints = node["spec"].get("taints", [])
        others = [taint for taint in taints if taint["key"] != CORDON_TAINT]
        has_taint = others != taints
        is_cordoned = node["spec"].get("unschedulable")
        if is_cordoned and not has_taint:
            since = format_time(self.clock.now())
            taint = {"key": CORDON_TAINT, "effect": "NoSchedule", "timeAdded": since}
            self.store.patch(node, {"spec": {"taints": [*others, taint]}})
        elif has_taint and not is_cordoned:
            self.store.patch(node, {"spec": {"taints": others}})
