"""One pass over the open drains.

It does first what is most harmful to miss, and saves whatever it did.

`schedule.py` chooses the drains that each phase of the pass works on.
"""

import random
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from lastcall.drain.balancers import rounds
from lastcall.drain.departure import opening
from lastcall.drain.forecast.plain_evictions import record_estimate
from lastcall.drain.model.observed import Node, Observation
from lastcall.drain.model.plan import Plan
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import Stage
from lastcall.drain.outcome import tracking
from lastcall.drain.pods.waves import Allowances
from lastcall.drain.stages import Planner, close, release
from lastcall.errors import ApiError, ConflictError, LastcallError, OutOfTimeError
from lastcall.reconcile.look.balancer_watch import BalancerWatch
from lastcall.reconcile.look.observer import Observer, blind
from lastcall.reconcile.look.other_nodes import look_at_instances
from lastcall.reconcile.runtime.invocation import Invocation, Work
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.schedule import Schedule
from lastcall.reconcile.write import lifecycle
from lastcall.reconcile.write.announce import post_events
from lastcall.reconcile.write.execute import Executor
from lastcall.tasks import TimeLimit

_WORKERS = 16
_STARVED = "each pass runs out of time before it reaches this drain"
_NOT_SAVED = Work.RELEASES.failure


class Pass:
    """One pass.

    It can be killed anywhere, because each write is safe to repeat and the next pass looks afresh.
    """

    def __init__(self, run: Invocation, records: Records) -> None:
        self._run = run
        self._records = records
        self._schedule = Schedule(run, records)
        self._observer = Observer(run, self._schedule.open())
        self._executor = Executor(run, records)
        self._allowances = Allowances()
        self._deregistrations: dict[str, tuple[Drain, list[str]]] = {}

    def run(self) -> None:
        if not (self._records.drains or self._records.unfiled):
            return
        self._release_what_is_over()
        self._cordon_new_nodes()
        balancers = self._leave_balancers()
        self._advance_drains()
        self._show_starvation()
        self._save(balancers)
        post_events(self._run, self._records)
        self._run.come_back_by(self._schedule.next_pass())

    def _release_what_is_over(self) -> None:
        """Releases each instance whose drain is over or overdue, even while the cluster is down."""
        self._check_actions([drain for drain in self._records.all() if drain.outcome is not None])
        self._release_unseen()
        described = look_at_instances(self._run, self._schedule.undescribed())
        for drain in described:
            self._records.cached(drain).described_at = self._run.started_at
        # If someone else released it, that is why it is dead.
        self._check_actions([drain for drain in described if drain.instance.dead])
        died = filter(release.needs_look_after_death, described)
        self._each(self._run.limit(Work.DEAD_NODES), self._settle_death, died, _NOT_SAVED)
        self._release_unseen()

    def _cordon_new_nodes(self) -> None:
        """Cordons the new drains' nodes first, so that no evicted pod lands on a leaving node."""
        self._each(self._run.reading, self._cordon, self._schedule.new(), "Node not cordoned")

    def _leave_balancers(self) -> BalancerWatch:
        """Reads the load balancers, then labels the nodes, then deregisters all the nodes together.

        If the label came first, a quick controller could hide which balancers a node was in.
        """
        run = self._run
        schedule = self._schedule
        schedule.choose()
        balancers = BalancerWatch(run, *schedule.watching_balancers())
        with schedule.noting_balancer_news():
            balancers.read()
        half = run.reading.at_most((run.reading.until - run.now) / 2)
        half.each(self._label, schedule.leaving_balancers(), _WORKERS)
        with schedule.noting_balancer_news():
            self._deregister()
            balancers.learn_spare_delays()
        return balancers

    def _advance_drains(self) -> None:
        """Runs the stages of each drain that needs it now."""
        due = self._schedule.to_advance()
        self._check_actions(due)
        self._each(self._run.reading, self._advance, due, "Drain not reached in time")
        with self._schedule.noting_balancer_news():
            self._deregister()

    def _show_starvation(self) -> None:
        """Gives a blocker to each drain that passes keep running out of time for.

        Its deadline still holds.
        """

        def show(drain: Drain) -> None:
            self._records.cached(drain).is_starved = True
            if self._planner(drain, blind(_STARVED)).run_through(Stage.RELEASE).release:
                self._executor.release(drain)

        limit = self._run.limit(Work.STARVED_DRAINS)
        self._each(limit, show, self._schedule.starved(), "Drain not reached in time")

    def _save(self, balancers: BalancerWatch) -> None:
        self._executor.file_released()
        for drain, at in rounds.next_readings(balancers.drains, self._run.settings, self._run.now):
            self._records.cached(drain).next_reading = at
        self._each(self._run.saving, self._records.save, self._schedule.unsaved(), _NOT_SAVED)

    # What the phases do for one drain.

    def _settle_death(self, drain: Drain) -> None:
        with suppress(LastcallError):  # It is then settled without the look, as unverified.
            seen = self._observer.look_after_death(drain)
            release.settle_unseen(drain, self._run.now, seen)

    def _cordon(self, drain: Drain) -> None:
        run = self._run
        try:
            node = self._observer.reader.find_node(drain)
        except OutOfTimeError:
            raise
        except LastcallError:
            return  # Its slice reports that.
        opening.record_node(drain, node, run.now)
        # One that may be left open is cordoned with its label, once the other Nodes are known.
        if node is not None and not drain.departure.may_stand_by(run.now):
            self._put_marks(drain, close.plan_cordon(drain, node, run.settings, run.now))

    def _label(self, drain: Drain) -> None:
        """Runs only the stages up to leave-balancers, so that drains share deregistration calls."""
        if drain.closing.labelled_at is None:
            self._schedule.touch(drain)
        seen = self._observer.look(drain, only_for_closing=True)
        self._gather_deregistrations(drain, self._plan(drain, seen, Stage.LEAVE_BALANCERS))

    def _advance(self, drain: Drain) -> None:
        """Works on one drain: reads the node, runs the stages, makes the writes, and saves."""
        if drain.outcome is not None:
            self._executor.release(drain)
            return
        try:
            seen = self._observer.look(drain)
            plan = self._plan(drain, seen, Stage.RELEASE)
            self._estimate(drain, seen)
        except OutOfTimeError:
            raise
        except Exception as error:
            # Even after a bug in a rule, the node is held, and its deadline still comes.
            self._run.report("Drain could not advance", error, drain)
            plan = self._planner(drain, blind(str(error))).run_through(Stage.RELEASE)
        self._schedule.note_advanced(drain, plan.next_look)
        self._gather_deregistrations(drain, plan)
        self._allowances.trim(plan)
        plan = self._save_choices(drain, plan)
        self._executor.carry_out(drain, plan)
        # One that has only deregistrations to make is saved after those.
        if not plan.release and (plan.evict or plan.delete or plan.changes or not plan.deregister):
            self._records.save(drain)

    def _estimate(self, drain: Drain, seen: Observation) -> None:
        try:
            record_estimate(drain, seen, self._run.settings, self._run.now)
        except Exception as error:  # It is only for a report, so a bug in it must hold no node.
            self._run.report("Harm of a `kubectl drain` not estimated", error, drain)

    def _plan(self, drain: Drain, seen: Observation, last: Stage) -> Plan:
        """Runs the stages up to `last`.

        A Node that lacks its cordon, taint or label gets them first, because later stages wait for
        those.
        """
        planner = self._planner(drain, seen)
        if node := self._put_marks(drain, planner.run_through(Stage.CLOSE)):
            planner = self._planner(drain, replace(seen, node=node))
        return planner.run_through(last)

    def _planner(self, drain: Drain, seen: Observation) -> Planner:
        return Planner(drain, seen, self._run.settings, self._run.now)

    def _put_marks(self, drain: Drain, plan: Plan) -> Node | None:
        """Puts the plan's cordon, taint and label on the Node.

        Returns the patched Node, or None if no patch was tried.
        """
        # One that keeps failing, perhaps slowly, is tried beside the pods' writes instead.
        wanted = plan.marks if plan.waits_in(Stage.CLOSE) else plan.marks - drain.failures.keys()
        if node := self._executor.put_marks(drain, plan.node, wanted):
            self._observer.reader.remember_node(drain, node)
        return node

    def _save_choices(self, drain: Drain, plan: Plan) -> Plan:
        """Saves the plan's choices that a repeated pass could not work out again.

        Returns the plan, without the writes that depend on those choices if the save fails.
        """
        try:
            if tracking.must_be_saved_first(drain, plan):
                self._records.save(drain)
        except ConflictError:
            raise
        except ApiError as error:
            self._run.report(_NOT_SAVED, error, drain)
            return tracking.without_unsaved(drain, plan)
        return plan

    def _gather_deregistrations(self, drain: Drain, plan: Plan) -> None:
        self._records.cached(drain).is_deregistering = False
        if plan.deregister and not plan.release:
            self._deregistrations[drain.instance_id] = drain, plan.deregister

    # What they do for all drains at once.

    def _deregister(self) -> None:
        wanted = list(self._deregistrations.values())
        self._deregistrations.clear()
        for drain in self._executor.deregister(wanted):
            self._records.cached(drain).is_deregistering = True

    def _release_unseen(self) -> None:
        """Releases the drains that are over, as far as their records alone can tell."""
        run = self._run
        records = self._records
        limit = run.limit(Work.RELEASES)
        over = [
            drain
            for drain in records.all()
            if release.plan_unseen(drain, run.settings, run.now).release
        ]
        random.shuffle(over)  # A release that fails slowly must not always come first.
        self._each(
            limit, self._executor.release, self._schedule.take_once("release", over), _NOT_SAVED
        )
        self._executor.file_released()
        unfiled = self._schedule.take_once("release", records.unfiled.values())
        for drain, error in limit.each(records.file, unfiled):
            run.report("Drain not moved to the history", error, drain)

    def _check_actions(self, drains: Iterable[Drain]) -> None:
        lifecycle.notice_closed_actions(self._run, self._schedule.take_once("check", drains))

    def _each(
        self, limit: TimeLimit, step: Callable[[Drain], None], drains: Iterable[Drain], failed: str
    ) -> None:
        """Runs one step for several drains side by side.

        A drain whose step fails is tried again in a later pass.
        """

        def touch_and_step(drain: Drain) -> None:
            self._schedule.touch(drain)
            step(drain)

        for drain, error in limit.each(touch_and_step, drains, _WORKERS):
            if isinstance(error, OutOfTimeError):
                self._run.report(failed, error)
            elif not isinstance(error, ConflictError):
                self._run.report(_NOT_SAVED, error, drain)
                self._schedule.note_failure(drain)
