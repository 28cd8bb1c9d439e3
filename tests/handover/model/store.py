"""The objects of every served resource, with the checks that each write must pass."""

import re
from dataclasses import dataclass, field
from functools import cache

from lastcall.clock import format_time
from lastcall_sandbox.cluster.admin import collection
from tests.handover.model.objects import is_finished, is_terminating, name_of, uid_of
from tests.handover.model.patches import merge

_NAMESPACED = {
    "v1": ("Pod", "Service", "Event", "ConfigMap", "PersistentVolumeClaim", "ResourceQuota"),
    "apps/v1": ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"),
    "autoscaling/v2": ("HorizontalPodAutoscaler",),
    "batch/v1": ("Job", "CronJob"),
    "discovery.k8s.io/v1": ("EndpointSlice",),
    "networking.k8s.io/v1": ("NetworkPolicy", "Ingress"),
    "policy/v1": ("PodDisruptionBudget",),
}
_CLUSTER_WIDE = {
    "v1": ("Node", "Namespace", "PersistentVolume"),
    "admissionregistration.k8s.io/v1": (
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
    ),
    "apiextensions.k8s.io/v1": ("CustomResourceDefinition",),
    "apiregistration.k8s.io/v1": ("APIService",),
    "scheduling.k8s.io/v1": ("PriorityClass",),
    "storage.k8s.io/v1": ("VolumeAttachment",),
}
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


class StatusError(Exception):
    """An answer of the API server that is no success."""

    def __init__(self, code, reason, message, **details):
        super().__init__(message)
        self.code = code
        self.body = {"kind": "Status", "status": "Failure", "code": code, "reason": reason}
        self.body |= {"message": message, "details": details}


@dataclass
class Resource:
    """Has what the sandbox's stand-ins use of a Watch. Listeners must not write at once."""

    api_version: str
    kind: str
    is_namespaced: bool
    objects: dict = field(default_factory=dict)  # By namespace and name.
    listeners: list = field(default_factory=list)

    @property
    def plural(self):
        return _plural(self.kind)

    def all(self):
        return list(self.objects.values())

    def get(self, namespace, name):
        if (namespace, name) not in self.objects:
            raise StatusError(404, "NotFound", f'{self.plural} "{name}" not found')
        return self.objects[namespace, name]


class Store:
    """A stored object is never changed: a write replaces it. So anyone may keep an old one."""

    def __init__(self, clock, random):
        self.clock = clock
        self.by_kind, self.by_path = {}, {}
        self.changes = 0
        self.post_review = lambda url, review: None  # To a webhook. None: the call has failed.
        self._random = random
        for kinds_by_api, is_namespaced in ((_NAMESPACED, True), (_CLUSTER_WIDE, False)):
            for api_version, kinds in kinds_by_api.items():
                for kind in kinds:
                    self._serve(Resource(api_version, kind, is_namespaced))

    def __getitem__(self, kind):
        """Of two resources with one kind, as Calico's NetworkPolicy has, the first."""
        return self.by_kind[kind]

    def create(self, thing, *, dry_run=False):
        metadata = dict(thing["metadata"])
        if "name" not in metadata:
            suffix = "".join(self._random.choices(_NAME_LETTERS, k=5))
            metadata["name"] = metadata["generateName"] + suffix
        metadata["uid"] = f"{self._random.getrandbits(128):032x}"
        metadata |= {"creationTimestamp": format_time(self.clock.now()), "generation": 1}
        status = {"Pod": {"phase": "Pending"}, "Node": thing.get("status")}.get(thing["kind"], {})
        thing = thing | {"metadata": metadata, "status": status}
        if _key(thing) in self._resource_of(thing).objects:
            raise StatusError(409, "AlreadyExists", f'"{name_of(thing)}" already exists')
        _validate(thing)
        if thing["kind"] == "CustomResourceDefinition" and not dry_run:
            self._serve(_defined_by(thing))
        return thing if dry_run else self._write(thing)

    def update(self, thing, *, dry_run=False):
        old = self._resource_of(thing).get(*_key(thing))
        if thing["metadata"].get("uid") != uid_of(old):
            raise StatusError(422, "Invalid", "metadata.uid: Invalid value: field is immutable")
        if thing["metadata"].get("resourceVersion") != old["metadata"]["resourceVersion"]:
            raise StatusError(409, "Conflict", "the object has been modified")
        _validate(thing)
        if thing.get("spec") != old.get("spec"):
            thing = merge(thing, {"metadata": {"generation": old["metadata"]["generation"] + 1}})
        return thing if dry_run or thing == old else self._write(thing)

    def patch(self, thing, patch):
        """Applies a merge patch to the latest version, as the model's own controllers write."""
        latest = self._resource_of(thing).objects[_key(thing)]
        patched = merge(latest, patch)
        return latest if patched == latest else self.update(patched)

    def delete(self, thing, options=None, *, dry_run=False):
        """What has a finalizer is only marked, as is a pod that may be running."""
        options = options or {}
        check_preconditions(thing, options)
        if dry_run:
            return thing
        if _is_finalized(thing):
            since = thing["metadata"].get("deletionTimestamp", format_time(self.clock.now()))
            return self.patch(thing, {"metadata": {"deletionTimestamp": since}})
        grace = 0
        if thing["kind"] == "Pod" and "nodeName" in thing["spec"] and not is_finished(thing):
            grace = options.get(
                "gracePeriodSeconds", thing["spec"]["terminationGracePeriodSeconds"]
            )
        if not grace:
            return self._remove(thing)
        if is_terminating(thing):
            return thing
        ends = format_time(self.clock.now() + grace)
        marks = {"deletionTimestamp": ends, "deletionGracePeriodSeconds": grace}
        return self.patch(thing, {"metadata": marks})

    def _resource_of(self, thing):
        return self.by_path[thing["apiVersion"], _plural(thing["kind"])]

    def _serve(self, resource):
        self.by_kind.setdefault(resource.kind, resource)
        self.by_path[resource.api_version, resource.plural] = resource

    def _write(self, thing):
        if thing["kind"] != "Pod" and is_terminating(thing) and not _is_finalized(thing):
            return self._remove(thing)
        self.changes += 1
        thing = merge(thing, {"metadata": {"resourceVersion": str(self.changes)}})
        self._resource_of(thing).objects[_key(thing)] = thing
        for listener in self._resource_of(thing).listeners:
            listener(thing, False)
        return thing

    def _remove(self, thing):
        if not self._resource_of(thing).objects.pop(_key(thing), None):
            return thing
        self.changes += 1
        if thing["kind"] == "CustomResourceDefinition":
            gone = _defined_by(thing)
            del self.by_path[gone.api_version, gone.plural]
        for listener in self._resource_of(thing).listeners:
            listener(thing, True)
        return thing


def check_preconditions(thing, options):
    for key, title in (("uid", "UID"), ("resourceVersion", "ResourceVersion")):
        wanted, found = options.get("preconditions", {}).get(key), thing["metadata"][key]
        if wanted not in (None, found):
            text = (
                f"the {title} in the precondition ({wanted}) does not match the {title} in record"
            )
            raise StatusError(409, "Conflict", f"{text} ({found})")


def _is_finalized(thing):
    return thing["kind"] in ("Node", "NodeClaim") and bool(thing["metadata"].get("finalizers"))


@cache
def _plural(kind):
    return collection("v1", kind).rpartition("/")[2]


def _key(thing):
    return thing["metadata"].get("namespace"), name_of(thing)


def _defined_by(definition):
    spec = definition["spec"]
    api_version = f"{spec['group']}/{spec['versions'][0]['name']}"
    return Resource(api_version, spec["names"]["kind"], spec["scope"] == "Namespaced")


def _validate(thing):
    metadata = thing["metadata"]
    owners = metadata.get("ownerReferences", ())
    if sum(bool(owner.get("controller")) for owner in owners) > 1:
        raise StatusError(422, "Invalid", "Only one reference can have Controller set to true")
    if not all(owner.get(key) for owner in owners for key in ("apiVersion", "kind", "name", "uid")):
        raise StatusError(422, "Invalid", "metadata.ownerReferences: a field must not be empty")
    for value in metadata.get("labels", {}).values():
        if not _LABEL_VALUE.fullmatch(value):
            raise StatusError(422, "Invalid", f'metadata.labels: Invalid value: "{value}"')
