"""The order in which pods are stopped. Drains and teardowns both go by it."""

import math
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from lastcall.drain.model.observed import LocalService, Observation, Pod
from lastcall.drain.model.plan import Wait
from lastcall.drain.model.pod_state import Refusal
from lastcall.drain.model.record import Orders
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.pods import shinyproxy
from lastcall.drain.pods.stop_times import Hold
from lastcall.drain.pods.verdicts import Action, Follows, Judged, Wave, judge
from lastcall.settings import Settings

# How long a budget gets to make room, if it was first asked just before the pod's stop time.
_LONGEST_OFFER = 120.0


class Stop(Enum):
    EVICT = auto()
    DELETE = auto()


@dataclass(frozen=True, kw_only=True)
class Move(Wait):
    """The wait for one pod, with what to do about the pod now."""

    stop: Stop | None = None
    forced: bool = False  # Its work or its budget is overruled.


def goes_after_balancers(
    pod: Pod, seen: Observation, settings: Settings, *, has_successor_coming: bool = False
) -> bool:
    """Whether the pod takes traffic on this very node. For others, kube-proxy sends it on."""
    if settings.order == "strict" or pod.is_daemon:
        return True
    services = [service for service in seen.services if service.selects(pod)]
    if not pod.ready and not pod.on_host_network:
        return False
    if not has_successor_coming and any(is_cut_off(service, seen) for service in services):
        return False  # Only a new pod brings the Service back.
    return bool(services) or pod.on_host_network


def is_cut_off(service: LocalService, seen: Observation) -> bool:
    """Whether the label takes it down. A replica on a leaving node with no label keeps it up."""
    return service.stranded_on(seen.leaving - seen.still_open)


@dataclass(frozen=True)
class PodOrder:
    """Answers questions, and changes nothing."""

    pods: Sequence[Judged]  # Those that block.
    hold: Hold
    settings: Settings
    now: float
    shinyproxy_apps: Sequence[Pod] | None = ()  # None: they could not be listed.
    still_needed: Callable[[Pod], str | None] = lambda pod: None
    has_idle_budget: Callable[[Pod], bool] = lambda pod: False  # One that needs no healthy pod.
    goes_out_of_turn: Callable[[Pod], bool] = lambda pod: False
    # How long before its stop time a pod loses its way in, after which no budget can protect it.
    cut_off_by: Callable[[Pod], float] = lambda pod: 0.0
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
        usual, moved = self.hold.stop_times(self.pods), self.moved_stop
        return {judged.pod.uid: moved(judged, usual[judged.pod.uid]) for judged in self.pods}

    def move(self, judged: Judged, after: str | None = None) -> Move:
        """What to do about the pod now. It also waits for `after`, but not past its stop time."""
        pod, wave = judged.pod, judged.verdict.wave
        if pod.kill_at is not None:
            return Move(BlockerKind.POD, pod.title, f"{pod.title} to stop", pod.kill_at)
        if wave >= Wave.DAEMONS and self._has_workloads:
            # Not even the deadline takes DNS or log shipping away from a workload.
            return _turn(pod, "the workloads", None)

        stop_at = self.stop_times[pod.uid]
        if reason := self.reason_to_keep(judged):
            return self._move_kept(judged, reason, stop_at)
        if self._is_left_for_later(judged):
            return later(pod, judged.verdict.reason, self.due_from)
        if pod.uid not in self.refusals and not self.goes_out_of_turn(pod):
            # A server waits for its own sessions only, not for every ownerless pod on the node.
            earlier = any(other < wave and other is not Wave.SESSIONS for other in self._waves)
            # Until the node must go, earlier waves may stay for hours, and no move does harm.
            earlier &= self.now >= self.due_from or wave >= Wave.DAEMONS
            # One that has a successor must not hold the surge while another pod is refused.
            earlier &= not (pod.detached and self.refusals)
            if earlier and not self._has_come(latest := stop_at + self.hold.slack):
                return _turn(pod, "the pods of earlier waves", self._or_deadline(latest))
            leaders = self._leaders(judged)
            if leaders and not self._has_come(latest := stop_at + self.hold.slack):
                return _turn(pod, leaders, self._or_deadline(latest))
            if after and not self._has_come(stop_at):
                return _turn(pod, after, self._or_deadline(stop_at))
        return self._offer(pod, stop_at, forced=False)

    def overruled_at(self, pod: Pod) -> float:
        """When a pod whose eviction is refused will be deleted. Never, for any other."""
        if (
            pod.uid not in self.refusals
            or self.keeps_budgets
            or self.settings.at_deadline != "stop"
        ):
            return math.inf
        return self._delete_time(pod, self.stop_times[pod.uid])

    def is_kept(self, judged: Judged) -> bool:
        """Whether the pod is left running for what may be hours."""
        if (
            not judged.pod.is_live
            or self._is_forced(judged.pod)
            or self._has_come(self.stop_times[judged.pod.uid])
        ):
            return False
        follows_sessions = judged.verdict.follows is not None and Wave.SESSIONS in self._waves
        is_left = follows_sessions or self._is_left_for_later(judged)
        return is_left or self.reason_to_keep(judged) is not None

    def _is_left_for_later(self, judged: Judged) -> bool:
        """Whether it is a pod whose owner or users mind any move, on a node that need not go."""
        minds = judged.verdict.follows is not None and not self._is_forced(judged.pod)
        return minds and self.now < self.due_from

    def _is_forced(self, pod: Pod) -> bool:
        return self.orders.forcing or pod.title in self.orders.forcing_pods

    def _leaders(self, judged: Judged) -> str | None:
        """What a pod that follows others still goes after."""
        follows = judged.verdict.follows
        if follows is not None and Wave.SESSIONS in self._waves:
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
        """Why a pod is left alone for its own sake, or for its sessions'."""
        if needed := self.still_needed(judged.pod):
            return needed
        if judged.verdict.action is Action.WAIT:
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
            is_due = self._is_forced(pod) or self._has_come(stop_at)
        if not is_due and judged.verdict.is_work and pod.has_retries:
            until = min(self._or_deadline(stop_at), judged.verdict.until or stop_at)
            return Move(BlockerKind.WORK, pod.title, f"{pod.title}: {reason}", until)
        if not is_due:
            ends = self._or_deadline(stop_at) if stop_at <= self.hold.latest else None
            return Move(
                BlockerKind.SESSION, pod.title, f"{pod.title}: {reason}", ends, cause=reason
            )
        # Nothing replaces it, so no budget could ever make room.
        if pod.owner_kind is None and not self.keeps_budgets:
            return _stop(pod, Stop.DELETE, forced=True)
        return self._offer(pod, stop_at, forced=True)

    def _offer(self, pod: Pod, stop_at: float, *, forced: bool) -> Move:
        """Evicts the pod. Only a refused eviction leads to a deletion."""
        refusal = self.refusals.get(pod.uid)
        if refusal is None:
            return _stop(pod, Stop.EVICT, forced=forced)
        delete_at = self._delete_time(pod, stop_at)
        if self.ignores_budgets:
            return _stop(pod, Stop.DELETE, forced=forced)
        is_due = self._has_come(delete_at) and not self.keeps_budgets
        if self._is_forced(pod) or self.orders.forcing_budgets or is_due:
            return _stop(pod, Stop.DELETE, forced=True)
        is_unready = not pod.ready or (pod.is_gated and self.has_idle_budget(pod))
        if is_unready and refusal.by.is_budget and not self.keeps_budgets:
            return self._move_unready(pod, forced=forced)
        text = f"{pod.title}: {refusal.cause}"
        until = None if self.keeps_budgets else self._or_deadline(delete_at)
        return Move(
            BlockerKind.REFUSAL,
            pod.title,
            text,
            until,
            stop=Stop.EVICT,
            forced=forced,
            cause=refusal.cause,
            refuser=refusal.by.title,
        )

    def _move_unready(self, pod: Pod, *, forced: bool) -> Move:
        """Deletes an unready pod once its budget protects nothing.

        That is after minutes of failing, or at once if the pod would be evicted when it is ready.
        """
        since = min(pod.unready_since or self.now, self.refusals[pod.uid].since)
        wait = 0 if self.has_idle_budget(pod) else self.settings.unready_wait
        gives_way_at = max(since + wait, self.due_from)
        if self._has_come(gives_way_at):
            return _stop(pod, Stop.DELETE, forced=forced)
        text = f"{pod.title} to become ready: {self.refusals[pod.uid].cause}"
        until = min(self._or_deadline(gives_way_at), self.stop_times[pod.uid])
        return Move(BlockerKind.TURN, pod.title, text, until, stop=Stop.EVICT, forced=forced)

    def _delete_time(self, pod: Pod, stop_at: float) -> float:
        """When a refused pod is deleted. A budget asked late has its say while it lets pods go."""
        offer = min(_LONGEST_OFFER, self.hold.length / 4)
        asked_at = self.refusals[pod.uid].since
        if lead := self.cut_off_by(pod):
            stop_at = max(stop_at - lead, self.hold.half_time, self.due_from)
        elif asked_at + offer > stop_at:
            stop_at = min(max(asked_at, self.progress_at) + offer, stop_at + self.hold.slack)
        limit = self.longest_hold(pod)
        if self.settings.budget_wait is not None:
            limit = min(limit, self.settings.budget_wait)
        return min(stop_at, max(asked_at, self.due_from) + limit)


def later(pod: Pod, reason: str, until: float) -> Move:
    return Move(BlockerKind.LATER, pod.title, f"{pod.title}: {reason}", until)


def deletion(pod: Pod) -> Move:
    """Past its budget."""
    return _stop(pod, Stop.DELETE, forced=True)


def _turn(pod: Pod, after: str, until: float | None) -> Move:
    return Move(BlockerKind.TURN, pod.title, f"{pod.title}, which goes after {after}", until)


def _stop(pod: Pod, how: Stop, *, forced: bool) -> Move:
    return Move(BlockerKind.POD, pod.title, f"{pod.title} to stop", stop=how, forced=forced)
