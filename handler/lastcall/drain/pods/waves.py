"""When and in which order a node's pods are stopped. Drains and cluster teardowns both go by it.

Each pod has a stop time, worked back from the deadline so that its grace period fits. Until then it
waits for the earlier waves, its sessions or its PodDisruptionBudget.
"""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Self

from lastcall.drain.model.observed import Observation, Pod
from lastcall.drain.model.plan import Plan, Wait
from lastcall.drain.model.pod_state import Refusal
from lastcall.drain.model.record import Drain, Orders
from lastcall.drain.model.teardown_marker import Marker
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.pods import shinyproxy
from lastcall.drain.pods.verdicts import Action, Follows, Judged, Wave, judge
from lastcall.events import SPOT_NOTICE
from lastcall.settings import Settings

_MARGIN = 10.0
_NOTHING_SEEN = Observation(None)
# How long a budget gets to make room, if it was first asked just before the pod's stop time.
_LONGEST_OFFER = 120.0


@dataclass(frozen=True)
class Hold:
    """The time that a drain has until its deadline.

    Past the deadline, the drain waits only for pods to stop gracefully.
    """

    started_at: float
    deadline: float
    latest: float  # The end of that overtime.
    late_by: float = 0.0  # For how long no pass ran after the deadline.

    @classmethod
    def of(cls, drain: Drain, settings: Settings) -> Self:
        """The drain's hold, with the overtime that the settings and the lifecycle hook allow."""
        overtime = settings.max_overtime if settings.at_deadline == "stop" else 0.0
        begins = (
            max(drain.deadline, drain.progress.overtime_from or 0.0) if overtime else drain.deadline
        )
        latest = max(drain.deadline, min(begins + overtime, drain.ceiling))
        late_by = min(begins, latest) - drain.deadline
        return cls(drain.held_from, drain.deadline, latest, late_by)

    @property
    def length(self) -> float:
        return self.deadline - self.started_at

    @property
    def half_time(self) -> float:
        """The time halfway to the deadline, at which all waits before the evictions end."""
        return self.started_at + self.length / 2

    @property
    def slack(self) -> float:
        """How many seconds late a pod may still be told to stop: half of `MaxOvertime`."""
        return (self.latest - self.deadline + self.late_by) / 2

    def stop_times(self, pods: Sequence[Judged]) -> dict[str, float]:
        """When to stop each pod, by UID, leaving room for its grace period and for later waves."""
        end = self.deadline - min(_MARGIN, self.length / 10)
        # Long grace periods take half of the hold at most, and run on into the overtime. A Spot
        # notice has none, and is too short to share.
        most = max(self.length / 2, SPOT_NOTICE)
        longest = defaultdict[int, float](float)
        for judged in pods:
            wave = judged.verdict.wave
            longest[wave] = max(longest[wave], judged.pod.grace)

        times = {}
        for judged in pods:
            grace = judged.pod.grace
            later = sum(span for wave, span in longest.items() if wave > judged.verdict.wave)
            room = max(0.0, min(later, self.length / 4, (end - grace - self.started_at) / 2))
            times[judged.pod.uid] = max(self.started_at, end - min(grace + room, most))
        return times


class Stop(Enum):
    """How a pod is stopped. Unlike an eviction, a deletion bypasses PodDisruptionBudgets."""

    EVICT = auto()
    DELETE = auto()


@dataclass(frozen=True, kw_only=True)
class Move(Wait):
    """Whether to evict or delete one pod now, and what the drain waits for on its account."""

    stop: Stop | None = None
    forced: bool = False  # Its work or its budget is overruled.


def goes_after_balancers(
    pod: Pod, seen: Observation, settings: Settings, *, has_successor_coming: bool = False
) -> bool:
    """Whether the pod must outlive its node's place in the load balancers.

    That is so if they reach the pod through this very node. For other pods, kube-proxy sends the
    traffic on to other nodes.
    """
    if settings.order == "strict" or pod.is_daemon:
        return True
    if not (pod.ready or pod.on_host_network):
        return False
    if not has_successor_coming and seen.has_cut_off_service(pod):
        return False  # Only a new pod brings the Service back.
    return pod.on_host_network or bool(seen.local_services(pod))


@dataclass(frozen=True)
class PodOrder:
    """Decides for each pod of a node whether to stop it now, and how. It changes nothing."""

    pods: Sequence[Judged]  # Those that block.
    hold: Hold
    settings: Settings
    now: float
    shinyproxy_apps: Sequence[Pod] | None = ()  # None: they could not be listed.
    teardown: Marker | None = None
    seen: Observation = _NOTHING_SEEN
    is_out_of_turn: Callable[[Pod], bool] = lambda pod: False
    # How long before its stop time a Local Service's last pod loses its load balancers, after which
    # no budget can protect it.
    time_to_leave: Callable[[], float] = lambda: 0.0
    refusals: Mapping[str, Refusal] = field(default_factory=dict)  # By UID.
    lingering: Set[str] = frozenset()  # These only run on for their connections, and hold no wave.
    progress_at: float = 0.0
    orders: Orders = field(default_factory=Orders)
    ignores_budgets: bool = False
    keeps_budgets: bool = False  # Only an operator overrules one, as the evictor never would.
    # Corrects a pod's usual stop time.
    moved_stop: Callable[[Judged, float], float] = lambda judged, usual: usual
    longest_hold: Callable[[Pod], float] = lambda pod: math.inf  # By its namespace.
    due_from: float = 0.0  # Until then the node need not go, and no budget is overruled.

    @cached_property
    def stop_times(self) -> dict[str, float]:
        """The latest time to tell each pod to stop, by UID."""
        usual = self.hold.stop_times(self.pods)
        return {
            judged.pod.uid: self.moved_stop(judged, usual[judged.pod.uid]) for judged in self.pods
        }

    def move(self, judged: Judged, after: str | None = None) -> Move:
        """Decides whether to stop the pod now or to wait.

        `after` names something else that the pod waits for, until its stop time at the latest.
        """
        pod = judged.pod
        wave = judged.verdict.wave
        if pod.kill_at is not None:
            return Move(BlockerKind.POD, pod.title, f"{pod.title} to stop", pod.kill_at)
        if wave >= Wave.DAEMONS and self._has_workloads:
            # Not even the deadline takes DNS or log shipping away from a workload.
            return goes_after(pod, "the workloads", None)

        stop_at = self.stop_times[pod.uid]
        if reason := self.reason_to_keep(judged):
            return self._move_kept(judged, reason, stop_at)
        if self._is_left_for_later(judged):
            return left_for_later(pod, judged.verdict.reason, self.due_from)
        if pod.uid not in self.refusals and not self.is_out_of_turn(pod):
            # A server waits for its own sessions only, not for every ownerless pod on the node.
            earlier = any(other < wave and other is not Wave.SESSIONS for other in self._waves)
            # Until the node must go, earlier waves may stay for hours, and no move does harm.
            earlier &= self.now >= self.due_from or wave >= Wave.DAEMONS
            # A pod that has a successor must not hold the surge while another pod is refused.
            earlier &= not (pod.detached and self.refusals)
            leaders = "the pods of earlier waves" if earlier else self._leaders(judged)
            if leaders and not self._has_come(latest := stop_at + self.hold.slack):
                return goes_after(pod, leaders, self._or_deadline(latest))
            if after and not self._has_come(stop_at):
                return goes_after(pod, after, self._or_deadline(stop_at))
        return self._offer(pod, stop_at, forced=False)

    def overruled_at(self, pod: Pod) -> float:
        """When lastcall will delete a pod whose eviction is refused. Infinite for other pods."""
        if (
            pod.uid not in self.refusals
            or self.keeps_budgets
            or self.settings.at_deadline != "stop"
        ):
            return math.inf
        return self._delete_time(pod, self.stop_times[pod.uid])

    def is_kept(self, judged: Judged) -> bool:
        """Whether the pod is left running for what may be hours, as a user's session is."""
        if (
            not judged.pod.is_live
            or self.orders.forces(judged.pod.title)
            or self._has_come(self.stop_times[judged.pod.uid])
        ):
            return False
        follows_sessions = judged.verdict.follows is not None and Wave.SESSIONS in self._waves
        is_left = follows_sessions or self._is_left_for_later(judged)
        return is_left or self.reason_to_keep(judged) is not None

    def _is_left_for_later(self, judged: Judged) -> bool:
        """Whether any move would disturb the pod's users, and its node need not be emptied yet."""
        minds = judged.verdict.follows is not None and not self.orders.forces(judged.pod.title)
        return minds and self.now < self.due_from

    def _leaders(self, judged: Judged) -> str | None:
        """Names the pods that this pod must outlive and that still run, or returns None."""
        follows = judged.verdict.follows
        if follows and Wave.SESSIONS in self._waves:
            return "the sessions"
        if follows is Follows.WORKLOADS and any(
            other.is_workload and other.verdict.follows is not follows for other in self._leading
        ):
            return "the other workloads"
        return None

    @cached_property
    def _waves(self) -> set[Wave]:
        return {judged.verdict.wave for judged in self._leading}

    @cached_property
    def _leading(self) -> list[Judged]:
        return [judged for judged in self.pods if judged.pod.uid not in self.lingering]

    @cached_property
    def _has_workloads(self) -> bool:
        return any(judged.is_workload for judged in self.pods)

    def _has_come(self, moment: float) -> bool:
        return self.settings.at_deadline == "stop" and self.now >= moment

    def _or_deadline(self, moment: float) -> float:
        return moment if self.settings.at_deadline == "stop" else self.hold.deadline

    def reason_to_keep(self, judged: Judged) -> str | None:
        """Why the pod is left running, for its own work or for its users' sessions, or None."""
        if self.teardown and (needed := self.teardown.reason_to_keep(judged.pod, self.now)):
            return needed
        if judged.verdict.waits:
            return judged.verdict.reason
        if not judged.verdict.is_shinyproxy_server or judged.pod.is_relabelled:
            return None  # No session can reach an unlisted one.
        if self.shinyproxy_apps is None:
            return f"{judged.verdict.reason} (they cannot be listed)"
        sessions = sum(
            shinyproxy.may_serve(judged.pod, app)
            and not shinyproxy.is_shared(app)
            and judge(app, self.settings, self.now).action is Action.WAIT
            and (app.kill_at is None or self.now < app.kill_at)
            for app in self.shinyproxy_apps
        )
        return f"{judged.verdict.reason} ({sessions} running)" if sessions else None

    def _move_kept(self, judged: Judged, reason: str, stop_at: float) -> Move:
        pod = judged.pod
        # A server deletes its sessions with no grace period, so those beside it go first.
        if judged.verdict.wave is Wave.SERVERS and Wave.SESSIONS in self._waves:
            is_due = pod.title in self.orders.forcing_pods or self._has_come(
                stop_at + self.hold.slack
            )
        else:
            is_due = self.orders.forces(pod.title) or self._has_come(stop_at)
        if not is_due and judged.verdict.is_work and pod.has_retries:
            until = min(self._or_deadline(stop_at), judged.verdict.until or stop_at)
            return Move(BlockerKind.WORK, pod.title, f"{pod.title}: {reason}", until)
        if not is_due:
            ends = self._or_deadline(stop_at) if stop_at <= self.hold.latest else None
            return Move(
                BlockerKind.SESSION, pod.title, f"{pod.title}: {reason}", ends, cause=reason
            )
        # Nothing replaces it, so no budget could ever make room.
        if not pod.owner_kind and not self.keeps_budgets:
            return stopping(pod, Stop.DELETE, forced=True)
        return self._offer(pod, stop_at, forced=True)

    def _offer(self, pod: Pod, stop_at: float, *, forced: bool) -> Move:
        """Evicts the pod. Only a refused eviction leads to a deletion."""
        refusal = self.refusals.get(pod.uid)
        if not refusal:
            return stopping(pod, Stop.EVICT, forced=forced)
        delete_at = self._delete_time(pod, stop_at)
        if self.ignores_budgets:
            return stopping(pod, Stop.DELETE, forced=forced)
        is_due = self._has_come(delete_at) and not self.keeps_budgets
        if self.orders.forces(pod.title) or self.orders.forcing_budgets or is_due:
            return stopping(pod, Stop.DELETE, forced=True)
        is_idle = self.seen.surroundings_of(pod).has_idle_budget
        is_unready = not pod.ready or (pod.is_gated and is_idle)
        if is_unready and refusal.by.is_budget and not self.keeps_budgets:
            # Its budget protects nothing after minutes of failing, or at once if it needs no pod.
            since = min(pod.unready_since or self.now, refusal.since)
            gives_way_at = max(
                since + (0 if is_idle else self.settings.unready_wait), self.due_from
            )
            if self._has_come(gives_way_at):
                return stopping(pod, Stop.DELETE, forced=forced)
            text = f"{pod.title} to become ready: {refusal.cause}"
            until = min(self._or_deadline(gives_way_at), stop_at)
            return Move(BlockerKind.TURN, pod.title, text, until, stop=Stop.EVICT, forced=forced)
        return Move(
            BlockerKind.REFUSAL,
            pod.title,
            f"{pod.title}: {refusal.cause}",
            None if self.keeps_budgets else self._or_deadline(delete_at),
            stop=Stop.EVICT,
            forced=forced,
            cause=refusal.cause,
            refuser=refusal.by.title,
        )

    def _delete_time(self, pod: Pod, stop_at: float) -> float:
        """When a pod whose eviction is refused is deleted.

        A PodDisruptionBudget that was first asked late gets extra time for as long as it lets pods
        go.
        """
        offer = min(_LONGEST_OFFER, self.hold.length / 4)
        asked_at = self.refusals[pod.uid].since
        if self.seen.is_stranded(pod) and (lead := self.time_to_leave()):
            stop_at = max(stop_at - lead, self.hold.half_time, self.due_from)
        elif asked_at + offer > stop_at:
            stop_at = min(max(asked_at, self.progress_at) + offer, stop_at + self.hold.slack)
        limit = self.longest_hold(pod)
        if self.settings.budget_wait is not None:
            limit = min(limit, self.settings.budget_wait)
        return min(stop_at, max(asked_at, self.due_from) + limit)


def left_for_later(pod: Pod, reason: str, until: float) -> Move:
    """The decision to leave a pod running until its node must be emptied."""
    return Move(BlockerKind.LATER, pod.title, f"{pod.title}: {reason}", until)


def goes_after(pod: Pod, after: str, until: float | None) -> Move:
    """The decision that a pod waits for its turn, which comes after what `after` names."""
    return Move(BlockerKind.TURN, pod.title, f"{pod.title}, which goes after {after}", until)


def stopping(pod: Pod, how: Stop, *, forced: bool) -> Move:
    """The decision to evict or delete a pod now."""
    return Move(BlockerKind.POD, pod.title, f"{pod.title} to stop", stop=how, forced=forced)


class Allowances:
    """Shares each workload's surge and each budget's room among the drains of one pass.

    The drains all plan from the same reading, so each drain alone would take all the room.
    """

    def __init__(self) -> None:
        self._used = Counter[str]()
        self._lock = threading.Lock()

    def trim(self, plan: Plan) -> None:
        """Drops the plan's writes that would exceed a limit that earlier drains have used up."""
        with self._lock:
            plan.share(self._used)
