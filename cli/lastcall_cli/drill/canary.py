"""The drill's workloads. They are ordinary: no preStop sleep, no budget and no spare replica."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lastcall.kube.client import Json

NAMESPACE = "lastcall-drill"
LABEL = "lastcall/drill"
PORT = 18080
# Short, so that it is the NLB's lag that is put to the test.
DELAY = 10

_POD_PORT = 8080
_BALANCER = "service.beta.kubernetes.io/aws-load-balancer-"
# It answers with its pod's name, and exits at once on SIGTERM.
PROGRAM = (
    f"hostname > /www/index.html; trap 'exit 0' TERM; httpd -f -p {_POD_PORT} -h /www & wait $!"
)


@dataclass(frozen=True)
class CanaryWorkload:
    name: str
    about: str
    target_type: str = "instance"
    is_witness: bool = False  # One pod on each of a few nodes, which serves only that node.


INSTANCE = CanaryWorkload("instance", "one replica, behind an NLB with instance targets")
IP = CanaryWorkload("ip", "one replica, behind an NLB with ip targets", "ip")
WITNESS = CanaryWorkload("local", "a DaemonSet, behind an NLB with Local traffic", is_witness=True)


@dataclass(frozen=True)
class Canary:
    image: str
    node: str
    other_nodes: Sequence[str]  # For the witness.
    taints: Sequence[Mapping[str, str]]  # Of those nodes.
    has_controller: bool  # AWS's own. Without it, Kubernetes makes only instance targets.
    internal: bool = False

    @property
    def workloads(self) -> list[CanaryWorkload]:
        return [INSTANCE, IP, WITNESS] if self.has_controller else [INSTANCE, WITNESS]

    def controller_of(self, workload: CanaryWorkload) -> Json:
        labels = {LABEL: workload.name}
        spec: Json = {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": self._pod(workload)},
        }
        return {
            "apiVersion": "apps/v1",
            "kind": "DaemonSet" if workload.is_witness else "Deployment",
            "metadata": {"name": workload.name},
            "spec": spec,
        }

    def service_of(self, workload: CanaryWorkload) -> Json:
        annotations = {
            "type": "external" if self.has_controller else "nlb",
            "nlb-target-type": workload.target_type,
            "scheme": "internal" if self.internal else "internet-facing",
            "cross-zone-load-balancing-enabled": "true",
            "healthcheck-interval": "10",
        } | ({"internal": "true"} if self.internal else {})
        if self.has_controller:  # EKS's built-in one refuses this, and then makes no NLB.
            annotations["target-group-attributes"] = f"deregistration_delay.timeout_seconds={DELAY}"
        return {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {
                "name": workload.name,
                "annotations": {_BALANCER + key: value for key, value in annotations.items()},
            },
            "spec": {
                "type": "LoadBalancer",
                "selector": {LABEL: workload.name},
                "ports": [{"port": PORT, "targetPort": _POD_PORT}],
                "externalTrafficPolicy": "Local" if workload.is_witness else "Cluster",
            },
        }

    def _pod(self, workload: CanaryWorkload) -> Json:
        affinity: Json = {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 100, "preference": _is_node(self.node)}
            ]
        }
        if workload.is_witness:
            terms = list(map(_is_node, (self.node, *self.other_nodes)))
            affinity = {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}
            }
        container = {
            "name": "canary",
            "image": self.image,
            "command": ["sh", "-c", PROGRAM],
            "ports": [{"containerPort": _POD_PORT}],
            "readinessProbe": {"httpGet": {"path": "/", "port": _POD_PORT}, "periodSeconds": 2},
            "resources": {
                "requests": {"cpu": "10m", "memory": "16Mi"},
                "limits": {"memory": "64Mi"},
            },
            "volumeMounts": [{"name": "www", "mountPath": "/www"}],
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }
        return {
            "containers": [container],
            "volumes": [{"name": "www", "emptyDir": {}}],
            "affinity": {"nodeAffinity": affinity},
            "tolerations": [
                {"key": key, "operator": "Exists"}
                for key in sorted({t["key"] for t in self.taints})
            ],
            "automountServiceAccountToken": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 65534,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }


def _is_node(name: str) -> Json:
    return {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
