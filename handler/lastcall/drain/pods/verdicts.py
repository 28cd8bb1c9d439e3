"""Gives each pod its rule. The first rule in `_RULES` that has an answer wins."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, StrEnum, auto

from lastcall.drain.model import marks
from lastcall.drain.model.observed import DAEMON_POD, Pod
from lastcall.drain.pods import shinyproxy
from lastcall.durations import format_duration, parse_duration
from lastcall.settings import Settings

OVERRIDE = "lastcall/drain"
STOP_AT = "lastcall/stop-at"
MIRROR = "kubernetes.io/config.mirror"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DS_EVICTION = "cluster-autoscaler.kubernetes.io/enable-ds-eviction"
DO_NOT_EVICT = "karpenter.sh/do-not-evict"  # The older name.
SCALE_UP_DELAY = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay"
REPLACE = "lastcall/replace"
ACCEPT_GAP = "lastcall/accept-gap"
CONNECTION_DRAINING = "lastcall/connection-draining"
# On a pod that never ends, these ask for a wait that cannot end either.
ENDLESS_MARKS = {SAFE_TO_EVICT: "false", DO_NOT_DISRUPT: "true", DO_NOT_EVICT: "true"}
ANNOTATIONS_READ = frozenset(
    {OVERRIDE, STOP_AT, REPLACE, MIRROR, DO_NOT_DISRUPT, SAFE_TO_EVICT, DS_EVICTION, DAEMON_POD}
    | {DO_NOT_EVICT, SCALE_UP_DELAY, ACCEPT_GAP, CONNECTION_DRAINING}
    | {shinyproxy.REALM, shinyproxy.CREATED, shinyproxy.MAX_LIFETIME}
)
_JUPYTERHUB_LABELS = ("component", "app.kubernetes.io/component")
_JUPYTERHUB_SERVERS = ("hub", "proxy", "autohttps")
_KUBEFLOW_LABEL = "notebook-name"
_RESTARTING_OWNERS = ("ReplicaSet", "StatefulSet", "ReplicationController")
_TIME_TO_START = 120.0
_DEFAULT_GRACE = 30


class Action(StrEnum):
    EVICT = "evict"
    WAIT = "wait"
    SKIP = "skip"


class Wave(IntEnum):
    ORDINARY = 1
    CRITICAL = 2
    SESSIONS = 3
    SERVERS = 4
    DAEMONS = 5
    CRITICAL_DAEMONS = 6


class Follows(Enum):
    """What a pod in the servers' wave goes after, if it is no ShinyProxy server."""

    SESSIONS = auto()  # Those on its node.
    WORKLOADS = auto()  # All others on its node.


@dataclass(frozen=True)
class Verdict:
    action: Action
    reason: str
    wave: Wave = Wave.ORDINARY
    until: float | None = None  # When this verdict gives way to another.
    warning: str = ""
    is_work: bool = False  # It runs to completion.
    follows: Follows | None = None

    @property
    def is_shinyproxy_server(self) -> bool:
        return self.wave is Wave.SERVERS and self.follows is None


@dataclass(frozen=True)
class Judged:
    pod: Pod
    verdict: Verdict
    came_back: bool = False  # Its controller put it on the node after that was closed.

    @property
    def blocks(self) -> bool:
        return self.verdict.action is not Action.SKIP

    @property
    def is_workload(self) -> bool:
        return self.blocks and self.verdict.wave < Wave.DAEMONS


def judge(pod: Pod, settings: Settings, now: float) -> Verdict:
    verdict = next(found for rule in _RULES if (found := rule(pod, settings, now)))
    if verdict.action is Action.WAIT and _has_failed_to_start(pod, now):
        verdict = Verdict(Action.EVICT, "it never started, so it has no work to lose")
    if verdict.action is Action.EVICT and CONNECTION_DRAINING in pod.annotations:
        verdict = _with_connection_draining(pod, verdict)
    return in_its_wave(pod, verdict)


def _with_connection_draining(pod: Pod, verdict: Verdict) -> Verdict:
    try:
        span = format_duration(parse_duration(pod.annotations[CONNECTION_DRAINING].strip().lower()))
    except ValueError:
        value = pod.annotations[CONNECTION_DRAINING][:60]
        warning = f"Pod {pod.title} has the annotation {CONNECTION_DRAINING}={value!r}"
        return replace(
            verdict, warning=f"{warning}, which is ignored. Give a duration such as 10m."
        )
    return replace(verdict, reason=f"{verdict.reason}, and its open connections get {span}")


def in_its_wave(pod: Pod, verdict: Verdict) -> Verdict:
    if pod.is_daemon:
        return replace(verdict, wave=Wave.CRITICAL_DAEMONS if pod.critical else Wave.DAEMONS)
    if verdict.action is Action.WAIT:
        return replace(verdict, wave=Wave.SESSIONS)
    if verdict.wave is Wave.ORDINARY and (pod.critical or pod.admits_pods):
        return replace(verdict, wave=Wave.CRITICAL)
    return verdict


def endless_marks(annotations: Mapping[str, str]) -> frozenset[str]:
    return frozenset(
        key
        for key, value in ENDLESS_MARKS.items()
        if annotations.get(key, "").strip().lower() == value
    )


def spared_until(pod: Pod) -> float:
    """Until when the pod's do-not-disrupt holds, or 0. A duration counts from the pod's start."""
    value = _annotation(pod, DO_NOT_DISRUPT)
    if value is None:
        return 0.0
    try:
        return (pod.started_at or math.inf) + (
            math.inf if value == "true" else parse_duration(value)
        )
    except ValueError:
        return 0.0


def sparing_for(until: float | None, started_at: float | None) -> str | None:
    """The do-not-disrupt that ends at that time. Its odd millisecond marks it as ours."""
    seconds = (until or 0.0) - (started_at or math.inf)
    return f"{seconds:.0f}.001s" if seconds >= 1 else None


def end_of_our_sparing(value: str, started_at: float | None) -> float:
    """When a do-not-disrupt from `sparing_for` ends. It is 0 for any other value."""
    ours = re.fullmatch(r"([0-9]{1,9})\.001s", value)
    return started_at + int(ours[1]) if ours and started_at else 0.0


def connection_draining(pod: Pod) -> float:
    """For how many seconds the pod asks to keep running after it has left its Services."""
    try:
        return parse_duration(_annotation(pod, CONNECTION_DRAINING) or "0s")
    except ValueError:
        return 0.0


def accepts_gap(pod: Pod) -> bool:
    return _annotation(pod, ACCEPT_GAP) == "true"


def _annotation(pod: Pod, key: str) -> str | None:
    value = pod.annotations.get(key)
    return None if value is None else value.strip().lower()


def _has_failed_to_start(pod: Pod, now: float) -> bool:
    """One that is only pulling its image gets some time, as a Job may have no second try."""
    is_late = now > (pod.started_at or pod.created_at) + _TIME_TO_START
    return pod.never_started and (pod.cannot_start or is_late)


def _marks_of_template(pod: Pod) -> frozenset[str]:
    """Those that the pod can neither outlive nor lose."""
    return pod.template_marks & endless_marks(pod.annotations)


def _unknown_value(pod: Pod, key: str, valid: str, action: Action = Action.WAIT) -> Verdict:
    instead = "waits for it" if action is Action.WAIT else "leaves it running"
    warning = (
        f"Pod {pod.title} has the annotation {key}={pod.annotations[key][:60]!r}, "
        f"but the valid values are {valid}. To be safe, lastcall {instead}."
    )
    return Verdict(action, f"its {key} annotation has an unknown value", warning=warning)


def _finished(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    return Verdict(Action.SKIP, "it has finished") if pod.finished else None


def _mirror(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    if MIRROR in pod.annotations:
        return Verdict(Action.SKIP, "it is a mirror pod, which the API cannot stop")
    return None


def _override(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    value = _annotation(pod, OVERRIDE)
    if value is None:
        return None
    if value not in tuple(Action):
        return _unknown_value(pod, OVERRIDE, "wait, evict and skip")
    return Verdict(Action(value), f"it is annotated {OVERRIDE}: {value}")


def _placeholder(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    if pod.priority < 0 and set(pod.programs) == {"pause"}:
        return Verdict(Action.SKIP, "it is a placeholder, which only keeps room free")
    return None


def _only_sidecars(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    if pod.only_sidecars_run:
        return Verdict(Action.EVICT, "its work is done, and only sidecars still run")
    return None


def _daemon(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    """Judges a daemon. It never ends by itself, so "do not disturb" means to leave it running."""
    if not pod.is_daemon:
        return None
    wanted = _annotation(pod, DS_EVICTION)
    if wanted not in (None, "true", "false"):
        return _unknown_value(pod, DS_EVICTION, "true and false", Action.SKIP)
    if marks.tolerates_our_taint(pod):
        return Verdict(Action.SKIP, "its DaemonSet tolerates our taint, so it would come back")
    if wanted == "false":
        return Verdict(Action.SKIP, f"it is annotated {DS_EVICTION}: false")
    if _annotation(pod, DO_NOT_DISRUPT) == "true":
        return Verdict(Action.SKIP, f"it is annotated {DO_NOT_DISRUPT}")
    if settings.daemonsets == "keep" and wanted is None:
        return Verdict(Action.SKIP, "LASTCALL_DAEMONSETS is keep")
    return Verdict(Action.EVICT, "it belongs to a DaemonSet")


def _do_not_disrupt(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    value = _annotation(pod, DO_NOT_DISRUPT)
    if value in (None, "false") or DO_NOT_DISRUPT in _marks_of_template(pod):
        return None
    until = spared_until(pod)
    if not until:
        return _unknown_value(pod, DO_NOT_DISRUPT, "true, false and durations such as 1h30m")
    if now >= until:
        return None
    reason = f"it is annotated {DO_NOT_DISRUPT}"
    return Verdict(Action.WAIT, reason, until=until if until < math.inf else None)


def _do_not_evict(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    if DO_NOT_EVICT in endless_marks(pod.annotations) - pod.template_marks:
        return Verdict(Action.WAIT, f"it is annotated {DO_NOT_EVICT}")
    return None


def _safe_to_evict(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    value = _annotation(pod, SAFE_TO_EVICT)
    if value is None:
        return None
    if value not in ("true", "false", "on-completion"):
        return _unknown_value(pod, SAFE_TO_EVICT, "true, false and on-completion")
    if value == "true" or SAFE_TO_EVICT in _marks_of_template(pod):
        return None
    is_owned_server = pod.owner_kind is not None and _server(pod, settings, now)
    if value == "false" and is_owned_server:
        return None  # It needs that, or cluster-autoscaler would evict it before the hook.
    return Verdict(Action.WAIT, f"it is annotated {SAFE_TO_EVICT}: {value}")


def _orphan(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    overdue = shinyproxy.overdue_since(pod) if settings.stop_orphans else None
    if overdue is not None and now > overdue:
        return Verdict(Action.EVICT, "it is a ShinyProxy orphan, well past its maximum lifetime")
    return None


def _session(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    if shinyproxy.is_app(pod):
        return Verdict(Action.WAIT, "it is a ShinyProxy session")
    if any(pod.labels.get(label) == "singleuser-server" for label in _JUPYTERHUB_LABELS):
        return Verdict(Action.WAIT, "it is a JupyterHub session")
    if pod.owner_kind == "StatefulSet" and _KUBEFLOW_LABEL in pod.labels:
        return Verdict(Action.WAIT, "it is a Kubeflow notebook")
    if settings.session_selector and settings.session_selector.matches(pod.labels):
        return Verdict(Action.WAIT, "it matches LASTCALL_SESSION_SELECTOR")
    return None


def _bare(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    """Judges a pod with no owner. Only here does safe-to-evict count: policies set it freely."""
    if pod.owner_kind is not None:
        return None
    if _annotation(pod, SAFE_TO_EVICT) == "true" and not _server(pod, settings, now):
        return Verdict(Action.EVICT, f"it is annotated {SAFE_TO_EVICT}: true")
    if settings.bare_pods == "wait":
        return Verdict(Action.WAIT, "it has no owner to start it again")
    return None


def _operators_server(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    """Judges a pod that is never restarted only because its operator does that itself."""
    if not pod.is_operators:
        return None
    if pod.names_its_node:
        reason = f"its {pod.owner_kind} runs it for this node, so it goes last"
        return Verdict(Action.EVICT, reason, Wave.SERVERS, follows=Follows.WORKLOADS)
    # Policies set that annotation freely, so the pod must also show that it expects a SIGTERM.
    is_prepared = pod.grace > _DEFAULT_GRACE or pod.on_host_network
    if _annotation(pod, SAFE_TO_EVICT) == "true" and is_prepared:
        return Verdict(Action.EVICT, f"it is annotated {SAFE_TO_EVICT}: true")
    return None


def is_work(pod: Pod, settings: Settings, now: float) -> bool:
    """Whether stopping the pod loses work, whatever its verdict says."""
    is_done = pod.only_sidecars_run or pod.never_started
    is_server = _operators_server(pod, settings, now) is not None
    return pod.runs_to_completion and pod.owner_kind is not None and not (is_done or is_server)


def _work(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    if pod.owner_kind is None or not pod.runs_to_completion:
        return None
    if not pod.has_retries:
        return Verdict(Action.WAIT, "it runs to completion, and gets no second try", is_work=True)
    if not settings.job_wait:
        return Verdict(Action.EVICT, "LASTCALL_JOB_WAIT is 0s, so its work is lost", is_work=True)
    reason = f"it runs to completion, and gets up to {format_duration(settings.job_wait)}"
    return Verdict(Action.WAIT, reason, is_work=True)


def _server(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    if shinyproxy.is_server(pod, settings) and not settings.shinyproxy_sessions_survive:
        reason = "it is a ShinyProxy server, which ends its sessions when it stops"
        return Verdict(Action.EVICT, reason, Wave.SERVERS)
    return None


def _marked(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    if marked := _marks_of_template(pod):
        reason = f"it never ends, and its template has {min(marked)}, so it moves last"
        return Verdict(Action.EVICT, reason, Wave.SERVERS, follows=Follows.WORKLOADS)
    return None


def _jupyterhub(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    is_theirs = "jupyterhub" in (pod.labels.get("app"), pod.labels.get("app.kubernetes.io/name"))
    if is_theirs and any(pod.labels.get(key) in _JUPYTERHUB_SERVERS for key in _JUPYTERHUB_LABELS):
        reason = "JupyterHub's sessions need it, so it goes after those on its node"
        return Verdict(Action.EVICT, reason, Wave.SERVERS, follows=Follows.SESSIONS)
    return None


def _ordinary(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    if pod.owner_kind is None:
        return Verdict(Action.EVICT, "it has no owner, and LASTCALL_BARE_PODS is evict")
    if pod.owner_kind in _RESTARTING_OWNERS:
        return Verdict(Action.EVICT, f"its {pod.owner_kind} starts it again")
    return Verdict(Action.EVICT, f"it is up to its {pod.owner_kind} whether it runs again")


_RULES: tuple[Callable[[Pod, Settings, float], Verdict | None], ...] = (
    _finished,
    _mirror,
    _override,
    _placeholder,
    _only_sidecars,
    _daemon,
    _do_not_disrupt,
    _do_not_evict,
    _safe_to_evict,
    _orphan,
    _session,
    _bare,
    _operators_server,
    _work,
    _server,
    _marked,
    _jupyterhub,
    _ordinary,
)
