"""What a drain that began now would wait for, and for how long at most."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lastcall.drain import balancers, shinyproxy
from lastcall.drain.observed import Budget, Observation, Pod
from lastcall.drain.record import Drain
from lastcall.drain.residents import Judged, judge_all
from lastcall.drain.verdicts import Action, Verdict, Wave
from lastcall.drain.waves import goes_after_balancers
from lastcall.settings import Settings


@dataclass(frozen=True)
class PodForecast:
    pod: Pod
    verdict: Verdict
    after_balancers: bool
    blocker: str  # Why it may hold the node to the deadline.


@dataclass(frozen=True)
class Forecast:
    drain: Drain
    balancer_wait: float
    pods: list[PodForecast]
    warnings: list[str]
    hold: float  # If nothing blocks, and each pod takes its whole grace period.

    @property
    def blockers(self) -> list[str]:
        return [f"{each.pod.title}: {each.blocker}" for each in self.pods if each.blocker]

    def count(self, action: Action) -> int:
        return sum(each.verdict.action is action for each in self.pods)


def forecast(
    drain: Drain, seen: Observation, budgets: Sequence[Budget], settings: Settings, now: float
) -> Forecast:
    ends = (balancers.expected_end(each, settings, now) for each in drain.balancers.values())
    balancer_wait = max([now, *ends]) - now
    judged = sorted(
        judge_all(drain, seen.pods, settings, now),
        key=lambda each: (each.verdict.wave if each.holds else math.inf, each.pod.title),
    )
    pods = [
        PodForecast(
            each.pod,
            each.verdict,
            each.verdict.action is Action.EVICT and goes_after_balancers(each.pod, seen, settings),
            _blocker(each, seen, budgets),
        )
        for each in judged
    ]
    hold = 0.0
    for wave in Wave:
        stops = [
            max(hold, balancer_wait * each.after_balancers) + each.pod.grace
            for each in pods
            if each.verdict.wave is wave and each.verdict.action is Action.EVICT
        ]
        hold = max([hold, *stops])
    if any(each.verdict.action is Action.SKIP and not each.pod.finished for each in pods):
        hold += settings.flush_pause
    hold = min(max(hold, balancer_wait), drain.deadline - drain.started_at)
    return Forecast(drain, balancer_wait, pods, _warnings(seen, judged, budgets), hold)


def _blocker(each: Judged, seen: Observation, budgets: Sequence[Budget]) -> str:
    if each.verdict.action is Action.WAIT:
        return each.verdict.reason
    if not each.holds or each.pod.kill_at is not None:
        return ""
    if each.verdict.wave is Wave.SERVERS and any(
        shinyproxy.may_serve(each.pod, app) and not app.finished for app in seen.shinyproxy_apps
    ):
        return each.verdict.reason
    covering = [
        budget for budget in budgets if budget.covers(each.pod) and each.pod.phase != "Pending"
    ]
    if len(covering) > 1:
        names = ", ".join(budget.name for budget in covering)
        return f"Kubernetes cannot evict a pod that has several budgets ({names})"
    if covering and covering[0].allowed < 1:
        return f"budget {covering[0].title} allows 0 disruptions"
    return ""


def _warnings(seen: Observation, judged: Sequence[Judged], budgets: Sequence[Budget]) -> list[str]:
    warnings = [each.verdict.warning for each in judged if each.verdict.warning]
    for budget in budgets:
        covered = sum(each.holds and budget.covers(each.pod) for each in judged)
        if 0 < budget.allowed < covered:
            warnings.append(
                f"Budget {budget.title} lets {budget.allowed} of {covered} pods "
                "go at a time, which adds the time that their replacements take to start."
            )
    for service in seen.services:
        if service.stranded_on(seen.leaving):
            then = "it will be down for a while" if len(service.ready) == 1 else "one goes ahead"
            warnings.append(
                f"Local Service {service.title} has all its ready pods here, so {then}."
            )
    return warnings
