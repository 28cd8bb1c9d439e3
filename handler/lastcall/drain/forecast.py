"""What a drain that began now would wait for, and for how long.

It runs the drain's own stages, on an imagined node that does as they ask.
"""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace

from lastcall.drain import balancers, imagined_cluster, marks, residents, search
from lastcall.drain.allowances import Allowances
from lastcall.drain.observed import (
    Balancer,
    Budget,
    Observation,
    Pod,
    Reading,
    TargetHealth,
    TargetState,
)
from lastcall.drain.plan import Plan, Step
from lastcall.drain.record import BlockerKind, Disruption, Drain, MembershipState, Stage
from lastcall.drain.residents import Judged
from lastcall.drain.stages import close, make_plan
from lastcall.drain.verdicts import Action, Follows, Verdict
from lastcall.drain.waves import goes_after_balancers
from lastcall.settings import Settings


@dataclass(frozen=True)
class PodForecast:
    pod: Pod
    verdict: Verdict
    after_balancers: bool
    blocker: str  # Why it may hold the node to the deadline.
    replaced: bool = False  # It gets a successor first.


@dataclass(frozen=True)
class Forecast:
    drain: Drain
    pods: list[PodForecast]
    warnings: list[str]
    hold: float  # If nothing blocks, and each pod takes its whole grace period.
    disruptions: list[Disruption] = field(default_factory=list)
    work_wait: float = 0.0  # What pods that run to completion may add to the hold.

    @property
    def blockers(self) -> list[str]:
        return [f"{one.pod.title}: {one.blocker}" for one in self.pods if one.blocker]

    def count(self, action: Action) -> int:
        return sum(one.verdict.action is action for one in self.pods)


def forecast(
    drain: Drain, seen: Observation, budgets: Sequence[Budget], settings: Settings, now: float
) -> Forecast:
    imagined = _ImaginedDrain(drain.model_copy(deep=True), seen, settings, now)
    imagined.play()
    replaced = imagined.replaced
    judged = sorted(
        residents.judge_all(drain, seen.pods, settings, now),
        key=lambda one: (
            one.verdict.wave if one.blocks else math.inf,
            one.verdict.follows is Follows.WORKLOADS,
            one.pod.title,
        ),
    )
    pods = [
        PodForecast(
            one.pod,
            one.verdict,
            one.verdict.action is Action.EVICT and goes_after_balancers(one.pod, seen, settings),
            imagined.kept.get(one.pod.title)
            or (_refusal(one.pod, budgets) if one.pod.uid in imagined.evicted - replaced else ""),
            one.pod.uid in replaced,
        )
        for one in judged
    ]
    warnings = _warnings(seen, judged, budgets, replaced) + imagined.warnings
    has_work = any(one.verdict.is_work and one.verdict.action is Action.WAIT for one in judged)
    return Forecast(
        drain,
        pods,
        warnings,
        imagined.now - now,
        imagined.disruptions,
        settings.job_wait * has_work,
    )


class _ImaginedDrain:
    """Each write succeeds, each pod takes its whole grace period, and open waits end at once."""

    def __init__(self, drain: Drain, seen: Observation, settings: Settings, now: float) -> None:
        self.now = now
        self.kept: dict[str, str] = {}  # The pods that a real drain would wait for, with why.
        self.evicted: set[str] = set()
        self.replaced: set[str] = set()
        self._drain = drain
        self._seen = replace(seen, volumes=())
        self._settings = settings

    @property
    def disruptions(self) -> list[Disruption]:
        return self._drain.disruptions

    @property
    def warnings(self) -> list[str]:
        return [entry.text for entry in self._drain.timeline if entry.reason == "MissingRights"]

    def play(self) -> None:
        while not (plan := make_plan(self._drain, self._seen, self._settings, self.now)).release:
            before = self._seen
            self._apply(plan)
            self._end_open_waits(plan)
            changed = self._leave_balancers()
            if self._seen == before and not changed:
                self.now = self._next_change(plan)
                self._seen = imagined_cluster.at(before, self.now)
                self._leave_balancers()

    def _apply(self, plan: Plan) -> None:
        if plan.node is not None:
            node = marks.with_marks(plan.node, plan.marks)
            close.record_marks(self._drain, node, self.now)
            self._seen = replace(self._seen, node=node)
        Allowances().trim(plan)
        self.evicted |= {pod.uid for pod in plan.evict}
        self.replaced |= {one.pod.uid for one in plan.changes if one.step is Step.DETACH}
        for pod in plan.delete:
            self.kept[pod.title] = "the hold is too short to wait for it"
        self._seen = imagined_cluster.after(self._seen, plan, self.now)

    def _end_open_waits(self, plan: Plan) -> None:
        """Ends the waits for sessions and replacements, whose length nobody can tell."""
        seen = self._seen
        for blocker in () if self._drain.spot else plan.blockers:  # Which ends them soon enough.
            if blocker.kind in (BlockerKind.SESSION, BlockerKind.WORK):
                if blocker.kind is BlockerKind.SESSION:
                    self.kept[blocker.subject] = blocker.text.removeprefix(f"{blocker.subject}: ")
                pods = [one.pod for one in self._judged() if not _is_session(one, blocker.subject)]
                if len(pods) == len(seen.pods):  # A server or a controller, which is then free.
                    seen = replace(seen, shinyproxy_apps=(), teardown=None)
                self._seen = seen = replace(seen, pods=tuple(pods))
            elif blocker.kind is BlockerKind.KEPT and not plan.waits_in(Stage.SESSIONS):
                self.kept[blocker.subject] = (
                    "its budget holds it, so the node stays in its balancers"
                )
                self._seen = seen = imagined_cluster.with_generous_budgets(seen)
            elif blocker.kind is BlockerKind.REPLACEMENT and not plan.changes:
                self._seen = seen = imagined_cluster.with_ways_in(seen)
                self._relieve_balancers()

    def _relieve_balancers(self) -> None:
        """Gives each a healthy target on a node that stays."""
        drain = self._drain
        for key, known in drain.balancers.items():
            if known.last_healthy and known.state == MembershipState.REGISTERED:
                targets = tuple(
                    TargetState(instance, target, TargetHealth.HEALTHY)
                    for instance in (drain.instance_id, imagined_cluster.ELSEWHERE)
                    for target in known.targets
                )
                reading = Reading(Balancer(key, known.name, known.kind), targets, self.now)
                balancers.take_reading(drain, reading, (drain.instance_id,), self._settings)

    def _judged(self) -> list[Judged]:
        return residents.judge_all(self._drain, self._seen.pods, self._settings, self.now)

    def _leave_balancers(self) -> bool:
        """Moves each target on, whether we or a controller would. Says if any has moved."""
        drain, moved = self._drain, False
        search.record_progress(drain, (), frozenset(), self.now, "")
        for key, known in drain.balancers.items():
            if known.state == MembershipState.REGISTERED:
                if drain.labelled_at or drain.node_absent:
                    balancers.deregistered(drain, known, self.now)
                    moved = True
            elif self.now >= (known.began_before or 0) + (known.delay or 0):
                moved |= known.state != MembershipState.LEFT
                reading = Reading(Balancer(key, known.name, known.kind), (), self.now)
                balancers.take_reading(drain, reading, (), self._settings)
        return moved

    def _next_change(self, plan: Plan) -> float:
        times = [self._drain.deadline, *(blocker.until or 0.0 for blocker in plan.blockers)]
        return min((moment for moment in times if moment > self.now), default=plan.next_look)


def _is_session(judged: Judged, title: str) -> bool:
    return judged.pod.title == title and judged.verdict.action is Action.WAIT


def _refusal(pod: Pod, budgets: Sequence[Budget]) -> str:
    """What the API server would say against the pod's eviction."""
    covering = [budget for budget in budgets if budget.covers(pod) and pod.phase != "Pending"]
    if len(covering) > 1:
        names = ", ".join(budget.name for budget in covering)
        return f"Kubernetes cannot evict a pod that has several budgets ({names})"
    if covering and covering[0].allowed < 1:
        return f"budget {covering[0].title} allows 0 disruptions"
    return ""


def _warnings(
    seen: Observation, judged: Sequence[Judged], budgets: Sequence[Budget], replaced: Set[str]
) -> list[str]:
    warnings = [one.verdict.warning for one in judged if one.verdict.warning]
    for budget in budgets:
        covered = sum(one.blocks and budget.covers(one.pod) for one in judged)
        if 0 < budget.allowed < covered:
            warnings.append(
                f"Budget {budget.title} lets {budget.allowed} of {covered} pods "
                "go at a time, which adds the time that their replacements take to start."
            )
    for service in seen.services:
        if service.stranded_on(seen.leaving) and replaced.isdisjoint(
            one.pod_uid for one in service.ready
        ):
            then = "it will be down for a while" if len(service.ready) == 1 else "one goes ahead"
            warnings.append(
                f"Local Service {service.title} has all its ready pods here, so {then}."
            )
    return warnings
