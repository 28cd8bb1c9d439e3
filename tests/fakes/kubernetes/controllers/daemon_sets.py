"""The DaemonSet controller. A pod here tolerates every taint, or only a cordon."""

from tests.fakes.kubernetes.controllers.base import PodOwner
from tests.fakes.kubernetes.objects import CORDON_TAINT, is_ready, name_of


class DaemonSets(PodOwner):
    kind = "DaemonSet"
    watches = ("DaemonSet", "Pod", "Node")

    def sync(self, owner):
        pods = self.claim_pods(owner)
        tolerations = owner["spec"]["template"]["spec"].get("tolerations", [])
        wanted = [
            name_of(node)
            for node in self.store["Node"].all()
            if {"operator": "Exists"} in tolerations
            or not any(map(_repels, node["spec"].get("taints", [])))
        ]
        for node in wanted:
            if not any(pod["spec"]["nodeName"] == node for pod in pods):
                self.create_pod(owner, spec={"nodeName": node}, generateName=f"{name_of(owner)}-")
        status = {"desiredNumberScheduled": len(wanted), "numberReady": sum(map(is_ready, pods))}
        self.store.patch(owner, {"status": status})


def _repels(taint):
    return taint["effect"] != "PreferNoSchedule" and taint["key"] != CORDON_TAINT
