"""Tells the custom resources that only configure something from those that may make pods."""

import re

# An unknown kind must never pass unjudged, so this lists those that are known to make none.
_WHOLE_GROUPS = re.compile(
    r"(.+\.)?(cert-manager\.io|external-secrets\.io|traefik\.io|traefik\.containo\.us|kyverno\.io"
    r"|gatekeeper\.sh|cilium\.io|projectcalico\.org|linkerd\.io|konghq\.com|k8s\.aws|upbound\.io"
    r"|karpenter\.sh|eks\.amazonaws\.com|bitnami\.com|secrets-store\.csi\.x-k8s\.io)"
    r"|(networking|security|telemetry)\.istio\.io"
)
_KINDS = {
    "monitoring.coreos.com": {
        *("ServiceMonitor", "PodMonitor", "PrometheusRule", "Probe", "ScrapeConfig"),
        "AlertmanagerConfig",
    },
    "keda.sh": {"TriggerAuthentication", "ClusterTriggerAuthentication"},
    "argoproj.io": {"AppProject", "AnalysisTemplate", "ClusterAnalysisTemplate"},
}


def may_make_pods(group: str, kind: str) -> bool:
    is_built_in = "." not in group or (group.endswith(".k8s.io") and "kustomize" not in group)
    return not (is_built_in or _WHOLE_GROUPS.fullmatch(group) or kind in _KINDS.get(group, ()))
