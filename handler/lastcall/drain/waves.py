"""The order in which pods are stopped. Drains and teardowns both go by it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from lastcall.drain import shinyproxy
from lastcall.drain.deadline import Hold
from lastcall.drain.observed import Observation, Pod
from lastcall.drain.record import BlockerKind
from lastcall.drain.residents import Judged
from lastcall.drain.verdicts import Action, Wave, judge
from lastcall.settings import Settings

# How long a budget gets to make room, if it was first asked just before the pod's stop time.
_LONGEST_OFFER = 120.0


class Stop(Enum):
    EVICT = auto()
    DELETE = auto()


@dataclass(frozen=True)
class Move:
    """What to do about one pod now, and how to describe the wait for it."""

    kind: BlockerKind
    text: str
    until: float | None = None
    stop: Stop | None = None
    forced: bool = False  # Its work or its budget is overruled.


def goes_after_balancers(pod: Pod, seen: Observation, settings: Settings) -> bool:
    """Whether the pod takes traffic on this very node. For others, kube-proxy sends it on."""
    if settings.order == "strict" or pod.is_daemon:
        return True
    services = [service for service in seen.services if service.selects(pod)]
    if any(service.stranded_on(seen.leaving) for service in services):
        return False  # The label has taken the Service down. Only a new pod brings it back.
    return bool(services) or pod.on_host_network


@dataclass(frozen=True)
class PodOrder:
    """Answers questions, and changes nothing."""

    pods: Sequence[Judged]  # Those that block.
    hold: Hold
    settings: Settings
    now: float
    shinyproxy_apps: Sequence[Pod] | None = ()  # None: they could not be listed.
    still_needed: Callable[[Pod], str | None] = lambda pod: None
    refusals: Mapping[str, str] = field(default_factory=dict)
    refused_since: Mapping[str, float] = field(default_factory=dict)
    progress_at: float = 0.0
    forcing: bool = False
    ignores_budgets: bool = False

    @cached_property
    def stop_times(self) -> dict[str, float]:
        return self.hold.stop_times(self.pods)

    def move(self, judged: Judged, after: str | None = None) -> Move:
        """`after` is what else the pod should wait for. Its stop time ends that wait."""
        pod, wave = judged.pod, judged.verdict.wave
        if pod.kill_at is not None:
            return Move(BlockerKind.POD, f"{pod.title} to stop", pod.kill_at)
        if wave >= Wave.DAEMONS and min(self._waves) < Wave.DAEMONS:
            # Not even the deadline takes DNS or log shipping away from a workload.
            return _turn(pod, "the workloads", None)

        stop_at = self.stop_times[pod.uid]
        if reason := self._reason_to_keep(judged):
            return self._move_kept(judged, reason, stop_at)
        if pod.uid not in self.refusals:
            # A server waits for its own sessions only, not for every ownerless pod on the node.
            earlier = any(other < wave and other is not Wave.SESSIONS for other in self._waves)
            if earlier and not self._has_come(latest := stop_at + self.hold.slack):
                return _turn(pod, "the pods of earlier waves", self._or_deadline(latest))
            if after and not self._has_come(stop_at):
                return _turn(pod, after, self._or_deadline(stop_at))
        return self._offer(pod, stop_at, forced=False)

    @cached_property
    def _waves(self) -> set[Wave]:
        return {judged.verdict.wave for judged in self.pods}

    def _has_come(self, moment: float) -> bool:
        return self.settings.at_deadline == "stop" and self.now >= moment

    def _or_deadline(self, moment: float) -> float:
        return moment if self.settings.at_deadline == "stop" else self.hold.deadline

    def _reason_to_keep(self, judged: Judged) -> str | None:
        """Why a pod is left alone for what may be hours."""
        if needed := self.still_needed(judged.pod):
            return needed
        if judged.verdict.action is Action.WAIT:
            return judged.verdict.reason
        if judged.verdict.wave is not Wave.SERVERS:
            return None
        if self.shinyproxy_apps is None:
            return f"{judged.verdict.reason} (they cannot be listed)"
        sessions = sum(
            shinyproxy.may_serve(judged.pod, app)
            and judge(app, self.settings, self.now).action is Action.WAIT
            and (app.kill_at is None or self.now < app.kill_at)
            for app in self.shinyproxy_apps
        )
        return f"{judged.verdict.reason} ({sessions} running)" if sessions else None

    def _move_kept(self, judged: Judged, reason: str, stop_at: float) -> Move:
        pod = judged.pod
        # A server deletes its sessions with no grace period, so those beside it go first.
        if judged.verdict.wave is Wave.SERVERS and Wave.SESSIONS in self._waves:
            is_due = self._has_come(stop_at + self.hold.slack)
        else:
            is_due = self.forcing or self._has_come(stop_at)
        if not is_due:
            return Move(BlockerKind.SESSION, f"{pod.title}: {reason}", self._or_deadline(stop_at))
        if pod.owner_kind is None:  # Nothing replaces it, so no budget could ever make room.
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
        if self.forcing or self._has_come(delete_at):
            return _stop(pod, Stop.DELETE, forced=True)
        until = self._or_deadline(delete_at)
        return Move(BlockerKind.REFUSAL, f"{pod.title}: {refusal}", until, Stop.EVICT, forced)

    def _delete_time(self, pod: Pod, stop_at: float) -> float:
        """A budget that was asked late keeps its say for as long as it lets pods go."""
        offer = min(_LONGEST_OFFER, self.hold.length / 4)
        asked_at = self.refused_since.get(pod.uid, self.hold.started_at)
        if asked_at + offer <= stop_at:
            return stop_at
        return min(max(asked_at, self.progress_at) + offer, stop_at + self.hold.slack)


def _turn(pod: Pod, after: str, until: float | None) -> Move:
    return Move(BlockerKind.TURN, f"{pod.title}, which goes after {after}", until)


def _stop(pod: Pod, how: Stop, *, forced: bool) -> Move:
    return Move(BlockerKind.POD, f"{pod.title} to stop", None, how, forced)
