"""Manifests of one app called web, and their check."""

import json
from copy import deepcopy

from lastcall_cli.check.manifests.load import read_manifests
from lastcall_cli.check.report import check
from tests.support.rules import NOW, settings

LABELS = {"app": "web"}
PROBE = {"readinessProbe": {"tcpSocket": {"port": 80}}}
NLB_IP = {"service.beta.kubernetes.io/aws-load-balancer-nlb-target-type": "ip"}


def thing(api_version, kind, spec, name="web", **metadata):
    metadata = {"name": name, **metadata}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def template(labels=LABELS, annotations=None, pre_stop=None, main=PROBE, **spec):
    hook = {"lifecycle": {"preStop": pre_stop}} if pre_stop else {}
    return {
        "metadata": {"labels": labels, "annotations": annotations or {}},
        "spec": {"containers": [{"name": "main", "image": "web", **main, **hook}], **spec},
    }


def replicated(kind, replicas=1, pods=None, name="web", api="apps/v1", **spec):
    pods = pods or template()
    spec |= {"replicas": replicas, "selector": {"matchLabels": pods["metadata"]["labels"]}}
    return thing(api, kind, spec | {"template": pods}, name)


def deployment(*arguments, **spec):
    return replicated("Deployment", *arguments, **spec)


def stateful_set(*arguments, **spec):
    return replicated("StatefulSet", *arguments, **spec)


def daemon_set(pods=None):
    return replicated("DaemonSet", None, pods)


def rollout(*arguments, **spec):
    return replicated("Rollout", *arguments, api="argoproj.io/v1alpha1", **spec)


def job(**spec):
    return thing("batch/v1", "Job", {"template": template(restartPolicy="Never"), **spec})


def cron_job(**spec):
    schedule = {"schedule": "0 3 1 1 *", "jobTemplate": {"spec": job(**spec)["spec"]}}
    return thing("batch/v1", "CronJob", schedule)


def pod(**parts):
    written = template(**parts)
    return thing("v1", "Pod", written["spec"], **written["metadata"])


def service(annotations=None, name="web", **spec):
    spec = {"selector": LABELS, "ports": [{"port": 80}], **spec}
    return thing("v1", "Service", spec, name, annotations=annotations or {})


def budget(name="web", **spec):
    spec = {"selector": {"matchLabels": LABELS}, **spec}
    return thing("policy/v1", "PodDisruptionBudget", spec, name)


def autoscaler(kind, least, most=5):
    scaled = {"apiVersion": "apps/v1", "kind": kind, "name": "web"}
    spec = {"scaleTargetRef": scaled, "minReplicas": least, "maxReplicas": most}
    return thing("autoscaling/v2", "HorizontalPodAutoscaler", spec)


def binding(**spec):
    spec = {"serviceRef": {"name": "web"}, "targetType": "ip", "targetGroupARN": "arn:web", **spec}
    return thing("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", spec)


def ingress(target_type):
    rules = [{"http": {"paths": [{"backend": {"service": {"name": "web"}}}]}}]
    annotations = {"alb.ingress.kubernetes.io/target-type": target_type}
    return thing("networking.k8s.io/v1", "Ingress", {"rules": rules}, annotations=annotations)


def scaled_object(**spec):
    return thing("keda.sh/v1alpha1", "ScaledObject", {"scaleTargetRef": {"name": "web"}, **spec})


def report_of(content, namespace=None, selector=None, waivers=(), **values):
    """Takes a file's bytes or text, or a list of objects."""
    content = json.dumps(content) if isinstance(content, list) else content
    sources = [("app.yaml", content.encode() if isinstance(content, str) else content)]
    inventory = read_manifests(sources, namespace, lambda *_: None)
    return check(inventory, selector, settings(**values), NOW, lambda *_: None, waivers)


def kinds(costs):
    return " ".join(sorted(cost.kind for cost in costs))


def patched(objects, patches):
    """A copy of the objects with the patches merged in, as a user would edit their files."""
    objects = deepcopy(objects)
    by_name = {(written["kind"], written["metadata"]["name"]): written for written in objects}
    for patch in patches:
        named = patch["kind"], patch["metadata"]["name"]
        _merge(by_name[named], patch)
    return objects


def _merge(into, patch):
    for key, value in patch.items():
        if value is None:
            del into[key]
        elif key == "containers":
            for container in value:
                (same,) = (written for written in into[key] if written["name"] == container["name"])
                _merge(same, container)
        elif isinstance(value, dict):
            _merge(into.setdefault(key, {}), value)
        else:
            into[key] = value
