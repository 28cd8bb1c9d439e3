"""One pass over the open drains. It does the work in order of harm, and saves whatever it did."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from lastcall.drain.balancers.memberships import news as balancer_news
from lastcall.drain.context import Context
from lastcall.drain.departure import opening
from lastcall.drain.model import pacing
from lastcall.drain.model.observed import Observation
from lastcall.drain.model.plan import Plan
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import MembershipState, Stage
from lastcall.drain.stages import close, make_plan, release
from lastcall.errors import ConflictError, LastcallError, OutOfTimeError
from lastcall.reconcile.observe import CACHE_FOR, Observer, blind
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.watch_balancers import BalancerReader
from lastcall.reconcile.write import lifecycle
from lastcall.reconcile.write.execute import Executor
from lastcall.tasks import TimeLimit

_WORKERS = 16
_SERVED_ANYWAY = 8  # So many drains get a slice in each pass, whether or not they are due.
_URGENCY = 60.0  # A Spot or overdue drain counts as having waited this much longer.
_STARVED_AFTER = 60.0
_RELEASES_FOR = 4.0
_UNSAVED_FOR = 10.0
# What a pass does for all drains at once must not grow until it leaves no time for the slices.
_IN_HAND = 100
_STARVED = "passes run out of time before they get to it"


class Pass:
    """Can be killed anywhere: each write is safe to repeat, and the next pass looks afresh."""

    def __init__(self, run: Invocation, records: Records) -> None:
        self._run = run
        self._records = records
        self._observer = Observer(run, self._open())
        self._executor = Executor(run, records)
        self._checked: set[str] = set()  # Their actions were open in this pass.
        self._tried_release: set[str] = set()
        self._touched: dict[str, Drain] = {}
        self._in_hand: list[Drain] = []

    def run(self) -> float:
        """Returns when the next pass is due."""
        run = self._run
        self._check_actions([drain for drain in self._records.all() if drain.outcome is not None])
        self._release_what_is_over()
        self._look_at_instances()
        self._release_what_is_over()

        self._each(run.reading, self._cordon, self._new(), "Node not cordoned")

        # Before the label, or a quick controller could hide where a node was.
        self._take_in_hand()
        balancers = BalancerReader(run, _emptying(self._open()), _emptying(self._in_hand))
        with self._noting_balancer_news():
            balancers.read()
        half = run.reading.at_most((run.reading.until - run.clock.now()) / 2)
        half.each(self._label, self._leaving_balancers(), _WORKERS)
        with self._noting_balancer_news():
            self._executor.deregister()
            balancers.learn_spare_delays()

        due = self._due()
        self._check_actions(due)
        self._each(run.reading, self._serve, due, "Drain not served")
        with self._noting_balancer_news():
            self._executor.deregister()

        self._show_starvation()
        self._executor.file_released()
        next_reading = self._note_next_readings(balancers)
        self._save(min(self._next_look(), next_reading))
        self._executor.post_events()
        return min(self._next_look(), next_reading)

    def _take_in_hand(self) -> None:
        """Chooses the drains whose balancers and stages this pass works on. Usually that is all."""
        now, known = self._run.clock.now(), self._records.known

        def can_wait(drain: Drain) -> bool:
            mine = known[drain.instance_id]
            return min(mine.next_look, mine.next_reading) > now and not mine.deregistering

        def place(drain: Drain) -> tuple[bool, bool]:
            # A label starts the balancers' delay, so each node's first turn comes before a second.
            return can_wait(drain), known[
                drain.instance_id
            ].had_turn and not drain.departure.has_fixed_end

        self._in_hand = sorted(self._in_fair_order(), key=place)[:_IN_HAND]
        for drain in self._in_hand:
            known[drain.instance_id].had_turn = True

    def _note_next_readings(self, balancers: BalancerReader) -> float:
        """Returns the earliest, also of the drains that were not in hand."""
        known = self._records.known
        for key, moment in balancers.next_due_by_drain().items():
            if key in known:
                known[key].next_reading = moment
        times = (known[drain.instance_id].next_reading for drain in _emptying(self._open()))
        return min(times, default=pacing.AT_THE_TICK)

    def _release_what_is_over(self) -> None:
        """Needs neither Kubernetes nor a balancer."""
        run, records, now = self._run, self._records, self._run.clock.now()
        limit = run.writing.at_most(_RELEASES_FOR)
        over = [
            drain
            for drain in records.all()
            if drain.instance_id not in self._tried_release
            and release.plan_unseen(drain, run.settings, now).release
        ]
        self._tried_release.update(drain.instance_id for drain in over)
        random.shuffle(over)  # One that fails slowly must not always come first.
        self._each(limit, self._executor.release, over, "Drain not saved or released")
        self._executor.file_released()
        unfiled = [one for key, one in records.unfiled.items() if key not in self._tried_release]
        self._tried_release.update(records.unfiled)
        for drain, error in limit.each(records.file, unfiled):
            run.report("Drain not moved to the history", error, drain)

    def _look_at_instances(self) -> None:
        now, known = self._run.clock.now(), self._records.known
        stale = [
            one for one in self._open() if now >= known[one.instance_id].described_at + CACHE_FOR
        ]
        stale.sort(key=lambda drain: known[drain.instance_id].described_at)
        described = self._observer.look_at_instances(stale[:_IN_HAND])
        for drain in described:
            known[drain.instance_id].described_at = now
        # If someone else released it, that is why it is dead.
        self._check_actions([drain for drain in described if drain.dead])

    def _check_actions(self, drains: Sequence[Drain]) -> None:
        unchecked = [
            drain
            for drain in drains
            if drain.instance_id not in self._checked
            # A heartbeat of this invocation has proved it already.
            and not (drain.hook and drain.hook.heartbeat_at >= self._run.started_at)
        ]
        self._checked.update(drain.instance_id for drain in unchecked)
        lifecycle.notice_closed_actions(self._run, unchecked)

    def _cordon(self, drain: Drain) -> None:
        """Comes before any eviction, so that no pod moves onto a node that is leaving too."""
        run = self._run
        try:
            node = self._observer.find_node(drain)
        except OutOfTimeError:
            raise
        except LastcallError:
            return  # Its slice reports that.
        opening.record_node(drain, node, run.clock.now())
        # One that may be left open is cordoned with its label, once the other Nodes are known.
        if node is not None and not drain.departure.may_stand_by(run.clock.now()):
            context = Context(drain, Observation(node), run.settings, run.clock.now())
            close.cordon(context, node)
            self._put_marks(context.drain, context.seen, context.plan)

    def _label(self, drain: Drain) -> None:
        """The first stages alone, so that the drains can share their deregistrations."""
        if drain.labelled_at is None:
            self._touch([drain])
        seen = self._close(drain, self._observer.look(drain, only_for_closing=True))
        plan = self._plan(drain, seen, Stage.LEAVE_BALANCERS)
        self._executor.gather_deregistrations(drain, plan)

    @contextmanager
    def _noting_balancer_news(self) -> Iterator[None]:
        drains = self._in_hand
        before = [balancer_news(drain) for drain in drains]
        yield
        for drain, (gist, progress) in zip(drains, before, strict=True):
            if known := self._records.known.get(drain.instance_id):
                new_gist, new_progress = balancer_news(drain)
                known.unsaved |= new_progress != progress
                if new_gist != gist:
                    self._touch([drain])
                    known.next_look = 0.0

    def _serve(self, drain: Drain) -> None:
        """One drain's slice: read, run every stage, write, save."""
        run = self._run
        if drain.outcome is not None:
            self._executor.release(drain)
            return
        try:
            plan = self._plan(drain, self._close(drain, self._observer.look(drain)))
        except OutOfTimeError:
            raise
        except Exception as error:
            # Even after a bug in a rule, the node is held, and its deadline still comes.
            run.report("Drain could not advance", error, drain)
            plan = self._plan(drain, blind(str(error)))
        known = self._records.known[drain.instance_id]
        known.served_at, known.next_look = run.started_at, plan.next_look
        self._executor.carry_out(drain, plan)
        # One that has only deregistrations to make is saved after those.
        if not plan.release and (plan.evict or plan.delete or plan.changes or not plan.deregister):
            self._records.save(drain)

    def _close(self, drain: Drain, seen: Observation) -> Observation:
        """Puts on the marks that later stages wait for, and returns the observation with them."""
        return self._put_marks(drain, seen, self._plan(drain, seen, Stage.CLOSE))

    def _put_marks(self, drain: Drain, seen: Observation, plan: Plan) -> Observation:
        # One that keeps failing, perhaps slowly, is tried beside the pods' writes instead.
        if not plan.marks.isdisjoint(drain.failures) and not plan.waits_in(Stage.CLOSE):
            plan.marks.difference_update(drain.failures)
        node = self._executor.put_marks(drain, plan)
        if node is None:
            return seen
        self._observer.remember_node(drain, node)
        return replace(seen, node=node)

    def _plan(self, drain: Drain, seen: Observation, through: Stage = Stage.RELEASE) -> Plan:
        return make_plan(drain, seen, self._run.settings, self._run.clock.now(), through)

    def _show_starvation(self) -> None:
        """Gives a blocker to each drain that passes keep missing. Its deadline holds as ever."""
        run, known = self._run, self._records.known
        now, seen = run.clock.now(), blind(_STARVED)

        def is_starved(drain: Drain) -> bool:
            mine = known[drain.instance_id]
            if mine.served_at >= run.started_at or mine.next_look > run.started_at:
                return False
            waited = now - max(mine.served_at, mine.next_look, drain.started_at)
            says_so = any(blocker.text.endswith(_STARVED) for blocker in drain.blockers)
            is_overdue = drain.departure.is_overdue(now)
            return is_overdue or (waited > _STARVED_AFTER and not says_so)

        def show(drain: Drain) -> None:
            if self._plan(drain, seen).release:
                self._executor.release(drain)

        starved = sorted(filter(is_starved, self._open()), key=lambda drain: drain.deadline)
        limit = run.saving.at_most(_RELEASES_FOR)
        self._each(limit, show, starved[:_IN_HAND], "Drain not served")

    def _save(self, next_pass: float) -> None:
        """Mere progress with the balancers may wait for a pass that is about to come."""
        known = self._records.known
        drains = [
            drain
            for key, drain in self._records.drains.items()
            if key in self._touched
            or (known[key].unsaved and next_pass > known[key].saved_at + _UNSAVED_FOR)
        ]
        self._each(self._run.saving, self._records.save, drains, "Drain not saved or released")

    def _each(
        self, limit: TimeLimit, step: Callable[[Drain], None], drains: Iterable[Drain], failed: str
    ) -> None:
        def touch_and_step(drain: Drain) -> None:
            self._touch([drain])
            step(drain)

        run = self._run
        for drain, error in limit.each(touch_and_step, drains, _WORKERS):
            known = self._records.known.get(drain.instance_id)
            if isinstance(error, OutOfTimeError):
                run.report(failed, error)
            elif not isinstance(error, ConflictError):
                run.report("Drain not saved or released", error, drain)
                since = drain.timeline[-1].at if drain.timeline else drain.started_at
                if known is not None:
                    known.next_look = pacing.retry(run.clock.now(), since)

    def _touch(self, drains: Iterable[Drain]) -> None:
        """Has them saved at the end of the pass."""
        self._touched |= {drain.instance_id: drain for drain in drains}

    def _open(self) -> list[Drain]:
        return [drain for drain in self._records.all() if drain.outcome is None]

    def _new(self) -> list[Drain]:
        """Those whose cordon has not been tried. One that fails is tried again in its slice."""
        return [
            drain
            for drain in self._in_fair_order()
            if drain.cordoned_at is None
            and not drain.departure.is_called_off
            and not drain.departure.is_stopped
            and not drain.node_absent
            and all(failure.cause == _STARVED for failure in drain.failures.values())
        ]

    def _leaving_balancers(self) -> list[Drain]:
        """Those for which the label or a deregistration may be due."""
        known, due = self._records.known, {drain.instance_id for drain in self._due()}
        return [
            drain
            for drain in _emptying(self._still_in_hand())
            if known[drain.instance_id].deregistering
            or (drain.instance_id in due and _is_in_reach_of_balancers(drain))
        ]

    def _due(self) -> list[Drain]:
        now, known, drains = self._run.clock.now(), self._records.known, self._still_in_hand()
        return [
            drain
            for place, drain in enumerate(drains)
            if place < _SERVED_ANYWAY or known[drain.instance_id].next_look <= now
        ]

    def _still_in_hand(self) -> list[Drain]:
        still_open = {drain.instance_id for drain in self._open()}
        return [drain for drain in self._in_hand if drain.instance_id in still_open]

    def _in_fair_order(self) -> list[Drain]:
        """Least recently served first, and of those the oldest."""
        now, known = self._run.clock.now(), self._records.known

        def place(drain: Drain) -> tuple[float, float]:
            served_at = known[drain.instance_id].served_at
            head_start = _URGENCY * (
                drain.departure.has_fixed_end or drain.departure.is_overdue(now)
            )
            # After a cold start, chance is what keeps the order fair.
            return served_at - head_start, drain.started_at if served_at else random.random()

        return sorted(self._open(), key=place)

    def _next_look(self) -> float:
        now, times = self._run.clock.now(), [pacing.AT_THE_TICK]
        if self._run.unfinished:
            return now
        for drain in self._records.all():
            known = self._records.known[drain.instance_id]
            times.append(min(known.next_look, now + 1) if known.deregistering else known.next_look)
            if hook := lifecycle.hook_to_keep_open(drain, now):
                times.append(max(now + 1, pacing.heartbeat_needed_by(hook)))
        return max(now, min(times))


def _emptying(drains: Iterable[Drain]) -> list[Drain]:
    """Those whose balancers matter. One that stands by must know how long they would take."""
    return [drain for drain in drains if drain.departure.is_emptying or drain.standing_by]


def _is_in_reach_of_balancers(drain: Drain) -> bool:
    return (drain.labelled_at is None and not drain.node_absent) or any(
        membership.state == MembershipState.REGISTERED for membership in drain.balancers.values()
    )
