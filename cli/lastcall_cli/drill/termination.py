"""Removes the drill's node, and measures what AWS and lastcall do meanwhile.

A plain drill terminates the instance through its Auto Scaling group. A drill of the gate first
empties the node as `kubectl drain` would. Both then poll the instance's state, the drain's journal
record and the NLBs' targets until the node has gone.
"""

import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic, time

from lastcall.aws import messaging
from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.session import call
from lastcall.drain.groups.fleet import WAITING_STATES
from lastcall.drain.model.observed import LifecycleHook, Pod
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import Outcome
from lastcall.drain.pods.judging import would_be_drained
from lastcall.errors import ApiError, DeniedError, LastcallError, ThrottledError, UnreachableError
from lastcall.events import Command
from lastcall.kube import nodes, pods
from lastcall.kube.client import Kube
from lastcall.kube.pods import refuser_of
from lastcall.verbs import Verb
from lastcall_cli.aws import hooks, network
from lastcall_cli.drill.choice import ChosenNode
from lastcall_cli.drill.measures import UNLISTED, FirstEviction, Measures
from lastcall_cli.drill.resources import CanaryBalancer, DrillResources
from lastcall_cli.waiting import pause

_POLL = 0.4
_READ_TARGETS_EVERY = 1.0  # The account's rate limit is shared with lastcall's function.
_WAKE_UPS = 3
# If the drill crashes, its hook holds an instance of the group for this long at most.
_SECOND_HOOK = LifecycleHook(120)
_SECOND_ACTION_WITHIN = 20.0
_RECORD_WITHIN = 180.0  # Three ticks.
_GONE_WITHIN = 300.0
_EVICT_EVERY = 5.0
_EVICTIONS_AT_ONCE = 32


class Termination:
    """Removes one node, and collects the drill's `measures` while it leaves."""

    def __init__(
        self,
        resources: DrillResources,
        chosen: ChosenNode,
        balancers: Sequence[CanaryBalancer],
        read_drain: Callable[[], Drain | None],
        timeout: float,
    ) -> None:
        self.measures = Measures()
        self._resources = resources
        self._aws = resources.aws
        self._autoscaling = AutoScaling(self._aws)
        self._node = chosen.node.name
        self._id = chosen.instance_id
        self._second_hook = (chosen.group.name, resources.second_hook)
        self._balancers = balancers
        self._read_drain = read_drain
        self._timeout = timeout
        self._has_second_hook = False
        self._unanswered: dict[str, float] = {}  # When each queue message was sent, by its ID.
        self._targets_read_at = 0.0
        self._released_at = 0.0

    def terminate(self) -> None:
        """Adds a second lifecycle hook, terminates the instance, and watches it leave."""
        measures = self.measures
        self._read_targets()
        try:
            hooks.put_hook(self._aws, *self._second_hook, _SECOND_HOOK)
            self._has_second_hook = True
        except ApiError as error:
            measures.hook_error = str(error)
        pause()
        measures.started_at = measures.not_waiting_at = monotonic()
        self._autoscaling.terminate(self._id, decrement=False)
        self._watch(self._has_left, self._test_second_hook)

    def evict_and_terminate(self, canary_pod: str) -> bool:
        """Evicts the node's pods, and terminates it once it is empty. Returns whether it did.

        No second lifecycle hook is tested, because an empty node is held too briefly for that.
        """
        evictor = _Evictor(self._resources.kube, self._node, canary_pod)
        self.measures.evictions = evictor.first_evictions
        self._read_targets()
        pause()
        self._resources.note_cordon(self._node)
        self._resources.set_cordon(self._node, cordoned=True)
        self.measures.started_at = monotonic()
        self._watch(lambda: evictor.has_emptied or evictor.has_given_up, evictor.evict_if_due)
        if evictor.has_emptied:
            pause()
            self._autoscaling.terminate(self._id, decrement=False)
            self._resources.note_cordon(None)
            self._watch(self._has_left)
        return evictor.has_emptied

    def _watch(self, is_over: Callable[[], bool], *more_steps: Callable[[], None]) -> None:
        """Polls AWS and the journal until `is_over` or the timeout. It outlasts throttling."""
        while not is_over() and monotonic() < self.measures.started_at + self._timeout:
            for step in (self._read_state, self._read_journal, *more_steps, self._read_targets):
                pause()
                with suppress(ThrottledError, UnreachableError):
                    step()
            pause(_POLL)

    def _has_left(self) -> bool:
        """Whether the instance and its targets have gone, or it is useless to wait any longer."""
        measures = self.measures
        if measures.drain is None:
            since = measures.gone_at or measures.waiting_at
            return since is not None and monotonic() > since + _RECORD_WITHIN
        if not self._released_at:
            return False
        if measures.gone_at and all(
            spans[-1].state == UNLISTED for spans in measures.targets.values()
        ):
            return True
        return monotonic() > self._released_at + _GONE_WITHIN

    def _state(self) -> str:
        """The instance's lifecycle state in its Auto Scaling group."""
        return self._autoscaling.states([self._id]).get(self._id, "Terminated")

    def _read_state(self) -> None:
        measures = self.measures
        asked_at = monotonic()
        state = self._state()
        if state in WAITING_STATES:
            measures.waiting_at = measures.waiting_at or monotonic()
        elif state == "Terminated" or state.startswith("Warmed:"):
            measures.gone_at = measures.gone_at or monotonic()
        elif not (measures.waiting_at or measures.recorded_at):
            measures.not_waiting_at = asked_at

    def _read_journal(self) -> None:
        """Reads the drain's record, and times up to three queue messages while the node is held."""
        measures = self.measures
        drain = measures.drain = self._read_drain()
        if drain is None:
            return
        now = monotonic()
        measures.recorded_at = measures.recorded_at or now
        for receipt in drain.commands:
            if receipt.id in self._unanswered:
                measures.wake_ups.append(now - self._unanswered.pop(receipt.id))
        if drain.released_at:
            self._released_at = self._released_at or now
        elif not self._unanswered and len(measures.wake_ups) < _WAKE_UPS and drain.outcome is None:
            # It extends the deadline by nothing. Unlike a real wake-up, it leaves a receipt.
            command = Command(uuid.uuid4().hex, Verb.EXTEND, self._id, "lastcall drill", time(), 0)
            self._unanswered[command.id] = now
            with suppress(ApiError):  # The assumption is then reported as not checked.
                messaging.send(self._aws, self._resources.settings, command)

    def _test_second_hook(self) -> None:
        """Checks that the second lifecycle hook holds the instance beside lastcall's, and ends it.

        It is ended early, so that it cannot keep alive an instance that lastcall has released.
        """
        measures = self.measures
        if not (self._has_second_hook and (measures.waiting_at or measures.gone_at)):
            return
        is_late = monotonic() > (measures.waiting_at or 0.0) + _SECOND_ACTION_WITHIN
        if measures.drain is None and not is_late:
            return
        try:
            is_open = self._autoscaling.heartbeat(*self._second_hook, self._id)
            drain = self._read_drain()
            if drain and drain.hook and drain.outcome is None:  # lastcall holds the instance.
                if not is_open and not is_late:
                    return
                measures.side_by_side = is_open
            if is_open:
                self._complete_second_action()
        except ApiError as error:
            measures.hook_error = str(error)
        hooks.delete_hook(self._aws, *self._second_hook)
        self._has_second_hook = False

    def _complete_second_action(self) -> None:
        """Completes the second hook's action, and notes whether the instance still waits."""
        measures = self.measures
        self._autoscaling.complete(*self._second_hook, self._id, "CONTINUE")
        pause(2 * _POLL)  # For AWS to act on it.
        measures.closed_heartbeat = self._answer_to_heartbeat()
        still_waits = self._state() in WAITING_STATES
        # If lastcall has released the instance meanwhile, its leaving says nothing about hooks.
        if measures.side_by_side and (
            still_waits
            or (
                (drain := self._read_drain())
                and drain.outcome in (None, Outcome.RELEASED_ELSEWHERE)
            )
        ):
            measures.still_held = still_waits

    def _answer_to_heartbeat(self) -> tuple[str, str]:
        """The code and text with which AWS refuses a heartbeat for the second hook, if it does."""
        group, hook = self._second_hook
        try:
            call(
                self._aws,
                "autoscaling:RecordLifecycleActionHeartbeat",
                AutoScalingGroupName=group,
                LifecycleHookName=hook,
                InstanceId=self._id,
            )
        except (DeniedError, ThrottledError, UnreachableError):
            raise
        except ApiError as error:
            return error.code, error.cause
        return "", ""

    def _read_targets(self) -> None:
        if monotonic() >= self._targets_read_at + _READ_TARGETS_EVERY:
            self._targets_read_at = monotonic()
            for balancer in self._balancers:
                asked_at = monotonic()
                states = network.target_states(self._aws, balancer.target_group)
                state = states.get(balancer.target, UNLISTED)
                self.measures.record_state(balancer.workload, state, asked_at, monotonic())


@dataclass
class _Evictor:
    """Empties a node as `kubectl drain` would, and notes which evictions the gate held.

    Unlike kubectl, it names each pod's UID, so it can never evict a new pod of the same name.
    """

    kube: Kube
    node: str
    canary_pod: str  # As namespace/name.
    first_evictions: dict[str, FirstEviction] = field(default_factory=dict)  # By pod.
    has_emptied: bool = False
    has_given_up: bool = False
    next_at: float = 0.0

    def evict_if_due(self) -> None:
        """Asks to evict the pods that are left on the node, at most every five seconds.

        The canary's pod goes first. If the gate lets that through, no other pod is put at risk.
        """
        if monotonic() < self.next_at:
            return
        self.kube.begin_pass(None)  # Forgets an outage.
        node = nodes.get_node(self.kube, self.node)
        if node is None or not node.unschedulable:
            self.has_given_up = True  # Someone has called it off, and the gate would hold no more.
            return
        left = list(filter(would_be_drained, pods.pods_on(self.kube, self.node)))
        live = {pod.title: pod for pod in left if pod.is_live}
        if self.canary_pod not in self.first_evictions:
            if canary := live.pop(self.canary_pod, None):
                self._evict(canary)
            if not (first := self.first_evictions.get(self.canary_pod)):
                raise LastcallError(
                    f"The drill's test pod {self.canary_pod} stopped before the drill could evict "
                    "it. Run the drill again."
                )
            self.has_given_up = not first.was_held
        self.has_emptied = all(pod.finished for pod in left)
        if live and not self.has_given_up:
            self.next_at = monotonic() + _EVICT_EVERY
            with ThreadPoolExecutor(_EVICTIONS_AT_ONCE) as pool:
                list(pool.map(self._evict, live.values()))

    def _evict(self, pod: Pod) -> None:
        asked_at = monotonic()
        was_held = False
        try:
            if not pods.evict(self.kube, pod):
                return
        except ApiError as error:
            refuser = refuser_of(error, pod.namespace)
            # A 429 from neither a webhook nor a budget means that the API server is busy.
            if error.status != 429 or not (refuser.is_webhook or refuser.is_budget):
                raise
            was_held = refuser.title == "webhook evictions.gate.lastcall"
        self.first_evictions.setdefault(pod.title, FirstEviction(was_held, monotonic() - asked_at))
