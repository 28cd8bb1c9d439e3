"""Gives each pod its verdict: evict it, wait for it to end by itself, or skip it.

The first rule in `_RULES` that has an answer wins. docs/pods.md lists them in the same order.
"""

import math
import re
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, StrEnum, auto
from functools import partial
from typing import Any

from lastcall.drain.model import marks
from lastcall.drain.model.observed import DAEMON_POD, Pod
from lastcall.drain.pods import shinyproxy
from lastcall.durations import format_duration, parse_duration
from lastcall.settings import Settings
from lastcall.type_aliases import Labels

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
    """What a drain does about a pod. A skipped pod runs until the instance is switched off."""

    EVICT = "evict"
    WAIT = "wait"
    SKIP = "skip"


class Wave(IntEnum):
    """The order in which a node's pods stop. A wave starts when the earlier waves are gone."""

    ORDINARY = 1
    CRITICAL = 2
    SESSIONS = 3
    SERVERS = 4
    DAEMONS = 5
    CRITICAL_DAEMONS = 6


class Follows(Enum):
    """Which pods on its node must stop before a pod they depend on, such as JupyterHub's hub."""

    SESSIONS = auto()  # Those on its node.
    WORKLOADS = auto()  # All others on its node.


@dataclass(frozen=True)
class Verdict:
    """What a drain does about one pod, why, and in which wave of evictions."""

    action: Action
    reason: str
    wave: Wave = Wave.ORDINARY
    until: float | None = None  # When this verdict gives way to another.
    warning: str = ""
    is_work: bool = False  # It runs to completion.
    follows: Follows | None = None

    @property
    def is_shinyproxy_server(self) -> bool:
        return self.wave is Wave.SERVERS and not self.follows

    @property
    def evicts(self) -> bool:
        return self.action is Action.EVICT

    @property
    def waits(self) -> bool:
        return self.action is Action.WAIT


@dataclass(frozen=True)
class Judged:
    """A pod, with what the drain does about it: evict it, wait for it or skip it."""

    pod: Pod
    verdict: Verdict
    came_back: bool = False  # Its controller put it on the node after that was closed.

    @property
    def blocks(self) -> bool:
        """Whether the drain must wait until the pod is gone."""
        return self.verdict.action is not Action.SKIP

    @property
    def is_workload(self) -> bool:
        """Whether the drain must wait for the pod, and the pod is not a DaemonSet's."""
        return self.blocks and self.verdict.wave < Wave.DAEMONS

    @property
    def is_movable(self) -> bool:
        """Whether the pod is to be evicted, and is not a DaemonSet's."""
        return self.is_workload and self.verdict.evicts

    def with_verdict(self, **changes: Any) -> "Judged":
        """Returns the same pod with these fields of its verdict changed."""
        return Judged(self.pod, replace(self.verdict, **changes))

    def skipped(self, reason: str) -> "Judged":
        """Returns the same pod as one that the drain does not wait for."""
        return self.with_verdict(action=Action.SKIP, reason=reason)


_evict = partial(Verdict, Action.EVICT)
_wait = partial(Verdict, Action.WAIT)
_skip = partial(Verdict, Action.SKIP)


def judge(pod: Pod, settings: Settings, now: float) -> Verdict:
    """Decides from the pod and the settings alone whether to evict, wait for or skip a pod."""
    verdict = next(filter(None, (rule(pod, settings, now) for rule in _RULES)))
    if verdict.waits and _has_failed_to_start(pod, now):
        verdict = _evict("it never started, so it has no work to lose")
    if verdict.evicts and CONNECTION_DRAINING in pod.annotations:
        verdict = _with_connection_draining(pod, verdict)
    return in_its_wave(pod, verdict)


def _with_connection_draining(pod: Pod, verdict: Verdict) -> Verdict:
    value = pod.annotations[CONNECTION_DRAINING]
    try:
        span = format_duration(parse_duration(value))
    except ValueError:
        return replace(
            verdict,
            warning=f"Pod {pod.title} has the annotation {CONNECTION_DRAINING}={value[:60]!r}, "
            "which is ignored. Give a duration such as 10m.",
        )
    return replace(verdict, reason=f"{verdict.reason}, and its open connections get {span}")


def goes_last(reason: str, follows: Follows | None = Follows.WORKLOADS) -> Verdict:
    """Returns the verdict of a pod that is evicted only after the pods that depend on it."""
    return _evict(reason, Wave.SERVERS, follows=follows)


def in_its_wave(pod: Pod, verdict: Verdict) -> Verdict:
    """Returns the verdict with the wave of evictions in which the pod is stopped."""
    if pod.is_daemon:
        return replace(verdict, wave=Wave.CRITICAL_DAEMONS if pod.critical else Wave.DAEMONS)
    if verdict.waits:
        return replace(verdict, wave=Wave.SESSIONS)
    if verdict.wave is Wave.ORDINARY and (pod.critical or pod.admits_pods):
        return replace(verdict, wave=Wave.CRITICAL)
    return verdict


def endless_marks(annotations: Labels) -> frozenset[str]:
    """The keys of the annotations that ask never to evict a pod, such as safe-to-evict: "false"."""
    return frozenset(
        key
        for key, value in ENDLESS_MARKS.items()
        if annotations.get(key, "").strip().lower() == value
    )


def spared_until(pod: Pod) -> float:
    """Until when the pod's do-not-disrupt annotation keeps Karpenter off, or 0 if it does not.

    A duration counts from the pod's start.
    """
    value = _annotation(pod, DO_NOT_DISRUPT)
    if value == "true":
        return math.inf
    try:
        return (pod.started_at or math.inf) + parse_duration(value) if value else 0.0
    except ValueError:
        return 0.0


def sparing_for(until: float | None, started_at: float | None) -> str | None:
    """The value of a do-not-disrupt annotation that expires at `until`, or None if that has passed.

    Its odd millisecond shows that lastcall set the annotation.
    """
    seconds = (until or 0.0) - (started_at or math.inf)
    return f"{seconds:.0f}.001s" if seconds >= 1 else None


def end_of_our_sparing(value: str, started_at: float | None) -> float:
    """When a do-not-disrupt value that lastcall set expires, or 0 for anyone else's value."""
    ours = re.fullmatch(r"([0-9]{1,9})\.001s", value)
    return started_at + int(ours[1]) if ours and started_at else 0.0


def connection_draining(pod: Pod) -> float:
    """For how many seconds the pod asks to keep running after it has left its Services."""
    try:
        return parse_duration(_annotation(pod, CONNECTION_DRAINING) or "0s")
    except ValueError:
        return 0.0


def accepts_gap(pod: Pod) -> bool:
    """Whether the pod's annotation accepts lost requests, so that they raise no alarm."""
    return _annotation(pod, ACCEPT_GAP) == "true"


def _annotation(pod: Pod, key: str) -> str | None:
    value = pod.annotations.get(key)
    return None if value is None else value.strip().lower()


def _has_failed_to_start(pod: Pod, now: float) -> bool:
    """Whether the pod has never run, and is unlikely to. Pulling an image gets some time."""
    is_late = now > (pod.started_at or pod.created_at) + _TIME_TO_START
    return pod.never_started and (pod.cannot_start or is_late)


def _marks_of_template(pod: Pod) -> frozenset[str]:
    """The pod's do-not-evict annotations that come from its template, and so never go away."""
    return pod.template_marks & endless_marks(pod.annotations)


def _unknown_value(pod: Pod, key: str, valid: str, action: Action = Action.WAIT) -> Verdict:
    instead = "waits for it" if action is Action.WAIT else "leaves it running"
    warning = (
        f"Pod {pod.title} has the annotation {key}={pod.annotations[key][:60]!r}, "
        f"but the valid values are {valid}. To be safe, lastcall {instead}."
    )
    return Verdict(action, f"its {key} annotation has an unknown value", warning=warning)


def _by_the_pod_alone(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    """Decides on a finished pod, a mirror pod, or one annotated lastcall/drain. Otherwise None."""
    if pod.finished:
        return _skip("it has finished")
    if MIRROR in pod.annotations:
        return _skip("it is a mirror pod, which the API cannot stop")
    if (value := _annotation(pod, OVERRIDE)) is not None:
        if value not in tuple(Action):
            return _unknown_value(pod, OVERRIDE, "wait, evict and skip")
        return Verdict(Action(value), f"it is annotated {OVERRIDE}: {value}")
    if pod.priority < 0 and set(pod.programs) == {"pause"}:
        return _skip("it is a placeholder, which only reserves spare capacity")
    if pod.only_sidecars_run:
        return _evict("its work is done, and only sidecars still run")
    return None


def _daemon(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    """The verdict on a DaemonSet's pod.

    Such a pod never ends by itself, so do-not-disrupt on it means to leave it running.
    """
    if not pod.is_daemon:
        return None
    wanted = _annotation(pod, DS_EVICTION)
    if wanted not in (None, "true", "false"):
        return _unknown_value(pod, DS_EVICTION, "true and false", Action.SKIP)
    if marks.tolerates(pod, marks.TAINT):
        return _skip("its DaemonSet tolerates lastcall's taint, so it would come back")
    if wanted == "false":
        return _skip(f"it is annotated {DS_EVICTION}: false")
    if _annotation(pod, DO_NOT_DISRUPT) == "true":
        return _skip(f"it is annotated {DO_NOT_DISRUPT}")
    if settings.daemonsets == "keep" and wanted is None:
        return _skip("LASTCALL_DAEMONSETS is keep")
    return _evict("it belongs to a DaemonSet")


def _do_not_disrupt(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    value = _annotation(pod, DO_NOT_DISRUPT)
    if value in (None, "false") or DO_NOT_DISRUPT in _marks_of_template(pod):
        return None
    until = spared_until(pod)
    if not until:
        return _unknown_value(pod, DO_NOT_DISRUPT, "true, false and durations such as 1h30m")
    if now >= until:
        return None
    return _wait(f"it is annotated {DO_NOT_DISRUPT}", until=until if until < math.inf else None)


def _safe_to_evict(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    if DO_NOT_EVICT in endless_marks(pod.annotations) - pod.template_marks:
        return _wait(f"it is annotated {DO_NOT_EVICT}")
    value = _annotation(pod, SAFE_TO_EVICT)
    if value is None:
        return None
    if value not in ("true", "false", "on-completion"):
        return _unknown_value(pod, SAFE_TO_EVICT, "true, false and on-completion")
    if value == "true" or SAFE_TO_EVICT in _marks_of_template(pod):
        return None
    if value == "false" and pod.owner_kind and _is_server(pod, settings):
        return None  # It needs that, or cluster-autoscaler would evict it before the hook.
    return _wait(f"it is annotated {SAFE_TO_EVICT}: {value}")


def _session(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    if settings.stop_orphans and now > (shinyproxy.overdue_since(pod) or math.inf):
        return _evict("it is a ShinyProxy orphan, well past its maximum lifetime")
    if shinyproxy.is_app(pod):
        return _wait("it is a ShinyProxy session")
    if any(pod.labels.get(label) == "singleuser-server" for label in _JUPYTERHUB_LABELS):
        return _wait("it is a JupyterHub session")
    if pod.owner_kind == "StatefulSet" and _KUBEFLOW_LABEL in pod.labels:
        return _wait("it is a Kubeflow notebook")
    if settings.session_selector and settings.session_selector.matches(pod.labels):
        return _wait("it matches LASTCALL_SESSION_SELECTOR")
    return None


def _bare(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    """Judges a pod with no owner. Only for such a pod does safe-to-evict: "true" end the wait."""
    if pod.owner_kind:
        return None
    if _annotation(pod, SAFE_TO_EVICT) == "true" and not _is_server(pod, settings):
        return _evict(f"it is annotated {SAFE_TO_EVICT}: true")
    if settings.bare_pods == "wait":
        return _wait("it has no owner to start it again")
    return None


def _operators_server(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    """Decides on a pod whose restartPolicy is Never only because its operator restarts it."""
    if not pod.is_operators:
        return None
    if pod.names_its_node:
        return goes_last(f"its {pod.owner_kind} runs it for this node, so it is stopped last")
    # Policies set that annotation freely, so the pod must also show that it expects a SIGTERM.
    is_prepared = pod.grace > _DEFAULT_GRACE or pod.on_host_network
    if _annotation(pod, SAFE_TO_EVICT) == "true" and is_prepared:
        return _evict(f"it is annotated {SAFE_TO_EVICT}: true")
    return None


def is_work(pod: Pod, settings: Settings, now: float) -> bool:
    """Whether stopping the pod loses unfinished work, such as a Job's, whatever its verdict."""
    if pod.only_sidecars_run or pod.never_started or not pod.owner_kind:
        return False
    return pod.runs_to_completion and not _operators_server(pod, settings, now)


def _work(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    if not (pod.owner_kind and pod.runs_to_completion):
        return None
    if not pod.has_retries:
        return _wait("it runs to completion, and would not be retried", is_work=True)
    if not settings.job_wait:
        return _evict("LASTCALL_JOB_WAIT is 0s, so its work is lost", is_work=True)
    return _wait(
        f"it runs to completion, and gets up to {format_duration(settings.job_wait)}", is_work=True
    )


def _is_server(pod: Pod, settings: Settings) -> bool:
    """Whether the pod is a ShinyProxy server whose sessions end when it stops."""
    return shinyproxy.is_server(pod, settings) and not settings.shinyproxy_sessions_survive


def _depended_on(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    """Judges a pod that is evicted late, because sessions need it or its template asks for that."""
    if _is_server(pod, settings):
        return goes_last("it is a ShinyProxy server, which ends its sessions when it stops", None)
    if marked := _marks_of_template(pod):
        return goes_last(
            f"it never ends, and its template has {min(marked)}, so it is evicted last"
        )
    is_theirs = "jupyterhub" in (pod.labels.get("app"), pod.labels.get("app.kubernetes.io/name"))
    if is_theirs and any(pod.labels.get(key) in _JUPYTERHUB_SERVERS for key in _JUPYTERHUB_LABELS):
        return goes_last(
            "JupyterHub's sessions need it, so it is stopped after the sessions on its node",
            Follows.SESSIONS,
        )
    return None


def _ordinary(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    if not pod.owner_kind:
        return _evict("it has no owner, and LASTCALL_BARE_PODS is evict")
    if pod.owner_kind in _RESTARTING_OWNERS:
        return _evict(f"its {pod.owner_kind} starts it again")
    return _evict(f"only its {pod.owner_kind} decides whether it runs again")


_RULES = (
    _by_the_pod_alone,
    _daemon,
    _do_not_disrupt,
    _safe_to_evict,
    _session,
    _bare,
    _operators_server,
    _work,
    _depended_on,
    _ordinary,
)
