"""The node lifecycle controller, which gives a cordoned Node a taint that says since when."""

from lastcall.clock import format_time
from tests.handover.model.controller import Controller
from tests.handover.model.objects import CORDON_TAINT


class NodeLifecycle(Controller):
    kind, watches = "Node", ("Node",)

    def sync(self, node):
        taints = node["spec"].get("taints", [])
        others = [each for each in taints if each["key"] != CORDON_TAINT]
        is_cordoned = bool(node["spec"].get("unschedulable"))
        if is_cordoned == (others == taints):
            since = format_time(self.clock.now())
            own = {"key": CORDON_TAINT, "effect": "NoSchedule", "timeAdded": since}
            self.store.patch(node, {"spec": {"taints": others + [own] * is_cordoned}})
