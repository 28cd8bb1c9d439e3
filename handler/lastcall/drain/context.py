"""What each stage is given: one drain, what the pass has seen of its node, and the plan so far.

A `Context` also works out what several stages need, such as the pods' verdicts and stop times. Each
of those is worked out once, when a stage first asks for it.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from lastcall.drain.balancers import memberships
from lastcall.drain.model import marks, pacing
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import Observation, Pod, Source
from lastcall.drain.model.plan import GivingUp, Plan, Wait
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import BlockerKind, MembershipState, Stage
from lastcall.drain.outcome import disruptions
from lastcall.drain.pods import judging
from lastcall.drain.pods.peers import Peers
from lastcall.drain.pods.verdicts import Judged, Wave, spared_until
from lastcall.drain.pods.waves import Hold, PodOrder, goes_after_balancers
from lastcall.durations import FAR_AWAY
from lastcall.settings import Settings

_LEAST_GRACE = 120.0  # No limit of a namespace cuts an ordinary shutdown short.


@dataclass
class Context:
    """What a stage of a drain works with.

    A stage reads the cluster's state from `seen`, keeps its notes in `drain`, and adds writes and
    waits to `plan`.
    """

    drain: Drain
    seen: Observation
    settings: Settings
    now: float
    plan: Plan = field(default_factory=Plan)
    taken: Counter[str] = field(default_factory=Counter)  # The turns that this plan has given out.
    reviewed: set[str] = field(default_factory=set)  # The waits whose progress it has looked at.
    stage: Stage = Stage.CLOSE  # The stage that is running.

    @cached_property
    def hold(self) -> Hold:
        return Hold.of(self.drain, self.settings)

    @cached_property
    def pods(self) -> list[Judged]:
        """The node's pods with their verdicts."""
        return list(
            map(
                self._corrected,
                judging.judge_all(self.drain, self.seen.pods, self.settings, self.now),
            )
        )

    def _corrected(self, judged: Judged) -> Judged:
        """Adjusts a pod's verdict: hurries it if its Service is down, or gives up if it hangs."""
        pod = judged.pod
        if (
            judged.is_movable
            and not judged.verdict.is_shinyproxy_server
            and self.is_taken_down(pod)
        ):
            judged = judged.with_verdict(wave=Wave.ORDINARY, follows=None)
        if judged.blocks and pod.kill_at and self.is_due:
            since = max(pod.kill_at - pod.grace, self.departure.due_from)
            if since + max(self.longest_hold(pod), _LEAST_GRACE) <= self.now < pod.kill_at:
                reason = "it is taking longer to stop than NamespaceMaxHold allows"
                remedy = (
                    "Shorten its terminationGracePeriodSeconds, "
                    "or raise NamespaceMaxHold for its namespace"
                )
                how = GivingUp(
                    f"{pod.title} may die with the node, as {reason}", remedy, "StuckPod"
                )
                disruptions.record_given_up(self.drain, pod.title, how, self.now)
                return judged.skipped(reason)
        return judged

    def is_taken_down(self, pod: Pod) -> bool:
        """Whether another tool has cut off the pod's `Local` Service, which needs a new pod."""
        return self.is_dropped_by_evictor and self.seen.has_cut_off_service(pod)

    @property
    def is_dropped_by_evictor(self) -> bool:
        """Whether an evictor's label or taint has already taken the node out of its load balancers.

        Only some controllers heed Karpenter's taint, so for that taint the load balancers must show
        it.
        """
        drain = self.drain
        node = self.seen.node
        if not drain.closing.excluded_at or not self.departure.gate:
            return False
        if not node or marks.is_excluded(node) or marks.is_autoscalers(node):
            return True
        states = {membership.state for membership in drain.memberships}
        return drain.scan.done and MembershipState.REGISTERED not in states

    @cached_property
    def blocking_pods(self) -> list[Judged]:
        """The pods that must be gone before the node is released."""
        return [judged for judged in self.pods if judged.blocks]

    @cached_property
    def peers(self) -> Peers:
        """The pods that each workload and Service has left, not counting pods about to stop."""
        going = {uid for uid, state in self.drain.pods.items() if state.is_going}
        if self.departure.phase is Phase.EMPTYING:
            going.update(judged.pod.uid for judged in self.pods if not judged.blocks)
        return Peers(self.seen.leaving, going | self.seen.going, self.now)

    @cached_property
    def order(self) -> PodOrder:
        """The order in which the node's pods are stopped, and each pod's stop time."""
        drain = self.drain
        seen = self.seen
        due_from = self.departure.due_from
        return PodOrder(
            self.blocking_pods,
            self.hold,
            self.settings,
            self.now,
            shinyproxy_apps=None if Source.SHINYPROXY_APPS in seen.unread else seen.shinyproxy_apps,
            teardown=self.teardown,
            seen=seen,
            is_out_of_turn=drain.is_moving,
            time_to_leave=lambda: memberships.time_to_leave(drain, self.settings),
            refusals={uid: state.refusal for uid, state in drain.pods.items() if state.refusal},
            progress_at=drain.timing.progress_at,
            orders=drain.orders,
            lingering={
                uid
                for uid, state in drain.pods.items()
                if state.unlisting and state.unlisting.is_lingering
            },
            ignores_budgets=self.overrules_budgets,
            keeps_budgets=bool(self.departure.sole_evictor),
            moved_stop=self._stop_time,
            longest_hold=self.longest_hold,
            due_from=min(due_from, self.now) if self.is_due else due_from,
        )

    @cached_property
    def holding_pod(self) -> Pod | None:
        """The pod to evict last, so that the evictor waits until the node has left its balancers.

        It is needed only where no lifecycle hook will hold the instance. A session or a Job's pod
        will not do, because it can end at any moment.
        """
        gate = self.departure.gate
        if not (gate and self.departure.needs_holding_pod):
            return None
        drain = self.drain
        seen = self.seen
        candidates = []
        for judged in self.blocking_pods:
            pod = judged.pod
            has_begun = drain.is_moving(pod) or drain.state_of(pod).refusal
            # The label waits for such a pod to move, or only its move brings its Service back.
            must_move = seen.has_cut_off_service(pod) and (
                not drain.closing.labelled_at or self.is_dropped_by_evictor
            )
            # Its budget may refuse it once it is ready. The Node can hold the evictor instead.
            is_urgent = gate.profile.deletes_node and not pod.ready
            is_ordinary = judged.verdict.evicts and pod.is_live and not judged.verdict.is_work
            if (
                is_ordinary
                and not (has_begun or must_move or is_urgent)
                and judging.is_waited_for(gate, pod)
            ):
                candidates.append(judged)

        def fitness(judged: Judged) -> tuple[object, ...]:
            """Ranks a pod by how little it costs to evict it last.

            An `ip` target ranks low, because it has a deregistration delay of its own.
            """
            surroundings = seen.surroundings_of(judged.pod)
            return (
                goes_after_balancers(judged.pod, seen, self.settings),
                not surroundings.ip_groups,
                judged.verdict.wave,
                not surroundings.services,
                judged.pod.uid,
            )

        return max(candidates, key=fitness).pod if candidates else None

    def longest_hold(self, pod: Pod) -> float:
        """For how long NamespaceMaxHold lets this pod hold the node."""
        is_lifted = self.drain.orders.lifts_namespace_limits
        return math.inf if is_lifted else self.settings.max_hold_in(pod.namespace)

    def _stop_time(self, judged: Judged, usual: float) -> float:
        """The pod's stop time, corrected for its namespace's limit and for its evictor."""
        pod = judged.pod
        gate = self.departure.sole_evictor
        ask = gate.asks.get(pod.key) if gate else None
        since = ask.first_at if ask and self.departure.only_prepares else self.departure.due_from
        is_awaited = judged.verdict.waits or judged.verdict.is_shinyproxy_server
        limit = since + self.longest_hold(pod) if is_awaited else math.inf
        if not gate:
            return min(usual, limit)
        surroundings = self.seen.surroundings_of(pod)
        if ask:
            usual -= self.drain.deadline - self.departure.deadline_of(ask)
        is_ended_by_evictor = gate.profile.deletes_node and self.drain.deadline == gate.ends_at
        if is_ended_by_evictor or (judging.is_left_running(gate, pod) and self._is_evictor_held_up):
            usual += FAR_AWAY
        rounds = [
            budget.rounds_for(self._under_budget[budget.title]) for budget in surroundings.budgets
        ]
        others_need = 0.0
        if any(rounds):
            others_need = max(rounds) * judging.round_of_budget(
                gate, pod, surroundings.workload, self.now
            )
        return judging.stop_time(gate, pod, min(usual, limit), others_need)

    @cached_property
    def _is_evictor_held_up(self) -> bool:
        """Whether a pod that the evicting tool waits for may stay past lastcall's deadline."""
        gate = self.drain.gate
        return gate is not None and any(
            self.drain.state_of(judged.pod).refusal
            or spared_until(judged.pod) > self.drain.deadline
            for judged in self.blocking_pods
            if judging.is_waited_for(gate, judged.pod)
        )

    @cached_property
    def _under_budget(self) -> Counter[str]:
        """How many pods on the node each PodDisruptionBudget covers, other than detached pods."""
        return Counter(
            budget.title
            for judged in self.blocking_pods
            if judged.pod.is_live and not judged.pod.detached
            for budget in self.seen.surroundings_of(judged.pod).budgets
        )

    @cached_property
    def held_until(self) -> float:
        """Until when load balancers are certain to hold the node.

        A session, a Job or a Classic load balancer does not count, as it may end at any moment.
        """
        ends = [
            memberships.expected_end(membership, self.settings, self.now)
            for membership in self.drain.memberships
            if membership.kind != "classic" and membership.state != MembershipState.REGISTERED
        ]
        for judged in self.blocking_pods:
            unlisting = self.drain.state_of(judged.pod).unlisting
            if unlisting and unlisting.left_at:
                ends.append(unlisting.left_at + unlisting.lag - judged.pod.pre_stop)
        return max(ends, default=0.0)

    def wait_ends(self, since: float, length: float) -> float:
        """When a short wait that began at `since` ends.

        Time before the node must go does not count.
        """
        return (
            max(since, self.departure.due_from if self.departure.phase.moves_pods else since)
            + length
        )

    @property
    def expects_no_successor(self) -> bool:
        """Whether no new pod can start anywhere, as in a teardown or on a cluster's last nodes."""
        return self.teardown is not None or self.seen.no_node_stays

    @property
    def overrules_budgets(self) -> bool:
        """Whether PodDisruptionBudgets are ignored, because no new pod could ever satisfy them.

        Outside a teardown they still hold while the node has sessions, which may need DNS.
        """
        has_sessions = any(judged.verdict.wave is Wave.SESSIONS for judged in self.blocking_pods)
        return self.teardown is not None or (self.seen.no_node_stays and not has_sessions)

    @property
    def can_follow_pods(self) -> bool:
        """Whether the node's pods were listed, and its kubelet would report a pod that stops."""
        return not self.seen.are_pods_unread and not self.is_silent

    def has_given_up(self, on: Source | Mark) -> bool:
        """Whether a read, or a write to the Node, has failed too long to wait for any more."""
        return self.now >= pacing.give_up_at(self.drain, on)

    def wait(self, wait: Wait | None, stage: Stage | None = None) -> bool:
        """Turns a rule's wait into a blocker of the running stage, and asks for the next pass.

        A wait that has run out becomes its disruption instead. Returns whether the stage still
        waits.
        """
        if not wait:
            return False
        is_running = wait.until is None or self.now < wait.until
        if wait.on_expiry and not is_running:
            subject = wait.subject or self.drain.instance_id
            disruptions.record_given_up(self.drain, subject, wait.on_expiry, self.now)
            return False
        self.plan.add_blocker(stage or self.stage, wait)
        self.plan.look_by(wait.look_at)
        if wait.until is not None and is_running:
            self.plan.look_by(wait.until)
        return True

    def answer(self, cause: str, until: float | None = None) -> Wait:
        """Returns the wait for a failed read or write to succeed."""
        retry = pacing.retry(self.now, self.drain.timing.failing_since or self.now)
        return Wait(BlockerKind.ERROR, "", f"an answer: {cause}", until, look_at=retry, cause=cause)

    def poll(self, since: float | None = None) -> float:
        """When to check a wait again that began at `since`, or at the drain's last progress."""
        return pacing.poll(self.now, since or self.drain.timing.progress_at)

    def ask_for_mark(self, mark: Mark, *, wait: bool = True) -> None:
        """Plans to put a cordon, taint, label or annotation on the Node.

        A mark that keeps failing is retried, but the drain does not wait for it.
        """
        self.plan.node = self.seen.node
        self.plan.marks.add(mark)
        failure = self.drain.failures.get(mark)
        if not failure:
            self.plan.look_by(self.now)
            if wait:
                self.wait(Wait(BlockerKind.LABEL, "", f"the {mark}"))
        elif self.has_given_up(mark):
            text = f"Going on without the {mark}: {failure.cause}"
            self.drain.warn_once(self.now, f"no {mark}", text, "MarkRefused")
        elif wait:
            self.wait(self.answer(failure.cause, pacing.give_up_at(self.drain, mark)))
        else:
            self.plan.look_by(pacing.retry(self.now, failure.since))

    def __post_init__(self) -> None:
        self.departure = self.drain.departure
        self.teardown = self.seen.teardown_in_force(self.now)

    @property
    def is_due(self) -> bool:
        """Whether the time has come when the node must be emptied, even if that does harm."""
        return self.departure.is_due(self.now)

    @property
    def is_silent(self) -> bool:
        """Whether the node's kubelet has stopped reporting, and so will confirm no pod's end."""
        node = self.seen.node
        return bool(
            node and node.silent_since and self.now >= node.silent_since + judging.SILENT_AFTER
        )

    @property
    def has_workloads(self) -> bool:
        """Whether the drain still waits for a pod that is not a DaemonSet's."""
        return any(judged.is_workload for judged in self.pods)
