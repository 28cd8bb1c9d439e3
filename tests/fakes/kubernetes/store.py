"""Keeps the objects of every served resource, and checks each write."""

import itertools
import re
import threading
from dataclasses import dataclass, field
from functools import cache

from lastcall.clock import format_time
from lastcall_sandbox.cluster.admin import collection
from tests.fakes.kubernetes.defaults import with_defaults, without_empty_fields
from tests.fakes.kubernetes.objects import is_finished, is_terminating, name_of, uid_of
from tests.fakes.kubernetes.patches import merge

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
    "flowcontrol.apiserver.k8s.io/v1": ("FlowSchema", "PriorityLevelConfiguration"),
    "rbac.authorization.k8s.io/v1": ("ClusterRole", "ClusterRoleBinding"),
    "scheduling.k8s.io/v1": ("PriorityClass",),
    "storage.k8s.io/v1": ("VolumeAttachment",),
}
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


class StatusError(Exception):
    """An error that the API server answers with, as a Status object."""

    def __init__(self, code, reason, message, **details):
        super().__init__(message)
        self.code = code
        self.body = {"kind": "Status", "status": "Failure", "code": code, "reason": reason}
        self.body |= {"message": message, "details": details}


@dataclass
class Resource:
    """The objects of one kind. The sandbox's stand-ins can use it in place of a Watch.

    A listener gets each changed object and whether it was deleted. It is called during the write,
    so it must leave any write of its own to a timer.
    """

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
    """The model's etcd. A write replaces an object and never changes it, so old ones stay valid."""

    def __init__(self, clock, random):
        self.clock = clock
        self.by_kind = {}
        self.by_path = {}  # By API version and plural.
        self.changes = 0  # Also the latest resourceVersion.
        self.lock = threading.RLock()  # A request or a controller holds it while it runs.
        self._node_ports = itertools.count(31000)
        self._random = random
        for kinds_by_api, is_namespaced in ((_NAMESPACED, True), (_CLUSTER_WIDE, False)):
            for api_version, kinds in kinds_by_api.items():
                for kind in kinds:
                    self._serve(Resource(api_version, kind, is_namespaced))

    def __getitem__(self, kind):
        """Returns a kind's Resource. Of two with one kind, such as NetworkPolicy, the first."""
        return self.by_kind[kind]

    def create(self, manifest, *, dry_run=False):
        manifest = with_defaults(manifest, self._node_ports)
        metadata = dict(manifest["metadata"])
        if "name" not in metadata:
            suffix = "".join(self._random.choices(_NAME_LETTERS, k=5))
            metadata["name"] = metadata["generateName"] + suffix
        metadata["uid"] = f"{self._random.getrandbits(128):032x}"
        metadata |= {"creationTimestamp": format_time(self.clock.now()), "generation": 1}
        manifest = manifest | {"metadata": metadata, "status": _first_status(manifest)}
        if _key(manifest) in self._resource_of(manifest).objects:
            raise StatusError(409, "AlreadyExists", f'"{name_of(manifest)}" already exists')
        _validate(manifest)
        if manifest["kind"] == "CustomResourceDefinition" and not dry_run:
            self._serve(_defined_by(manifest))
        return manifest if dry_run else self._write(manifest)

    def update(self, manifest, *, dry_run=False):
        manifest = without_empty_fields(manifest)
        old = self._resource_of(manifest).get(*_key(manifest))
        if manifest["metadata"].get("uid") != uid_of(old):
            raise StatusError(422, "Invalid", "metadata.uid: Invalid value: field is immutable")
        if manifest["metadata"].get("resourceVersion") != old["metadata"]["resourceVersion"]:
            raise StatusError(409, "Conflict", "the object has been modified")
        _validate(manifest)
        if manifest.get("spec") != old.get("spec"):
            manifest = merge(
                manifest, {"metadata": {"generation": old["metadata"]["generation"] + 1}}
            )
        return manifest if dry_run or manifest == old else self._write(manifest)

    def patch(self, manifest, patch):
        """Applies a merge patch to the object's latest version, for the model's controllers."""
        latest = self._resource_of(manifest).objects[_key(manifest)]
        patched = merge(latest, patch)
        return latest if patched == latest else self.update(patched)

    def delete(self, manifest, options=None, *, dry_run=False):
        """Removes the object, or only marks it if it has a finalizer or is a pod that may run."""
        options = options or {}
        check_preconditions(manifest, options)
        if dry_run:
            return manifest
        if _has_finalizer(manifest):
            since = manifest["metadata"].get("deletionTimestamp", format_time(self.clock.now()))
            return self.patch(manifest, {"metadata": {"deletionTimestamp": since}})
        grace = 0
        if (
            manifest["kind"] == "Pod"
            and "nodeName" in manifest["spec"]
            and not is_finished(manifest)
        ):
            grace = options.get(
                "gracePeriodSeconds", manifest["spec"]["terminationGracePeriodSeconds"]
            )
        if not grace:
            return self._remove(manifest)
        if is_terminating(manifest):
            return manifest
        ends = format_time(self.clock.now() + grace)
        marks = {"deletionTimestamp": ends, "deletionGracePeriodSeconds": grace}
        return self.patch(manifest, {"metadata": marks})

    def _resource_of(self, manifest):
        return self.by_path[manifest["apiVersion"], _plural(manifest["kind"])]

    def _serve(self, resource):
        self.by_kind.setdefault(resource.kind, resource)
        self.by_path[resource.api_version, resource.plural] = resource

    def _write(self, manifest):
        if manifest["kind"] != "Pod" and is_terminating(manifest) and not _has_finalizer(manifest):
            return self._remove(manifest)
        self.changes += 1
        manifest = merge(manifest, {"metadata": {"resourceVersion": str(self.changes)}})
        self._resource_of(manifest).objects[_key(manifest)] = manifest
        for listener in self._resource_of(manifest).listeners:
            listener(manifest, False)
        return manifest

    def _remove(self, manifest):
        if not self._resource_of(manifest).objects.pop(_key(manifest), None):
            return manifest
        self.changes += 1
        if manifest["kind"] == "CustomResourceDefinition":
            gone = _defined_by(manifest)
            del self.by_path[gone.api_version, gone.plural]
        for listener in self._resource_of(manifest).listeners:
            listener(manifest, True)
        return manifest


def check_preconditions(manifest, options):
    """Raises a conflict if DeleteOptions name another UID or version than the object has."""
    for key, title in (("uid", "UID"), ("resourceVersion", "ResourceVersion")):
        wanted = options.get("preconditions", {}).get(key)
        stored = manifest["metadata"][key]
        if wanted not in (None, stored):
            text = (
                f"the {title} in the precondition ({wanted}) does not match the {title} in record"
            )
            raise StatusError(409, "Conflict", f"{text} ({stored})")


def _first_status(manifest):
    """Returns a new object's status. Only a Node's and a NodeClaim's is taken from the request."""
    if manifest["kind"] == "Pod":
        return {"phase": "Pending"}
    return manifest.get("status", {}) if manifest["kind"] in ("Node", "NodeClaim") else {}


def _has_finalizer(manifest):
    """Whether a finalizer holds the object. The model honours those of Nodes and NodeClaims."""
    return manifest["kind"] in ("Node", "NodeClaim") and bool(
        manifest["metadata"].get("finalizers")
    )


@cache
def _plural(kind):
    return collection("v1", kind).rpartition("/")[2]


def _key(manifest):
    return manifest["metadata"].get("namespace"), name_of(manifest)


def _defined_by(definition):
    spec = definition["spec"]
    api_version = f"{spec['group']}/{spec['versions'][0]['name']}"
    return Resource(api_version, spec["names"]["kind"], spec["scope"] == "Namespaced")


def _validate(manifest):
    metadata = manifest["metadata"]
    owners = metadata.get("ownerReferences", ())
    if sum(bool(owner.get("controller")) for owner in owners) > 1:
        raise StatusError(422, "Invalid", "Only one reference can have Controller set to true")
    if not all(owner.get(key) for owner in owners for key in ("apiVersion", "kind", "name", "uid")):
        raise StatusError(422, "Invalid", "metadata.ownerReferences: a field must not be empty")
    for value in metadata.get("labels", {}).values():
        if not _LABEL_VALUE.fullmatch(value):
            raise StatusError(422, "Invalid", f'metadata.labels: Invalid value: "{value}"')
