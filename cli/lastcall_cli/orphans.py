"""Finds orphans: ShinyProxy app pods whose server has lost track of them, so that they never end.

A server and its app pods share an id, which ShinyProxy calls the realm. In doubt, a pod counts as
in use. A missing owner, old age, and a configuration hash that matches no server prove nothing:
every healthy session has the first two, and every update in Redis mode causes the third.
"""

import time
from collections.abc import Sequence, Set
from dataclasses import dataclass
from enum import StrEnum

from lastcall.clock import format_time
from lastcall.drain.model.observed import Pod
from lastcall.drain.pods.shinyproxy import (
    INSTANCE,
    MAX_LIFETIME,
    REALM,
    is_server_by,
    may_serve,
    overdue_since,
    realm_of_app,
)
from lastcall.kube.client import Kube
from lastcall.kube.pods import pods_matching, shinyproxy_apps
from lastcall.label_selectors import Selector

NO_SERVER_FOR = 600  # Seconds for which a server must be missing, to count as gone for good.


class Store(StrEnum):
    """Where a ShinyProxy server keeps its sessions. No pod shows this, so the user must say."""

    UNKNOWN = "unknown"
    MEMORY = "memory"  # A restart of the server loses them.
    SURVIVES = "survives"  # In Redis, or recovered after a restart.


class OrphanRule(StrEnum):
    """The reason for which a ShinyProxy app pod is taken for an orphan."""

    OVERDUE = "overdue"
    NO_SERVER = "no-server"
    RESTARTED_SERVER = "restarted-server"


@dataclass(frozen=True)
class Census:
    """All of a cluster's ShinyProxy app pods, servers and realms at one time."""

    at: float
    apps: Sequence[Pod]
    servers: Sequence[Pod]  # In every namespace and phase.
    realms: Set[str]  # Of ReplicaSets and ShinyProxy resources, which can start a server.


@dataclass(frozen=True)
class Orphan:
    """A ShinyProxy app pod that is suspected or proven to be forgotten by its server."""

    pod: Pod
    rule: OrphanRule
    proven: bool
    evidence: str

    @property
    def status(self) -> str:
        return "proven" if self.proven else "suspected"


def take_census(kube: Kube, server_selector: Selector) -> Census:
    """Lists the cluster's ShinyProxy app pods, servers and realms. Raises if any list fails.

    The app pods are listed first, so that the server of each is seen if it exists.
    """
    now = time.time()
    apps = shinyproxy_apps(kube)
    all_pods = pods_matching(kube, "") if apps else []  # No selector can ask for an image.
    servers = [pod for pod in all_pods if is_server_by(pod, server_selector)]
    replica_sets = kube.list("/apis/apps/v1/replicasets", labelSelector=REALM)
    realms = {replica_set["metadata"]["labels"][REALM] for replica_set in replica_sets}
    for resource in kube.list_if_installed("/apis/openanalytics.eu/v1/shinyproxies"):
        name = resource["metadata"]["name"]
        namespace = resource["metadata"]["namespace"]
        realms |= {f"{namespace}-{name}", f"{name}-{namespace}"}  # Operator 2.2 swapped the order.
    return Census(now, apps, servers, realms)


def find_orphans(census: Census, store: Store, earlier: Census | None = None) -> list[Orphan]:
    """Returns the running app pods that are suspected or proven to be orphans, sorted by name.

    Only an `earlier` census, which the user must ask for, can prove that a server is gone.
    """
    orphans = (
        _overdue(app, census) or _no_server(app, census, earlier) or _restarted(app, census, store)
        for app in census.apps
        if not app.finished and app.kill_at is None
    )
    return sorted(filter(None, orphans), key=lambda orphan: orphan.pod.title)


def _overdue(app: Pod, census: Census) -> Orphan | None:
    """Returns the app pod as an orphan if it has run well past its own maximum lifetime."""
    since = overdue_since(app)
    if since is None or census.at <= since:
        return None
    evidence = (
        f"its maximum lifetime is {int(app.annotations[MAX_LIFETIME])} minutes, "
        f"so a server that knew of it would have stopped it by {format_time(since)}"
    )
    return Orphan(app, OrphanRule.OVERDUE, True, evidence)


def _no_server(app: Pod, census: Census, earlier: Census | None) -> Orphan | None:
    """Returns the app pod as an orphan if it has no server, and nothing could start one."""
    if _may_have_server(app, census):
        return None
    realm = realm_of_app(app)
    evidence = f"no server pod, ReplicaSet or ShinyProxy resource has its realm {realm}"
    if realm is None:  # Nothing could show that its server is gone for good.
        evidence = "it names no ShinyProxy realm, and no server was found"
    elif earlier and census.at - earlier.at >= NO_SERVER_FOR and not _may_have_server(app, earlier):
        evidence += f", and none had at {format_time(earlier.at)}"
        return Orphan(app, OrphanRule.NO_SERVER, True, evidence)
    return Orphan(app, OrphanRule.NO_SERVER, False, evidence)


def _may_have_server(app: Pod, census: Census) -> bool:
    realm = realm_of_app(app)
    may_start = bool(census.realms) if realm is None else realm in census.realms
    return may_start or any(may_serve(server, app) for server in census.servers)


def _restarted(app: Pod, census: Census, store: Store) -> Orphan | None:
    """Returns the app pod as an orphan if all of its servers started after it was created."""
    servers = [pod for pod in census.servers if may_serve(pod, app) and not pod.finished]
    # A container whose start is not known counts as older than the app pod.
    starts = [start or 0 for pod in servers for start in pod.container_starts or [0]]
    if store is Store.SURVIVES or not starts or min(starts) <= app.created_at:
        return None
    hashes = {pod.labels.get(INSTANCE) for pod in servers}
    if store is Store.UNKNOWN and not hashes & {None, app.labels.get(INSTANCE)}:
        return None  # That is what an update in Redis mode looks like.
    evidence = (
        f"it was created at {format_time(app.created_at)}, and all of its servers "
        f"({', '.join(pod.title for pod in servers)}) started later, "
        f"the first at {format_time(min(starts))}"
    )
    return Orphan(app, OrphanRule.RESTARTED_SERVER, store is Store.MEMORY, evidence)
