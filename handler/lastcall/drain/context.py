"""What each stage is given."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

from lastcall.drain.balancers import memberships
from lastcall.drain.model import failures, marks, pacing
from lastcall.drain.model.departure import Departure, Phase
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import LocalService, Observation, Pod, Source
from lastcall.drain.model.plan import GivingUp, Plan, Wait
from lastcall.drain.model.record import Drain
from lastcall.drain.model.teardown_marker import Marker
from lastcall.drain.model.words import BlockerKind, MembershipState, Stage
from lastcall.drain.outcome import disruptions
from lastcall.drain.pods import anchors, judging, wanted
from lastcall.drain.pods.peers import Peers
from lastcall.drain.pods.stop_times import Hold
from lastcall.drain.pods.verdicts import Action, Judged, Wave, spared_until
from lastcall.drain.pods.waves import PodOrder, is_cut_off
from lastcall.settings import Settings

_LEAST_GRACE = 120.0  # No limit of a namespace cuts an ordinary shutdown short.


@dataclass
class Context:
    """A stage reads `seen`, keeps its notes in `drain`, and adds effects and blockers to `plan`."""

    drain: Drain
    seen: Observation
    settings: Settings
    now: float
    plan: Plan = field(default_factory=Plan)
    taken: Counter[str] = field(default_factory=Counter)  # The turns that this plan has given out.
    reviewed: set[str] = field(default_factory=set)  # The waits whose progress it has looked at.

    @cached_property
    def departure(self) -> Departure:
        return self.drain.departure

    @cached_property
    def hold(self) -> Hold:
        return Hold.of(self.drain, self.settings)

    @cached_property
    def pods(self) -> list[Judged]:
        judged = judging.judge_all(self.drain, self.seen.pods, self.settings, self.now)
        return [self._unless_stopping_too_long(self._first_if_cut_off(one)) for one in judged]

    def _unless_stopping_too_long(self, judged: Judged) -> Judged:
        """Gives up on a pod whose grace period outlasts its namespace's limit."""
        pod, limit = judged.pod, max(self.longest_hold(judged.pod), _LEAST_GRACE)
        if not (judged.blocks and pod.kill_at and self.is_due):
            return judged
        if (
            not max(pod.kill_at - pod.grace, self.departure.due_from) + limit
            <= self.now
            < pod.kill_at
        ):
            return judged
        reason = "it is taking longer to stop than NamespaceMaxHold allows"
        remedy = "Shorten its terminationGracePeriodSeconds, or raise its namespace's limit"
        how = GivingUp(f"{pod.title} may die with the node, as {reason}", remedy, "StuckPod")
        disruptions.record_given_up(self.drain, pod.title, how, self.now)
        return judging.skipped(judged, reason)

    def _first_if_cut_off(self, judged: Judged) -> Judged:
        """Puts a pod into the first wave if its evictor has cut its Local Service off."""
        verdict = judged.verdict
        can_move = judged.is_workload and verdict.action is Action.EVICT
        if can_move and not verdict.is_shinyproxy_server and self.is_cut_off(judged.pod):
            return Judged(judged.pod, replace(verdict, wave=Wave.ORDINARY, follows=None))
        return judged

    def is_cut_off(self, pod: Pod) -> bool:
        """Whether only a new pod can bring back a Service that an evictor has taken down."""
        services = self.stranded_services(pod) if self.is_dropped_by_evictor else []
        return any(is_cut_off(service, self.seen) for service in services)

    @property
    def is_dropped_by_evictor(self) -> bool:
        """Whether an evictor's mark has taken the node out of its balancers.

        Only some controllers heed Karpenter's taint, so for that the balancers must show it.
        """
        drain, node = self.drain, self.seen.node
        if drain.closing.excluded_at is None or self.departure.gate is None:
            return False
        if node is None or marks.is_excluded(node) or marks.is_autoscalers(node):
            return True
        states = {membership.state for membership in drain.balancers.values()}
        return drain.scan.done and MembershipState.REGISTERED not in states

    def must_ask_first(self, pod: Pod) -> bool:
        """Whether a pod that its budget refuses is only asked for in a dry run.

        A real eviction would pass in the moment that a new pod is ready, which is before any
        traffic reaches that pod.
        """
        refusal = self.drain.state_of(pod).refusal
        is_replaced = pod.detached is not None or self.is_only_local_pod(pod)
        return refusal is not None and refusal.by.is_budget and is_replaced

    def is_only_local_pod(self, pod: Pod) -> bool:
        """Whether a Local Service has no other ready pod on the pod's node."""
        return any(
            [endpoint.pod_uid for endpoint in service.ready if endpoint.node == pod.node]
            == [pod.uid]
            for service in self.seen.services
        )

    @cached_property
    def blocking_pods(self) -> list[Judged]:
        return [judged for judged in self.pods if judged.blocks]

    @cached_property
    def peers(self) -> Peers:
        doomed = (judged.pod.uid for judged in self.pods if not judged.blocks)
        stays = self.departure.phase is not Phase.EMPTYING
        going = {
            *self.seen.going,
            *(uid for uid, state in self.drain.pods.items() if state.is_going),
        }
        return Peers(self.seen.leaving, going if stays else going.union(doomed), self.now)

    @cached_property
    def order(self) -> PodOrder:
        drain, seen, marker = self.drain, self.seen, self.teardown
        return PodOrder(
            self.blocking_pods,
            self.hold,
            self.settings,
            self.now,
            shinyproxy_apps=None if Source.SHINYPROXY_APPS in seen.unread else seen.shinyproxy_apps,
            still_needed=lambda pod: marker.reason_to_keep(pod, self.now) if marker else None,
            has_idle_budget=lambda pod: any(
                budget.refuses_only_unready for budget in seen.around(pod).budgets
            ),
            goes_out_of_turn=lambda pod: (
                drain.state_of(pod).unlisting is not None
                or pod.uid in drain.closing.moving.values()
            ),
            cut_off_by=lambda pod: (
                memberships.time_to_leave(drain, self.settings) * bool(self.stranded_services(pod))
            ),
            refusals={uid: state.refusal for uid, state in drain.pods.items() if state.refusal},
            progress_at=drain.timing.progress_at,
            orders=drain.orders,
            lingering={
                uid
                for uid, state in drain.pods.items()
                if state.unlisting and state.unlisting.is_lingering
            },
            ignores_budgets=self.overrules_budgets,
            keeps_budgets=self.departure.sole_evictor is not None,
            moved_stop=self._stop_time,
            longest_hold=self.longest_hold,
            due_from=min(drain.departure.due_from, self.now)
            if self.is_due
            else drain.departure.due_from,
        )

    def longest_hold(self, pod: Pod) -> float:
        """For how long the pod's namespace lets the pod hold the node, in any one way."""
        is_lifted = self.drain.orders.lifts_namespace_limits
        return math.inf if is_lifted else self.settings.max_hold_in(pod.namespace)

    def _stop_time(self, judged: Judged, usual: float) -> float:
        """The pod's stop time, corrected for its namespace's limit and for its evictor."""
        pod, gate = judged.pod, self.departure.sole_evictor
        ask = gate.asks.get(pod.key) if gate else None
        since = ask.first_at if ask and self.departure.only_prepares else self.departure.due_from
        is_awaited = judged.verdict.action is Action.WAIT or judged.verdict.is_shinyproxy_server
        limit = since + self.longest_hold(pod) if is_awaited else math.inf
        if gate is None:
            return min(usual, limit)
        around = self.seen.around(pod)
        if ask:
            usual -= self.drain.deadline - self.departure.deadline_of(ask)
        is_ended_by_evictor = gate.profile.deletes_node and self.drain.deadline == gate.ends_at
        if is_ended_by_evictor or (wanted.is_left_running(gate, pod) and self._is_evictor_held_up):
            usual += wanted.NEVER
        rounds = [
            max(0, self._under_budget[budget.title] - 1)
            // max(1, budget.expected_pods - budget.needed)
            for budget in around.budgets
        ]
        others_need = 0.0
        if any(rounds):
            others_need = max(rounds) * wanted.round_of_budget(gate, pod, around.workload, self.now)
        return wanted.stop_time(gate, pod, min(usual, limit), others_need)

    @cached_property
    def _is_evictor_held_up(self) -> bool:
        """Whether a pod that the evictor waits for may stay past lastcall's deadline."""
        drain, gate = self.drain, self.drain.gate
        return gate is not None and any(
            drain.state_of(judged.pod).refusal is not None
            or spared_until(judged.pod) > drain.deadline
            for judged in self.blocking_pods
            if wanted.is_waited_for(gate, judged.pod)
        )

    @cached_property
    def _under_budget(self) -> Counter[str]:
        """How many pods each budget covers, of those whose successors are yet to be started."""
        pods = [judged.pod for judged in self.blocking_pods]
        pods = [pod for pod in pods if pod.is_live and not pod.detached]
        return Counter(budget.title for pod in pods for budget in self.seen.around(pod).budgets)

    @cached_property
    def held_until(self) -> float:
        """Until when load balancers are certain to hold the node.

        A session, a Job or a Classic balancer may let it go at any moment.
        """
        drain, settings = self.drain, self.settings
        ends = [
            memberships.expected_end(membership, settings, self.now)
            for membership in drain.balancers.values()
            if membership.kind != "classic" and membership.state != MembershipState.REGISTERED
        ]
        for judged in self.blocking_pods:
            unlisting = drain.state_of(judged.pod).unlisting
            if unlisting and unlisting.left_at:
                ends.append(unlisting.left_at + unlisting.lag - judged.pod.pre_stop)
        return max(ends, default=0.0)

    @cached_property
    def anchor(self) -> Pod | None:
        """The pod that stays until the node has left its balancers, where no hook will hold it."""
        gate = self.departure.gate
        if not (gate and self.departure.needs_an_anchor):
            return None
        pods = [judged for judged in self.blocking_pods if not self.is_cut_off(judged.pod)]
        return anchors.choose(gate, self.drain, pods, self.seen, self.settings)

    @property
    def stays_in_balancers(self) -> bool:
        """Whether the close stage has stopped waiting for another way in, and sets no label."""
        return self.plan.waits_in(Stage.CLOSE, BlockerKind.DEPARTURE)

    def stranded_services(self, pod: Pod) -> list[LocalService]:
        """Its Local Services that only leaving nodes serve."""
        seen = self.seen
        return [
            service
            for service in seen.services
            if service.stranded_on(seen.leaving) and service.selects(pod)
        ]

    @property
    def is_due(self) -> bool:
        """Whether the node must go. Until then, only what does no harm is done."""
        return self.departure.is_due(self.now)

    def wait_ends(self, since: float, length: float) -> float:
        """The end of a short wait. Its clock stands still while the node need not go."""
        return (
            max(since, self.departure.due_from if self.departure.phase.moves_pods else since)
            + length
        )

    @property
    def expects_no_successor(self) -> bool:
        """Whether no new pod can come: in a teardown, and on a cluster's last nodes."""
        return self.teardown is not None or self.seen.no_node_stays

    @property
    def overrules_budgets(self) -> bool:
        """Whether budgets are ignored, as none could be met. Sessions keep them, for their DNS."""
        has_sessions = any(judged.verdict.wave is Wave.SESSIONS for judged in self.blocking_pods)
        return self.teardown is not None or (self.seen.no_node_stays and not has_sessions)

    @property
    def can_follow_pods(self) -> bool:
        """Whether the pods were listed, and their kubelet would tell us of one that stops."""
        return Source.PODS not in self.seen.unread and not judging.is_silent(self.seen, self.now)

    @property
    def teardown(self) -> Marker | None:
        """The marker of a teardown that is in force."""
        return self.seen.teardown_in_force(self.now)

    def has_given_up(self, on: Source | Mark) -> bool:
        return self.now >= failures.give_up_at(self.drain, on)

    def wait(self, stage: Stage, wait: Wait | None) -> bool:
        """Turns a rule's wait into a blocker and the next look, or into its disruption.

        Returns whether the stage is still waiting.
        """
        if wait is None:
            return False
        is_running = wait.until is None or self.now < wait.until
        if wait.on_expiry and not is_running:
            subject = wait.subject or self.drain.instance_id
            disruptions.record_given_up(self.drain, subject, wait.on_expiry, self.now)
            return False
        self.plan.add_blocker(stage, wait)
        self.plan.look_by(wait.look_at)
        if wait.until is not None and is_running:
            self.plan.look_by(wait.until)
        return True

    def answer(self, cause: str, until: float | None = None) -> Wait:
        """The wait for a failed read or write to succeed."""
        retry = pacing.retry(self.now, self.drain.timing.failing_since or self.now)
        return Wait(BlockerKind.ERROR, "", f"an answer: {cause}", until, look_at=retry, cause=cause)

    def poll(self, since: float | None = None) -> float:
        """When to look again at a wait that began then, or else with the drain's last progress."""
        return pacing.poll(self.now, since or self.drain.timing.progress_at)

    def ask_for_mark(self, stage: Stage, mark: Mark, *, wait: bool = True) -> None:
        """Has a missing mark put on the Node. One that keeps failing is tried, but not awaited."""
        self.plan.node = self.seen.node
        self.plan.marks.add(mark)
        failure = self.drain.failures.get(mark)
        if failure is None:
            self.plan.look_by(self.now)
            if wait:
                self.wait(stage, Wait(BlockerKind.LABEL, "", f"the {mark}"))
        elif self.has_given_up(mark):
            text = f"Going on without the {mark}: {failure.cause}"
            self.drain.warn_once(self.now, f"no {mark}", text, "MarkRefused")
        elif wait:
            self.wait(stage, self.answer(failure.cause, failures.give_up_at(self.drain, mark)))
        else:
            self.plan.look_by(pacing.retry(self.now, failure.since))
