"""Posts Kubernetes Events for the simulated kubelet and autoscaler."""

import uuid
from contextlib import suppress

from lastcall.clock import format_time
from lastcall_sandbox.cluster.admin import Admin, Json, RefusedError, collection


def post_event(
    admin: Admin, about: Json, source: Json, reason: str, message: str, at: float
) -> None:
    """Posts an Event. If the API server refuses, drops it, as Kubernetes' own recorder does."""
    event = {
        "metadata": {"name": f"{about['name'][:200]}.{uuid.uuid4().hex[:16]}"},
        "involvedObject": {"apiVersion": "v1", **about},
        "source": source,
        "reportingComponent": source["component"],
        "reportingInstance": source.get("host", ""),
        "type": "Normal",
        "reason": reason,
        "message": message,
        "firstTimestamp": format_time(at),
        "lastTimestamp": format_time(at),
        "count": 1,
    }
    with suppress(RefusedError):
        admin.request("POST", collection("v1", "Event", about.get("namespace", "default")), event)
