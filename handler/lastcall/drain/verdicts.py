"""Gives each pod its rule. The first rule in `_RULES` that has an answer wins."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum, StrEnum

from lastcall.drain import marks, shinyproxy
from lastcall.drain.observed import Pod
from lastcall.durations import parse_duration
from lastcall.settings import Settings

OVERRIDE = "lastcall/drain"
STOP_AT = "lastcall/stop-at"
MIRROR = "kubernetes.io/config.mirror"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DS_EVICTION = "cluster-autoscaler.kubernetes.io/enable-ds-eviction"
ANNOTATIONS_READ = frozenset(
    {OVERRIDE, STOP_AT, MIRROR, DO_NOT_DISRUPT, SAFE_TO_EVICT, DS_EVICTION}
    | {shinyproxy.REALM, shinyproxy.CREATED, shinyproxy.MAX_LIFETIME}
)
_JUPYTERHUB_LABELS = ("component", "app.kubernetes.io/component")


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


@dataclass(frozen=True)
class Verdict:
    action: Action
    reason: str
    wave: Wave = Wave.ORDINARY
    until: float | None = None  # When this verdict gives way to another.
    warning: str = ""


def judge(pod: Pod, settings: Settings, now: float) -> Verdict:
    verdict = next(found for rule in _RULES if (found := rule(pod, settings, now)))
    if pod.is_daemon:
        return replace(verdict, wave=Wave.CRITICAL_DAEMONS if pod.critical else Wave.DAEMONS)
    if verdict.action is Action.WAIT:
        return replace(verdict, wave=Wave.SESSIONS)
    if verdict.wave is Wave.ORDINARY and pod.critical:
        return replace(verdict, wave=Wave.CRITICAL)
    return verdict


def _annotation(pod: Pod, key: str) -> str | None:
    value = pod.annotations.get(key)
    return None if value is None else value.strip().lower()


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


def _daemon(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    """A DaemonSet's pod never ends by itself, so "do not disturb" means "leave it running"."""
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
    if value in (None, "false"):
        return None
    verdict = Verdict(Action.WAIT, f"it is annotated {DO_NOT_DISRUPT}")
    if value == "true":
        return verdict
    try:
        duration = parse_duration(value or "")
    except ValueError:
        return _unknown_value(pod, DO_NOT_DISRUPT, "true, false and durations such as 1h30m")
    if pod.started_at is None:
        return verdict
    until = pod.started_at + duration
    return replace(verdict, until=until) if now < until else None


def _safe_to_evict(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    value = _annotation(pod, SAFE_TO_EVICT)
    if value is None:
        return None
    if value not in ("true", "false", "on-completion"):
        return _unknown_value(pod, SAFE_TO_EVICT, "true, false and on-completion")
    if value == "true" and _server(pod, settings, now):
        return None  # Often set only to allow an emptyDir. It says nothing of the sessions.
    action = Action.EVICT if value == "true" else Action.WAIT
    return Verdict(action, f"it is annotated {SAFE_TO_EVICT}: {value}")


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
    if settings.session_selector and settings.session_selector.matches(pod.labels):
        return Verdict(Action.WAIT, "it matches LASTCALL_SESSION_SELECTOR")
    return None


def _bare(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    if pod.owner_kind is None and settings.bare_pods == "wait":
        return Verdict(Action.WAIT, "it has no owner to start it again")
    return None


def _server(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    if shinyproxy.is_server(pod, settings) and not settings.shinyproxy_sessions_survive:
        reason = "it is a ShinyProxy server, which ends its sessions when it stops"
        return Verdict(Action.EVICT, reason, Wave.SERVERS)
    return None


def _ordinary(pod: Pod, settings: Settings, now: float) -> Verdict | None:
    if pod.owner_kind is None:
        return Verdict(Action.EVICT, "it has no owner, and LASTCALL_BARE_PODS is evict")
    return Verdict(Action.EVICT, f"its {pod.owner_kind} starts it again elsewhere")


_RULES: tuple[Callable[[Pod, Settings, float], Verdict | None], ...] = (
    _finished,
    _mirror,
    _override,
    _daemon,
    _do_not_disrupt,
    _safe_to_evict,
    _orphan,
    _session,
    _bare,
    _server,
    _ordinary,
)
