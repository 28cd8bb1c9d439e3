"""The EndpointSlice controller, with one slice for each Service."""

from tests.fakes.kubernetes.controllers.base import Controller
from tests.fakes.kubernetes.objects import (
    is_finished,
    is_ready,
    is_terminating,
    name_of,
    reference_to,
    uid_of,
)
from tests.fakes.kubernetes.selectors import selects


class EndpointSlices(Controller):
    kind = "Service"
    watches = ("Service", "Pod")

    def sync(self, service):
        if "selector" not in service["spec"]:
            return
        namespace = service["metadata"]["namespace"]
        name = f"{name_of(service)}-slice"
        selector = {"matchLabels": service["spec"]["selector"]}
        endpoints = [
            _endpoint(pod, service["spec"].get("publishNotReadyAddresses", False))
            for pod in self.in_namespace_of(service, "Pod")
            if selects(selector, pod) and "podIP" in pod["status"] and not is_finished(pod)
        ]
        if existing := self.store["EndpointSlice"].objects.get((namespace, name)):
            self.store.patch(existing, {"endpoints": endpoints})
            return
        metadata = {
            "namespace": namespace,
            "name": name,
            "labels": {
                "kubernetes.io/service-name": name_of(service),
                "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
            },
            "ownerReferences": [reference_to(service)],
        }
        ports = [
            {"name": port["name"], "port": port["targetPort"], "protocol": port["protocol"]}
            for port in service["spec"]["ports"]
        ]
        kind = {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice"}
        content = {"addressType": "IPv4", "ports": ports, "endpoints": endpoints}
        self.store.create(kind | {"metadata": metadata} | content)


def _endpoint(pod, publishes_unready):
    serving = is_ready(pod)
    terminating = is_terminating(pod)
    named = {"namespace": pod["metadata"]["namespace"], "name": name_of(pod), "uid": uid_of(pod)}
    return {
        "addresses": [pod["status"]["podIP"]],
        "conditions": {
            "ready": publishes_unready or (serving and not terminating),
            "serving": serving,
            "terminating": terminating,
        },
        "nodeName": pod["spec"]["nodeName"],
        "targetRef": {"kind": "Pod", **named},
    }
