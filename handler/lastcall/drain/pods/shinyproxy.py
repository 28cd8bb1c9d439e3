"""Recognises ShinyProxy's pods, and which sessions depend on which server.

A ShinyProxy server starts one app pod for each user's session, and deletes them all when it stops.
So a server must outlive its apps.
"""

from collections.abc import Iterable

from lastcall.drain.model.observed import Pod
from lastcall.label_selectors import Selector
from lastcall.settings import Settings

PREFIX = "openanalytics.eu/"
REALM = PREFIX + "sp-realm-id"
INSTANCE = PREFIX + "sp-instance"
CREATED = PREFIX + "sp-proxy-created-timestamp"
MAX_LIFETIME = PREFIX + "sp-max-lifetime"
SHARED_LABEL = PREFIX + "sp-delegate-proxy"
APP_LABELS = (PREFIX + "sp-proxied-app", PREFIX + "containerproxy-proxied-app", SHARED_LABEL)

_NAMING_LABELS = ("app", "run", "name", "k8s-app", "app.kubernetes.io/name")
_NEIGHBOURS = ("operator", "redis", "demo", "exporter")  # Named after it, but no servers.
_LIFETIME_MARGIN = 15 * 60.0  # A server checks lifetimes every 5 minutes.


def is_app(pod: Pod) -> bool:
    """Whether ShinyProxy started the pod to run an app for its users."""
    return any(pod.labels.get(label) == "true" for label in APP_LABELS)


def is_server(pod: Pod, settings: Settings) -> bool:
    """Whether the pod is a ShinyProxy server."""
    return is_server_by(pod, settings.shinyproxy_server_selector)


def is_server_by(pod: Pod, selector: Selector) -> bool:
    """Whether the pod is a ShinyProxy server, going by its realm, name or image, or `selector`."""
    names = [*pod.programs, *(pod.labels.get(label, "").lower() for label in _NAMING_LABELS)]
    is_named = any("shinyproxy" in name for name in names) and not any(
        "shinyproxy" in name and word in name for name in names for word in _NEIGHBOURS
    )
    return not is_app(pod) and (REALM in pod.labels or selector.matches(pod.labels) or is_named)


def is_shared(pod: Pod) -> bool:
    """Whether the pod is a shared or pre-initialised ShinyProxy app, which never ends by itself."""
    return SHARED_LABEL in pod.labels


def missing_server_warning(pods: Iterable[Pod], selector: Selector) -> str | None:
    """Returns a warning if the cluster's pods include ShinyProxy apps but no recognised server."""
    live = [pod for pod in pods if pod.is_live]
    sessions = sum(map(is_app, live))
    if not sessions or any(is_server_by(pod, selector) for pod in live):
        return None
    return (
        f"{sessions} ShinyProxy app{'s are' if sessions > 1 else ' is'} running, but no server "
        "was found. A drain would evict it like any pod, which ends its sessions."
    )


def realm_of_app(pod: Pod) -> str | None:
    return pod.annotations.get(REALM) or pod.labels.get(REALM)


def may_serve(server: Pod, app: Pod) -> bool:
    """Whether a ShinyProxy server may have started the app. Only different realms rule that out."""
    realms = {server.labels.get(REALM), realm_of_app(app)}
    return None in realms or len(realms) == 1


def overdue_since(pod: Pod) -> float | None:
    """From when a ShinyProxy app is a proven orphan, because a live server would have ended it."""
    if not is_app(pod) or is_shared(pod):
        return None
    try:
        lifetime = int(pod.annotations[MAX_LIFETIME]) * 60.0
        created = int(pod.annotations[CREATED]) / 1000
    except (KeyError, ValueError, OverflowError):
        return None
    if lifetime <= 0 or created <= 0:
        return None
    starts = [start for start in pod.container_starts if start is not None]
    return max([created, *starts]) + lifetime + _LIFETIME_MARGIN
