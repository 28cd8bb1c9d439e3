"""One pass over all open drains: observe, decide, act."""

import random
from collections.abc import Callable

from lastcall.drain import balancers, closing, pacing
from lastcall.drain.decide import decide, decide_blind
from lastcall.drain.observed import Node, Observation
from lastcall.drain.plan import Plan
from lastcall.drain.record import Drain
from lastcall.errors import ConflictError, LastcallError, OutOfTimeError
from lastcall.reconcile import execute, lifecycle
from lastcall.reconcile.invocation import Invocation
from lastcall.reconcile.ledger import Ledger
from lastcall.reconcile.observe import Observer
from lastcall.reconcile.read_balancers import Survey


class Pass:
    """Can be killed anywhere: each write is safe to repeat, and the next pass looks afresh."""

    def __init__(self, run: Invocation, ledger: Ledger) -> None:
        self._run = run
        self._ledger = ledger
        self._undecided = [drain for drain in self._in_fair_order() if drain.outcome is None]
        self._observer = Observer(run, self._undecided)
        self._nodes: dict[str, Node | None] = {}
        self._errors: dict[str, Exception] = {}
        self._next_looks: dict[str, float] = {}

    def run(self) -> float:
        """Returns when the next pass is due."""
        self._observer.look_at_instances()
        survey = Survey(self._run, self._undecided)
        new = [drain for drain in self._undecided if drain.cordoned_at is None]

        self._for_each(self._find, new)
        survey.read()  # Before the label, or a quick controller could hide where the node was.
        self._for_each(self._close_new, new)  # All of them, so that no pod moves onto one.
        survey.deregister(self._saved_for_deregistering())
        survey.learn_delays()
        self._report(self._run.budget.each(self._advance, self._in_fair_order()))
        self._report(self._run.closing_budget.each(self._ledger.save, self._ledger.all()))
        return self._next_pass()

    def _find(self, drain: Drain) -> None:
        node = self._nodes[drain.instance_id] = self._observer.find_node(drain)
        drain.node_absent = node is None
        if node is not None:
            closing.meet(drain, node, self._run.clock.now())

    def _close_new(self, drain: Drain) -> None:
        if node := self._nodes.get(drain.instance_id):
            try:
                seen = self._observer.observe_for_closing(drain, node)
            except LastcallError:
                self._close(drain, node, label=False)  # The cordon alone can do no harm.
                raise
            self._close(drain, node, label=self._may_label(drain, seen))

    def _may_label(self, drain: Drain, seen: Observation) -> bool:
        run = self._run
        return not closing.hold_label(drain, seen, run.settings, run.clock.now()).blockers

    def _close(self, drain: Drain, node: Node, *, label: bool) -> None:
        self._nodes[drain.instance_id] = execute.close_node(self._run, node, label=label)
        closing.closed(drain, self._run.clock.now(), labelled=label)

    def _saved_for_deregistering(self) -> list[Drain]:
        """A target with no delay vanishes at once, so the journal must know of it first."""
        settings = self._run.settings
        drains = [
            drain
            for drain in self._undecided
            if any(
                balancers.wants_deregistering(drain, each, settings)
                for each in drain.balancers.values()
            )
        ]
        # One that was closed in an earlier pass may have lost its label since.
        self._for_each(self._assert_closed, drains)
        drains = [drain for drain in drains if drain.instance_id in self._nodes]
        self._for_each(self._ledger.save, drains)
        if self._run.budget.spent:
            return []
        return [drain for drain in drains if drain.instance_id not in self._errors]

    def _assert_closed(self, drain: Drain) -> None:
        if drain.instance_id not in self._nodes:
            self._find(drain)
        if node := self._nodes[drain.instance_id]:
            self._close(drain, node, label=drain.labelled_at is not None)

    def _advance(self, drain: Drain) -> None:
        run = self._run
        run.runtime.visited[drain.instance_id] = run.clock.now()
        if drain.outcome is None:
            plan = self._plan(drain)
            self._next_looks[drain.instance_id] = plan.next_look
            if plan.delete or (plan.evict and drain.moving):
                self._ledger.save(drain)  # A repeated pass could not work these choices out again.
            execute.carry_out(run, drain, plan)
        if drain.outcome is None:
            self._ledger.save(drain)
        else:
            lifecycle.release(run, self._ledger, drain)

    def _plan(self, drain: Drain) -> Plan:
        run = self._run
        try:
            if error := self._errors.get(drain.instance_id):
                raise error
            self._assert_closed(drain)
            node = self._nodes[drain.instance_id]
            seen = self._observer.observe(drain, node)
            if node and drain.labelled_at is None and self._may_label(drain, seen):
                self._close(drain, node, label=True)
            return decide(drain, seen, run.settings, run.clock.now())
        except Exception as error:
            # Even after a bug in a rule, the node is held, and its deadline still comes.
            run.log.failure("Drain could not advance", error, drain)
            return decide_blind(drain, str(error), run.settings, run.clock.now())

    def _for_each(self, step: Callable[[Drain], None], drains: list[Drain]) -> None:
        """A drain whose step fails takes no further step, and is held."""
        todo = [drain for drain in drains if drain.instance_id not in self._errors]
        for drain, error in self._run.budget.each(step, todo):
            if not isinstance(error, OutOfTimeError):
                self._errors[drain.instance_id] = error

    def _report(self, failures: list[tuple[Drain, Exception]]) -> None:
        now = self._run.clock.now()
        for drain, error in failures:
            if not isinstance(error, OutOfTimeError | ConflictError):
                self._run.log.failure("Drain not saved or released", error, drain)
                since = min(now, drain.timeline[-1].at) if drain.timeline else now
                self._next_looks[drain.instance_id] = pacing.retry(now, since)

    def _in_fair_order(self) -> list[Drain]:
        """Overdue drains first, then those that a pass has not reached for longest."""
        now, visited = self._run.clock.now(), self._run.runtime.visited
        drains = self._ledger.all()
        random.shuffle(drains)  # After a cold start, chance is what keeps the order fair.
        return sorted(
            drains, key=lambda each: (each.deadline > now, visited.get(each.instance_id, 0.0))
        )

    def _next_pass(self) -> float:
        now, times = self._run.clock.now(), [pacing.AT_THE_TICK]
        for drain in self._ledger.all():
            times.append(self._next_looks.get(drain.instance_id, now))
            if drain.hook and now <= drain.deadline:
                times.append(max(now + 1, pacing.heartbeat_needed_by(drain.hook)))
        return min(times)
