"""Tells ShinyProxy pods whose server has lost track of them. Doubt means that a pod is in use.

A missing owner, age, and a configuration hash that matches no server prove nothing: every healthy
session has the first two, and every update in Redis mode gives the third.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from lastcall.clock import format_time
from lastcall.drain.model.observed import Pod
from lastcall.drain.pods import shinyproxy

NO_SERVER_FOR = 10 * 60.0


class Store(StrEnum):
    """Where the server keeps its sessions. No pod shows this, so only the user can say."""

    UNKNOWN = "unknown"
    MEMORY = "memory"
    SURVIVES = "survives"


class Sign(StrEnum):
    OVERDUE = "overdue"
    NO_SERVER = "no-server"
    RESTARTED_SERVER = "restarted-server"


@dataclass(frozen=True)
class Census:
    """From lists that all succeeded."""

    at: float
    apps: Sequence[Pod]
    servers: Sequence[Pod]  # In every namespace and phase.
    realms: frozenset[str]  # Of ReplicaSets and ShinyProxy resources, which can make a server.


@dataclass(frozen=True)
class Orphan:
    pod: Pod
    rule: Sign
    proven: bool
    evidence: str


def find_orphans(census: Census, store: Store, earlier: Census | None = None) -> list[Orphan]:
    """Finds them. An `earlier` census is consent to prove that a server is gone for good."""
    running = (app for app in census.apps if not app.finished and app.kill_at is None)
    found = (
        _overdue(app, census) or _no_server(app, census, earlier) or _restarted(app, census, store)
        for app in running
    )
    return sorted(filter(None, found), key=lambda orphan: orphan.pod.title)


def _overdue(app: Pod, census: Census) -> Orphan | None:
    since = shinyproxy.overdue_since(app)
    if since is None or census.at <= since:
        return None
    minutes = int(app.annotations[shinyproxy.MAX_LIFETIME])
    evidence = (
        f"its maximum lifetime is {minutes} minutes, "
        f"so a live server would have ended it by {format_time(since)}"
    )
    return Orphan(app, Sign.OVERDUE, True, evidence)


def _no_server(app: Pod, census: Census, earlier: Census | None) -> Orphan | None:
    if not _is_serverless(app, census):
        return None
    realm = shinyproxy.realm_of_app(app)
    if realm is None:  # Nothing could show that its server is gone for good.
        return Orphan(app, Sign.NO_SERVER, False, "it has no realm, and no server was found")
    evidence = f"no pod, ReplicaSet or ShinyProxy has its realm {realm}"
    if earlier and census.at - earlier.at >= NO_SERVER_FOR and _is_serverless(app, earlier):
        return Orphan(
            app, Sign.NO_SERVER, True, f"{evidence}, nor had at {format_time(earlier.at)}"
        )
    return Orphan(app, Sign.NO_SERVER, False, evidence)


def _is_serverless(app: Pod, census: Census) -> bool:
    realm = shinyproxy.realm_of_app(app)
    may_come = bool(census.realms) if realm is None else realm in census.realms
    return not may_come and not any(shinyproxy.may_serve(server, app) for server in census.servers)


def _restarted(app: Pod, census: Census, store: Store) -> Orphan | None:
    servers = [pod for pod in census.servers if shinyproxy.may_serve(pod, app) and not pod.finished]
    starts = [start for pod in servers for start in pod.container_starts or (None,)]
    if store is Store.SURVIVES or not starts:
        return None
    if any(start is None or start <= app.created_at for start in starts):
        return None
    hashes = {pod.labels.get(shinyproxy.INSTANCE) for pod in servers}
    if store is Store.UNKNOWN and not hashes & {None, app.labels.get(shinyproxy.INSTANCE)}:
        return None  # That is what an update in Redis mode looks like.
    evidence = (
        f"it was made at {format_time(app.created_at)}, and each of its servers "
        f"({', '.join(pod.title for pod in servers)}) started later, "
        f"from {format_time(min(filter(None, starts)))}"
    )
    return Orphan(app, Sign.RESTARTED_SERVER, store is Store.MEMORY, evidence)
