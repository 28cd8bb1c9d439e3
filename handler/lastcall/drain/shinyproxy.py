"""How to recognise ShinyProxy's pods, and which sessions depend on which server."""

from lastcall.drain.observed import Pod
from lastcall.settings import Settings

PREFIX = "openanalytics.eu/"
REALM = PREFIX + "sp-realm-id"
INSTANCE = PREFIX + "sp-instance"
CREATED = PREFIX + "sp-proxy-created-timestamp"
MAX_LIFETIME = PREFIX + "sp-max-lifetime"
SHARED_LABEL = PREFIX + "sp-delegate-proxy"
APP_LABELS = (PREFIX + "sp-proxied-app", PREFIX + "containerproxy-proxied-app", SHARED_LABEL)

_LIFETIME_MARGIN = 15 * 60.0  # A server checks lifetimes every 5 minutes.


def is_app(pod: Pod) -> bool:
    return any(pod.labels.get(label) == "true" for label in APP_LABELS)


def is_server(pod: Pod, settings: Settings) -> bool:
    return not is_app(pod) and (
        REALM in pod.labels or settings.shinyproxy_server_selector.matches(pod.labels)
    )


def realm_of_app(pod: Pod) -> str | None:
    return pod.annotations.get(REALM) or pod.labels.get(REALM)


def may_serve(server: Pod, app: Pod) -> bool:
    """Only two different realms prove that it does not: apps can run in any namespace."""
    realms = server.labels.get(REALM), realm_of_app(app)
    return None in realms or realms[0] == realms[1]


def overdue_since(pod: Pod) -> float | None:
    """From when the pod is a proven orphan, because any live server would have ended it."""
    if not is_app(pod) or SHARED_LABEL in pod.labels:
        return None
    try:
        lifetime = int(pod.annotations[MAX_LIFETIME]) * 60.0
        created = int(pod.annotations[CREATED]) / 1000
    except (KeyError, ValueError, OverflowError):
        return None
    if lifetime <= 0:
        return None
    starts = [start for start in pod.container_starts if start is not None]
    return max([created, *starts]) + lifetime + _LIFETIME_MARGIN
