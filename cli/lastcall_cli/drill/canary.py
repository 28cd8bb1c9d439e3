"""The manifests of the canary: the test workloads that a drill deploys.

They have no protection of their own: no preStop sleep, no PodDisruptionBudget and no spare replica.
So if none of their requests fails while their node leaves, that is lastcall's doing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from lastcall.drain.model.observed import Node
from lastcall.type_aliases import Json

NAMESPACE = "lastcall-drill"
LABEL = "lastcall/drill"
PORT = 18080
# The deregistration delay is short, so that the drill tests the NLB's own lag.
DELAY = 10

_POD_PORT = 8080
_BALANCER = "service.beta.kubernetes.io/aws-load-balancer-"
# A web server that answers with its pod's name, and exits at once on SIGTERM.
PROGRAM = (
    f"hostname > /www/index.html; trap 'exit 0' TERM; httpd -f -p {_POD_PORT} -h /www & wait $!"
)


# The test workloads, each of which has an NLB of its own.
INSTANCE = "instance"
IP = "ip"
LOCAL = "local"  # Each pod serves only its own node, so an answer shows which node the NLB chose.
DESCRIPTIONS = {
    INSTANCE: "one replica, behind an NLB with instance targets",
    IP: "one replica, behind an NLB with ip targets",
    LOCAL: "a DaemonSet, behind an NLB with externalTrafficPolicy: Local",
}


@dataclass(frozen=True)
class Canary:
    """Builds the manifests of a drill's test workloads, for one cluster."""

    image: str
    nodes: Sequence[Node]  # The first will leave. The DaemonSet runs on all of them.
    has_controller: bool  # The AWS Load Balancer Controller. Without it, there are no ip targets.
    internal: bool = False

    @property
    def workloads(self) -> list[str]:
        """The test workloads that this cluster can run."""
        return [INSTANCE, IP, LOCAL] if self.has_controller else [INSTANCE, LOCAL]

    def controller_of(self, workload: str) -> Json:
        """The Deployment or DaemonSet of a test workload."""
        labels = {LABEL: workload}
        return {
            "apiVersion": "apps/v1",
            "kind": "DaemonSet" if workload == LOCAL else "Deployment",
            "metadata": {"name": workload},
            "spec": {
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": self._pod(workload)},
            },
        }

    def service_of(self, workload: str) -> Json:
        """The LoadBalancer Service of a test workload."""
        annotations = {
            "type": "external" if self.has_controller else "nlb",
            "nlb-target-type": "ip" if workload == IP else "instance",
            "scheme": "internal" if self.internal else "internet-facing",
            "cross-zone-load-balancing-enabled": "true",
            "healthcheck-interval": "10",
        }
        if self.internal:
            annotations["internal"] = "true"
        if self.has_controller:  # EKS's built-in controller refuses this, and then makes no NLB.
            annotations["target-group-attributes"] = f"deregistration_delay.timeout_seconds={DELAY}"
        return {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {
                "name": workload,
                "annotations": {_BALANCER + key: value for key, value in annotations.items()},
            },
            "spec": {
                "type": "LoadBalancer",
                "selector": {LABEL: workload},
                "ports": [{"port": PORT, "targetPort": _POD_PORT}],
                "externalTrafficPolicy": "Local" if workload == LOCAL else "Cluster",
            },
        }

    def _pod(self, workload: str) -> Json:
        by_name = [
            {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}
            for node in self.nodes
        ]
        # A Deployment's pod only prefers the leaving node, or its successor could run nowhere.
        affinity: Json = {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 100, "preference": by_name[0]}
            ]
        }
        if workload == LOCAL:
            affinity = {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": by_name}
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
        taints = {taint["key"] for node in self.nodes for taint in node.taints}
        return {
            "containers": [container],
            "volumes": [{"name": "www", "emptyDir": {}}],
            "affinity": {"nodeAffinity": affinity},
            "tolerations": [{"key": key, "operator": "Exists"} for key in sorted(taints)],
            "automountServiceAccountToken": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 65534,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
