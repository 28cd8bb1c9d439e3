"""Kubernetes Events, which `kubectl describe` shows."""

from contextlib import suppress
from typing import NamedTuple

from lastcall.clock import format_time, parse_time
from lastcall.drain.model.observed import Pod
from lastcall.drain.model.pod_state import Owner
from lastcall.drain.model.record import Entry
from lastcall.errors import ConflictError
from lastcall.kube.client import Kube, path
from lastcall.text import digest, printable
from lastcall.type_aliases import Json


class Stop(NamedTuple):
    """A kubelet's Event that says it has stopped a container of a pod."""

    node: str
    pod: str
    uid: str
    at: float


def list_stops(kube: Kube) -> tuple[Stop, ...]:
    """The kubelets' Events about stopped containers, from the last hour.

    No field selector can ask for one node's Events, so the whole cluster's are listed.
    """
    return kube.collect("/api/v1/events", _stop, fieldSelector="reason=Killing")


def tell_owner(kube: Kube, owner: Owner, entry: Entry) -> None:
    """Posts a line of a drain's timeline as an Event on a workload."""
    subject = owner.model_dump(include={"kind", "namespace", "name", "uid"})
    _post(kube, owner.namespace, subject | {"apiVersion": owner.api_version}, entry, str(entry.at))


def tell_node(kube: Kube, node: str, entry: Entry) -> None:
    """Posts a line of a drain's timeline as an Event on the Node."""
    # The kubelet gives a Node's name as its UID, and kubectl looks for Events that way.
    _post(kube, "default", {"kind": "Node", "name": node, "uid": node}, entry, str(entry.at))


def tell_pod(kube: Kube, pod: Pod, entry: Entry) -> None:
    """Posts a line of a drain's timeline as an Event on a pod."""
    subject = {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    _post(kube, pod.namespace, subject, entry, "")


def _stop(event: Json) -> Stop:
    pod = event.get("involvedObject", {})
    return Stop(
        event.get("source", {}).get("host") or event.get("reportingInstance", ""),
        f"{pod.get('namespace')}/{pod.get('name')}",
        pod.get("uid", ""),
        parse_time(event.get("lastTimestamp") or event.get("eventTime")) or 0.0,
    )


def _post(kube: Kube, namespace: str, subject: Json, entry: Entry, occasion: str) -> None:
    """Creates an Event. Its name comes from its content, so a repeated pass adds no duplicate."""
    content = digest(f"{subject['uid']} {occasion} {entry.text}", 24)
    event = {
        "metadata": {"name": f"lastcall.{content}"},
        "involvedObject": {"apiVersion": "v1", **subject},
        "type": "Warning" if entry.warning else "Normal",
        "reason": entry.reason,
        "message": printable(entry.text),  # kubectl shows it as it is.
        "source": {"component": "lastcall"},
        "firstTimestamp": format_time(entry.at),
        "lastTimestamp": format_time(entry.at),
        "count": 1,
    }
    with suppress(ConflictError):
        kube.request("POST", path("/api/v1/namespaces", namespace, "events"), event)
