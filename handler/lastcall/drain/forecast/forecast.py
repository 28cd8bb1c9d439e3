"""Foretells what a drain that began now would wait for, for how long, and what it would harm.

It runs the drain's real stages on an imagined cluster, so it cannot disagree with them. `lastcall
plan` shows the result, and observe mode writes it into the drain's record.
"""

import math
from collections.abc import Iterator, Sequence, Set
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
from lastcall.drain.model.record import MAX_TEXT, Disruption, Drain
from lastcall.drain.model.words import BlockerKind, MembershipState, Outcome
from lastcall.drain.outcome import disruptions, endings, tracking
from lastcall.drain.outcome.disruptions import MAX_DISRUPTIONS
from lastcall.drain.outcome.settling import record_outcome, record_release
from lastcall.drain.pods import judging
from lastcall.drain.pods.verdicts import Action, Follows, Judged, Verdict
from lastcall.drain.pods.waves import goes_after_balancers
from lastcall.drain.stages import make_plan
from lastcall.durations import format_duration
from lastcall.settings import Settings
from lastcall.text import counted

_MOST_ROUNDS = 200  # With no time passing, so that a forecast always ends.
_MOST_LINES = 150


@dataclass(frozen=True)
class PodForecast:
    """What a drain would do about one pod."""

    pod: Pod
    verdict: Verdict
    after_balancers: bool
    blocker: str  # Why it may hold the node to the deadline.
    replaced: bool = False  # It gets a successor first.
    is_refused: bool = False  # Its blocker is a budget.


@dataclass(frozen=True)
class Forecast:
    """What a drain would do about each pod, how long it would take, and what it would harm."""

    drain: Drain
    pods: list[PodForecast]
    warnings: list[str]
    hold: float  # If nothing blocks, and each pod takes its whole grace period.
    longest_hold: float  # If budgets do not give way, and sessions and work do not end.
    disruptions: list[Disruption] = field(default_factory=list)
    emptying: float = 0.0  # The part of `hold` until only daemons are left.

    @property
    def blockers(self) -> list[str]:
        """Names each pod that may hold the node until the deadline, with the reason."""
        return [
            f"{forecast.pod.title}: {forecast.blocker}"
            for forecast in self.pods
            if forecast.blocker
        ]

    def count(self, action: Action) -> int:
        """How many pods the drain would evict, wait for or skip, as `action` says."""
        return sum(forecast.verdict.action is action for forecast in self.pods)


def forecast(
    drain: Drain,
    seen: Observation,
    budgets: Sequence[Budget],
    settings: Settings,
    now: float,
    pace: Pace = USUAL_PACE,
) -> Forecast:
    """Plays the drain to its end on an imagined cluster, and leaves its record unchanged."""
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
            entry.verdict.evicts
            and goes_after_balancers(
                entry.pod, seen, settings, has_successor_coming=entry.pod.uid in replaced
            ),
            imagined.kept.get(entry.pod.title) or imagined.held_by_budgets.get(entry.pod.title, ""),
            entry.pod.uid in replaced,
            entry.pod.title in imagined.held_by_budgets,
        )
        for entry in judged
    ]
    has_work = any(entry.verdict.is_work and entry.verdict.waits for entry in judged)
    open_end = math.inf if imagined.kept else unblocked.now + (settings.job_wait if has_work else 0)

    return Forecast(
        drain,
        pods,
        _warnings(seen, judged, () if pace.pod_start else budgets, replaced)
        + [entry.text for entry in imagined.drain.timeline if entry.reason == "MissingRights"],
        unblocked.now - now,
        max(imagined.now - now, min(open_end - now, drain.deadline - drain.started_at)),
        imagined.drain.disruptions,
        (unblocked.drain.progress.workloads_gone_at or unblocked.now) - now,
    )


class _ImaginedDrain:
    """Simulates one drain.

    Waits of unknown length end at once, and only PodDisruptionBudgets refuse evictions.
    """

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
        self.drain = drain.model_copy(deep=True)
        self._cluster = ImaginedCluster(seen, budgets, pace, now)
        self._settings = settings
        self._has_ways_in = False
        self._play()

    def _play(self) -> None:
        cluster = self._cluster
        rounds = 0
        while not (plan := make_plan(self.drain, cluster.seen, self._settings, self.now)).release:
            has_moved = self._apply(plan) | self._end_open_waits(plan) | self._leave_balancers()
            rounds = rounds + 1 if has_moved else _MOST_ROUNDS
            if rounds >= _MOST_ROUNDS:
                if self._waits_for_ever():
                    break
                self.now = self._next_change(plan)
                rounds = 0
                self._leave_balancers()
            cluster.settle(self.now)
        for blocker in self.drain.blockers:  # What still blocked the drain at its deadline.
            for pod in cluster.seen.pods:
                if pod.title == blocker.subject and (refusal := self.drain.state_of(pod).refusal):
                    self.held_by_budgets[pod.title] = refusal.cause

    def _waits_for_ever(self) -> bool:
        """Whether the forecast is stuck: evictions are still refused, and the deadline is past."""
        is_moving = any(moment > self.now for moment in self._cluster.turning_points)
        return (
            bool(self.drain.departure.sole_evictor)
            and self.now >= self.drain.deadline
            and not is_moving
        )

    def _apply(self, plan: Plan) -> bool:
        """Carries the plan out, and says whether anything has changed."""
        drain = self.drain
        now = self.now
        refused_before = [refusal.since for refusal in drain.refusals]
        if plan.node:
            node = marks.with_marks(plan.node, plan.marks)
            closing.record_marks(drain, node, now)
            self._cluster.seen = replace(self._cluster.seen, node=node)
        changes = list(filter(self._change, plan.changes))
        for pod in plan.delete:
            state = drain.state_of(pod)
            if not state.refusal:
                self.kept[pod.title] = "the hold is too short to wait for it"
            elif state.is_to_be_forced:
                self.held_by_budgets[pod.title] = state.refusal.cause
            self._stop(pod)
        has_evicted = False
        for pod in filter(self._is_allowed, plan.evict):
            self._stop(pod)
            has_evicted = True
        has_news = [refusal.since for refusal in drain.refusals] != refused_before
        return bool(plan.marks or changes or plan.delete or has_evicted or has_news)

    def _change(self, change: Change) -> bool:
        drain = self.drain
        pod = change.pod
        now = self.now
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
            tracking.refused(
                self.drain, pod, refusal, self.now, by=Refuser(is_budget=True), answered=True
            )
        return not refusal

    def _stop(self, pod: Pod) -> None:
        self._cluster.stop(pod, self.now)
        endings.stopped(self.drain, pod, "Stopped", self.now)

    def _end_open_waits(self, plan: Plan) -> bool:
        """Ends the waits for sessions and replacements, whose length nobody can tell."""
        cluster = self._cluster
        has_ended = False
        awaited = {
            judged.pod.title: judged.pod
            for judged in judging.judge_all(self.drain, cluster.seen.pods, self._settings, self.now)
            if judged.verdict.waits
        }
        if self.drain.departure.has_fixed_end:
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
        """Gives each imagined load balancer a healthy target on a node that stays."""
        drain = self.drain
        for key, membership in drain.balancers.items():
            if membership.is_last_target:
                targets = tuple(
                    TargetState(instance, target, TargetHealth.HEALTHY)
                    for instance in (drain.instance_id, ELSEWHERE)
                    for target in membership.targets
                )
                reading = Reading(
                    Balancer(key, membership.name, membership.kind), targets, self.now
                )
                memberships.take_reading(drain, reading, (drain.instance_id,), self._settings)

    def _leave_balancers(self) -> bool:
        """Moves the instance one step out of each load balancer. Returns whether any changed."""
        drain = self.drain
        moved = False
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
            self.drain.deadline,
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


def record_forecast(drain: Drain, result: Forecast, now: float) -> None:
    """Ends a drain of observe mode, and writes into its record what lastcall would have done."""
    lines = list(_lines(result))
    for line in lines[:_MOST_LINES]:
        drain.note(now, line)
    if len(lines) > _MOST_LINES:
        drain.note(now, f"And {len(lines) - _MOST_LINES} more")
    for warning in result.warnings:
        drain.note(now, warning, warning=True)
    if not drain.scan.done:
        drain.note(now, "Not all load balancers could be read in time", warning=True)
    drain.foreseen = result.disruptions

    hold = f"would have held it for {format_duration(result.hold)}"
    if result.blockers:
        hold += f", or for {format_duration(result.longest_hold)} for {result.blockers[0]}"[
            :MAX_TEXT
        ]
    _end(drain, f"lastcall {hold}, and foresees {_foreseen(drain)}", now)


def extend_forecast(drain: Drain, result: Forecast, now: float) -> None:
    """Adds to an observed drain's record what a later forecast shows and the first one lacked."""
    noted = {entry.text for entry in drain.timeline}
    for line in _lines(result):
        if line[:MAX_TEXT] not in noted:
            drain.note(now, line)
    known = {(harm.kind, harm.subject) for harm in drain.foreseen}
    new = [harm for harm in result.disruptions if (harm.kind, harm.subject) not in known]
    if new and len(known) < MAX_DISRUPTIONS:
        drain.foreseen += new
        _end(drain, f"lastcall foresees {_foreseen(drain)} in a drain of its own", now)


def record_blindness(drain: Drain, cause: str, now: float) -> None:
    """Ends a drain of observe mode with no forecast, because its node could not be read."""
    disruptions.record_blindness(drain)
    _end(drain, f"lastcall could not read the node, so it has no forecast: {cause}", now)


def _foreseen(drain: Drain) -> str:
    return counted(len(drain.foreseen), "disruption") if drain.foreseen else "no disruptions"


def _end(drain: Drain, reason: str, now: float) -> None:
    record_outcome(drain, Outcome.OBSERVED, reason, now)
    record_release(drain, now)


def _lines(result: Forecast) -> Iterator[str]:
    for membership in result.drain.memberships:
        delay = membership.delay
        after = "" if delay is None else f", which takes {format_duration(delay)}"
        yield f"Would leave {membership.name}{after}"
    for forecast in result.pods:
        if forecast.verdict.waits:
            yield f"Would wait for {forecast.pod.title}: {forecast.verdict.reason}"
        elif forecast.verdict.evicts:
            doing = "replace, then evict" if forecast.replaced else "evict"
            but = forecast.blocker and f", but {forecast.blocker}"
            yield f"Would {doing} {forecast.pod.title}{but}"
