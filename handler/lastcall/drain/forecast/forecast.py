"""What a drain that began now would wait for, and for how long.

It runs the drain's own stages, on an imagined node that does as they ask.
"""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace

from lastcall.drain.balancers import memberships, search
from lastcall.drain.departure import closing
from lastcall.drain.forecast.imagined_cluster import ELSEWHERE, USUAL_PACE, ImaginedCluster, Pace
from lastcall.drain.model import marks
from lastcall.drain.model.observed import (
    Balancer,
    Budget,
    Observation,
    Pod,
    Reading,
    TargetHealth,
    TargetState,
)
from lastcall.drain.model.plan import Change, Plan, PodStep
from lastcall.drain.model.pod_state import Refuser
from lastcall.drain.model.record import Disruption, Drain
from lastcall.drain.model.words import BlockerKind, MembershipState
from lastcall.drain.outcome import endings, tracking
from lastcall.drain.pods import judging
from lastcall.drain.pods.verdicts import Action, Follows, Judged, Verdict
from lastcall.drain.pods.waves import goes_after_balancers
from lastcall.drain.stages import make_plan
from lastcall.settings import Settings

_MOST_ROUNDS = 200  # With no time passing, so that a forecast always ends.


@dataclass(frozen=True)
class PodForecast:
    pod: Pod
    verdict: Verdict
    after_balancers: bool
    blocker: str  # Why it may hold the node to the deadline.
    replaced: bool = False  # It gets a successor first.
    is_refused: bool = False  # Its blocker is a budget.


@dataclass(frozen=True)
class Forecast:
    drain: Drain
    pods: list[PodForecast]
    warnings: list[str]
    hold: float  # If nothing blocks, and each pod takes its whole grace period.
    longest_hold: float  # If budgets do not give way, and sessions and work do not end.
    disruptions: list[Disruption] = field(default_factory=list)
    emptying: float = 0.0  # The part of `hold` until only daemons are left.

    @property
    def blockers(self) -> list[str]:
        return [
            f"{forecast.pod.title}: {forecast.blocker}"
            for forecast in self.pods
            if forecast.blocker
        ]

    def count(self, action: Action) -> int:
        return sum(forecast.verdict.action is action for forecast in self.pods)


def forecast(
    drain: Drain,
    seen: Observation,
    budgets: Sequence[Budget],
    settings: Settings,
    now: float,
    pace: Pace = USUAL_PACE,
) -> Forecast:
    seen = replace(seen, still_open=frozenset(), queued=False)  # It waits for no other drain.
    imagined = unblocked = _ImaginedDrain(drain, seen, budgets, settings, now, pace)
    if imagined.held_by_budgets:
        unblocked = _ImaginedDrain(drain, seen, None, settings, now, pace)
    replaced = imagined.replaced
    judged = sorted(
        judging.judge_all(drain, seen.pods, settings, now),
        key=lambda judged: (
            judged.verdict.wave if judged.blocks else math.inf,
            judged.verdict.follows is Follows.WORKLOADS,
            judged.pod.title,
        ),
    )
    pods = [
        PodForecast(
            entry.pod,
            entry.verdict,
            entry.verdict.action is Action.EVICT
            and goes_after_balancers(
                entry.pod, seen, settings, has_successor_coming=entry.pod.uid in replaced
            ),
            imagined.kept.get(entry.pod.title) or imagined.held_by_budgets.get(entry.pod.title, ""),
            entry.pod.uid in replaced,
            entry.pod.title in imagined.held_by_budgets,
        )
        for entry in judged
    ]
    has_work = any(
        entry.verdict.is_work and entry.verdict.action is Action.WAIT for entry in judged
    )
    open_end = math.inf if imagined.kept else unblocked.now + settings.job_wait * has_work
    untimed_budgets = () if pace.pod_start else budgets
    return Forecast(
        drain,
        pods,
        _warnings(seen, judged, untimed_budgets, replaced) + imagined.warnings,
        unblocked.now - now,
        max(imagined.now - now, min(open_end - now, drain.deadline - drain.started_at)),
        imagined.disruptions,
        unblocked.emptied_at - now,
    )


class _ImaginedDrain:
    """Pods start and stop at the given pace, open waits end at once, and only budgets refuse."""

    def __init__(
        self,
        drain: Drain,
        seen: Observation,
        budgets: Sequence[Budget] | None,
        settings: Settings,
        now: float,
        pace: Pace,
    ) -> None:
        self.now = now
        self.kept: dict[str, str] = {}  # The pods that a real drain would wait for, with why.
        self.held_by_budgets: dict[str, str] = {}  # Likewise.
        self.replaced: set[str] = set()
        self._drain = drain.model_copy(deep=True)
        self._cluster = ImaginedCluster(seen, budgets, pace, now)
        self._settings = settings
        self._has_ways_in = False
        self._play()

    @property
    def disruptions(self) -> list[Disruption]:
        return self._drain.disruptions

    @property
    def emptied_at(self) -> float:
        return self._drain.progress.workloads_gone_at or self.now

    @property
    def warnings(self) -> list[str]:
        return [entry.text for entry in self._drain.timeline if entry.reason == "MissingRights"]

    def _play(self) -> None:
        cluster, rounds = self._cluster, 0
        while not (plan := make_plan(self._drain, cluster.seen, self._settings, self.now)).release:
            has_moved = self._apply(plan) | self._end_open_waits(plan) | self._leave_balancers()
            rounds = rounds + 1 if has_moved else _MOST_ROUNDS
            if rounds >= _MOST_ROUNDS and self._waits_for_ever():
                break
            if rounds >= _MOST_ROUNDS:
                self.now, rounds = self._next_change(plan), 0
                self._leave_balancers()
            cluster.settle(self.now)
        for blocker in self._drain.blockers:  # Those that the deadline found.
            for pod in cluster.seen.pods:
                if pod.title == blocker.subject and (refusal := self._drain.state_of(pod).refusal):
                    self.held_by_budgets[pod.title] = refusal.cause

    def _waits_for_ever(self) -> bool:
        """Whether the gate has let go, and nothing moves. It never overrules a budget."""
        is_moving = any(moment > self.now for moment in self._cluster.turning_points)
        is_late = (
            self._drain.departure.sole_evictor is not None and self.now >= self._drain.deadline
        )
        return is_late and not is_moving

    def _apply(self, plan: Plan) -> bool:
        """Carries the plan out, and says whether anything has changed."""
        drain, cluster, now = self._drain, self._cluster, self.now
        refused_before = [refusal.since for refusal in drain.refusals]
        if plan.node is not None:
            node = marks.with_marks(plan.node, plan.marks)
            closing.record_marks(drain, node, now)
            cluster.seen = replace(cluster.seen, node=node)
        changes = list(filter(self._change, plan.changes))
        for pod in plan.delete:
            state = drain.state_of(pod)
            if state.refusal is None:
                self.kept[pod.title] = "the hold is too short to wait for it"
            elif state.is_to_be_forced:
                self.held_by_budgets[pod.title] = state.refusal.cause
            self._stop(pod)
        evicted = [self._stop(pod) for pod in plan.evict if self._is_allowed(pod)]
        has_news = [refusal.since for refusal in drain.refusals] != refused_before
        return bool(plan.marks or changes or plan.delete or evicted or has_news)

    def _change(self, change: Change) -> bool:
        drain, pod, now = self._drain, change.pod, self.now
        if change.step in (PodStep.TELL_OPERATOR, PodStep.RENEW_SPARING):
            return False
        if change.asks or change.step is PodStep.ASK:
            if not self._is_allowed(pod):
                return False
            tracking.allowed_to_stop(drain, pod, now)
        self._cluster.change(change)
        if change.step is PodStep.DETACH:
            self.replaced.add(pod.uid)
        elif change.step is PodStep.UNLIST:
            tracking.record_unlisting(drain, change, now)
        elif change.step is PodStep.RELIST:
            tracking.end_unlisting(drain, pod, now)
        return change.step is not PodStep.ASK

    def _is_allowed(self, pod: Pod) -> bool:
        if refusal := self._cluster.refusal(pod):
            budget = Refuser(is_budget=True)
            tracking.refused(self._drain, pod, refusal, self.now, by=budget, answered=True)
        return refusal is None

    def _stop(self, pod: Pod) -> Pod:
        self._cluster.stop(pod, self.now)
        endings.stopped(self._drain, pod, "Stopped", self.now)
        return pod

    def _end_open_waits(self, plan: Plan) -> bool:
        """Ends the waits for sessions and replacements, whose length nobody can tell."""
        cluster, has_ended = self._cluster, False
        awaited = {
            judged.pod.title: judged.pod
            for judged in self._judged()
            if judged.verdict.action is Action.WAIT
        }
        if self._drain.departure.has_fixed_end:
            return False  # That ends them soon enough.
        for blocker in plan.blockers:
            if blocker.kind in (BlockerKind.SESSION, BlockerKind.WORK):
                if blocker.kind is BlockerKind.SESSION:
                    self.kept[blocker.subject] = blocker.cause
                if pod := awaited.get(blocker.subject):
                    cluster.remove(pod)
                else:  # A server or a controller, which is then free.
                    cluster.seen = replace(cluster.seen, shinyproxy_apps=(), teardown=None)
                has_ended = True
            elif blocker.kind is BlockerKind.REPLACEMENT and not (
                plan.changes or self._has_ways_in
            ):
                cluster.give_ways_in()
                self._relieve_balancers()
                has_ended = self._has_ways_in = True
        return has_ended

    def _relieve_balancers(self) -> None:
        """Gives each a healthy target on a node that stays."""
        drain = self._drain
        for key, membership in drain.balancers.items():
            if membership.last_healthy and membership.state == MembershipState.REGISTERED:
                targets = tuple(
                    TargetState(instance, target, TargetHealth.HEALTHY)
                    for instance in (drain.instance_id, ELSEWHERE)
                    for target in membership.targets
                )
                reading = Reading(
                    Balancer(key, membership.name, membership.kind), targets, self.now
                )
                memberships.take_reading(drain, reading, (drain.instance_id,), self._settings)

    def _judged(self) -> list[Judged]:
        return judging.judge_all(self._drain, self._cluster.seen.pods, self._settings, self.now)

    def _leave_balancers(self) -> bool:
        """Moves each target on, whether we or a controller would. Says if any has moved."""
        drain, moved = self._drain, False
        search.record_progress(drain, (), frozenset(), self.now, "")
        for key, membership in drain.balancers.items():
            if membership.state == MembershipState.REGISTERED:
                if drain.closing.labelled_at or drain.instance.node_absent:
                    memberships.deregistered(drain, membership, self.now)
                    moved = True
            elif self.now >= (membership.began_before or 0) + (membership.delay or 0):
                moved |= membership.state != MembershipState.LEFT
                reading = Reading(Balancer(key, membership.name, membership.kind), (), self.now)
                memberships.take_reading(drain, reading, (), self._settings)
        return moved

    def _next_change(self, plan: Plan) -> float:
        times = [
            self._drain.deadline,
            *plan.turning_points,
            *self._cluster.turning_points,
            *(blocker.until or 0.0 for blocker in plan.blockers),
        ]
        return min((moment for moment in times if moment > self.now), default=self.now + 1)


def _warnings(
    seen: Observation, judged: Sequence[Judged], budgets: Sequence[Budget], replaced: Set[str]
) -> list[str]:
    warnings = [entry.verdict.warning for entry in judged if entry.verdict.warning]
    for budget in budgets:
        covered = sum(entry.blocks and budget.covers(entry.pod) for entry in judged)
        if 0 < budget.allowed < covered:
            warnings.append(
                f"Budget {budget.title} lets {budget.allowed} of {covered} pods "
                "go at a time, which adds the time that their replacements take to start."
            )
    for service in seen.services:
        if service.stranded_on(seen.leaving) and replaced.isdisjoint(
            endpoint.pod_uid for endpoint in service.ready
        ):
            then = "it will be down for a while" if len(service.ready) == 1 else "one goes ahead"
            warnings.append(
                f"Local Service {service.title} has all its ready pods here, so {then}."
            )
    return warnings
