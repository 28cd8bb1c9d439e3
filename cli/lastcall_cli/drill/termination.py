"""Removes the node, and watches what AWS and the function make of it."""

import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress

from lastcall.aws import queue
from lastcall.aws.autoscaling import AutoScaling
from lastcall.drain.groups.fleet import WAITING_STATES
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import Outcome
from lastcall.errors import ApiError, ThrottledError, UnreachableError
from lastcall.events import Command, Verb, write_command
from lastcall_cli.aws import hooks, nlbs
from lastcall_cli.drill.choice import ChosenNode
from lastcall_cli.drill.evictions import Evictions
from lastcall_cli.drill.measures import UNLISTED, Measures
from lastcall_cli.drill.resources import CanaryBalancer, DrillResources, second_hook, target_of
from lastcall_cli.drill.stopping import pause, stop_if_asked

_POLL = 0.4
_READ_TARGETS_EVERY = 1.0  # The account's rate is shared with the function.
_WAKE_UPS = 3
# If the drill dies, its hook holds an instance of the group this long at most.
_SECOND_HOOK = hooks.LifecycleHook(120, "CONTINUE")
_SECOND_ACTION_WITHIN = 20.0
_RECORD_WITHIN = 180.0  # Three ticks.
_GONE_WITHIN = 300.0


class Termination:
    def __init__(
        self,
        resources: DrillResources,
        chosen: ChosenNode,
        balancers: Sequence[CanaryBalancer],
        read_drain: Callable[[], Drain | None],
        show_news: Callable[[], object],
    ) -> None:
        self._resources, self._node = resources, chosen.node.name
        self._aws, self._settings = resources.aws, resources.settings
        self._groups = AutoScaling(resources.aws)
        self._group, self._id = chosen.group.name, chosen.instance_id
        self._balancers = balancers
        self._read_drain = read_drain
        self._show_news = show_news
        self._hook = second_hook(resources.settings)
        self._has_hook = False
        self._command: tuple[str, float] | None = None
        self._targets_read_at = 0.0
        self._released_at: float | None = None
        self.has_terminated = False  # After its evictions.
        self.measures = Measures(time.monotonic(), time.monotonic())

    def run(self, patience: float) -> Measures:
        seen = self.measures
        self._read_targets()
        try:
            hooks.put_hook(self._aws, self._group, self._hook, _SECOND_HOOK)
            self._has_hook = True
        except ApiError as error:
            seen.hook_trouble = str(error)
        stop_if_asked()
        seen.terminated_at = seen.unheld_at = time.monotonic()
        self._groups.terminate(self._id, decrement=False)
        self._watch(self._is_over, patience, self._try_hook)
        return seen

    def run_through_the_gate(self, canary_pod: str, patience: float) -> Measures:
        """Evicts first, and terminates only an empty node. That waits too briefly to try hooks."""
        seen, evictions = self.measures, Evictions(self._resources.kube, self._node, canary_pod)
        seen.evictions = evictions.first
        self._read_targets()
        stop_if_asked()
        self._resources.cordon(self._node)
        seen.terminated_at = time.monotonic()
        self._watch(lambda: evictions.is_over, patience, evictions.ask)
        if evictions.has_emptied:
            stop_if_asked()
            self._groups.terminate(self._id, decrement=False)
            self.has_terminated = True
            self._resources.leave_cordoned()
            self._watch(self._is_over, patience)
        return seen

    def _watch(
        self, is_over: Callable[[], bool], patience: float, *more: Callable[[], None]
    ) -> None:
        while not is_over() and time.monotonic() < self.measures.terminated_at + patience:
            for step in (self._read_state, self._follow, *more, self._read_targets):
                stop_if_asked()
                with suppress(ThrottledError, UnreachableError):
                    step()
            pause(_POLL)

    def _is_over(self) -> bool:
        seen, now = self.measures, time.monotonic()
        if seen.drain is None:
            since = seen.gone_at or seen.held_at
            return since is not None and now > since + _RECORD_WITHIN
        if self._released_at is None:
            return False
        has_left = all(states[-1].state == UNLISTED for states in seen.targets.values())
        return (seen.gone_at is not None and has_left) or now > self._released_at + _GONE_WITHIN

    def _read_state(self) -> None:
        seen, asked_at = self.measures, time.monotonic()
        state = self._groups.states([self._id]).get(self._id, "Terminated")
        if state in WAITING_STATES:
            seen.held_at = seen.held_at or time.monotonic()
        elif state == "Terminated" or state.startswith("Warmed:"):
            seen.gone_at = seen.gone_at or time.monotonic()
        elif seen.held_at is None and seen.recorded_at is None:
            seen.unheld_at = asked_at

    def _follow(self) -> None:
        seen = self.measures
        drain = seen.drain = self._read_drain()
        if drain is None:
            return
        now = time.monotonic()
        seen.recorded_at = seen.recorded_at or now
        self._show_news()
        if self._command and any(receipt.id == self._command[0] for receipt in drain.commands):
            seen.wake_ups.append(now - self._command[1])
            self._command = None
        if drain.released_at:
            self._released_at = self._released_at or now
        elif self._command is None and len(seen.wake_ups) < _WAKE_UPS and drain.outcome is None:
            self._send_wake_up()

    def _send_wake_up(self) -> None:
        """Sends a command that changes nothing. Unlike a real wake-up, it leaves a receipt."""
        self._command = uuid.uuid4().hex, time.monotonic()
        command = Command(self._command[0], Verb.EXTEND, self._id, "lastcall drill", time.time(), 0)
        with suppress(ApiError):  # It is then reported as not checked.
            queue.send(self._aws, self._settings, write_command(command))

    def _try_hook(self) -> None:
        """Looks whether the second hook's action is open beside lastcall's, and ends it.

        It ends early, so that it cannot keep alive what lastcall lets go.
        """
        seen = self.measures
        if not self._has_hook or (seen.held_at or seen.gone_at) is None:
            return
        is_late = time.monotonic() > (seen.held_at or 0.0) + _SECOND_ACTION_WITHIN
        if seen.drain is None and not is_late:
            return
        try:
            is_open = self._groups.heartbeat(self._group, self._hook, self._id)
            is_held = self._is_held_by_lastcall()
            if is_held and not is_open and not is_late:
                return
            seen.side_by_side = is_open if is_held else None
            if is_open:
                self._complete_second_action(is_held)
        except ApiError as error:
            seen.hook_trouble = str(error)
        hooks.delete_hook(self._aws, self._group, self._hook)
        self._has_hook = False

    def _complete_second_action(self, is_held: bool) -> None:
        seen, action = self.measures, (self._group, self._hook, self._id)
        self._groups.complete(*action, "CONTINUE")
        pause(2 * _POLL)  # For AWS to act on it.
        seen.closed_heartbeat = self._groups.answer_to_heartbeat(*action)
        waits = self._groups.states([self._id]).get(self._id) in WAITING_STATES
        if is_held and (waits or not self._may_be_released_by_lastcall()):
            seen.still_held = waits

    def _may_be_released_by_lastcall(self) -> bool:
        drain = self._read_drain()
        return drain is None or drain.outcome not in (None, Outcome.RELEASED_ELSEWHERE)

    def _is_held_by_lastcall(self) -> bool:
        drain = self._read_drain()
        return drain is not None and drain.hook is not None and drain.outcome is None

    def _read_targets(self) -> None:
        if time.monotonic() >= self._targets_read_at + _READ_TARGETS_EVERY:
            self._targets_read_at = time.monotonic()
            for balancer in self._balancers:
                asked_at = time.monotonic()
                states = nlbs.target_states(self._aws, balancer.target_group)
                state = states.get(target_of(balancer, self._id), UNLISTED)
                self.measures.see(balancer.workload.name, state, asked_at, time.monotonic())
