"""What a drain would do, for `lastcall plan` and for observe mode. Nothing here writes.

A preview observes a node as a pass does. The forecast then runs the real stages on that
observation.
"""

from collections.abc import Sequence

from lastcall.drain.departure import deadline, opening
from lastcall.drain.forecast.forecast import Forecast, forecast
from lastcall.drain.model.observed import Budget, Node, Observation
from lastcall.drain.model.record import Drain
from lastcall.errors import LastcallError
from lastcall.kube.workloads import list_budgets
from lastcall.reconcile.look.balancer_watch import BalancerWatch
from lastcall.reconcile.look.observer import Observer
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.tasks import TimeLimit

_ROUNDS = 3  # Of balancer readings.


class Preview:
    """Observes some nodes, and forecasts their drains."""

    def __init__(
        self, run: Invocation, drains: Sequence[Drain], beside: Sequence[Drain] | None
    ) -> None:
        """`beside` has other open drains that leave at the same time.

        With None, each drain is previewed alone.
        """
        self._run = run
        self.drains = drains
        shared = None if beside is None else Observer(run, [*beside, *drains])
        self._observers = {drain.instance_id: shared or Observer(run, [drain]) for drain in drains}
        self._nodes: dict[str, Node | None] = {}
        self._seen: dict[str, Observation] = {}
        self.balancers = BalancerWatch(run, drains)

    def look(self, limit: TimeLimit) -> list[tuple[Drain, Exception]]:
        """Observes the nodes that have not been observed yet.

        Returns the drains that failed, with their errors.

        All the Nodes are found first, so that each observation knows which other nodes leave.
        """
        unfound = [drain for drain in self.drains if drain.instance_id not in self._nodes]
        failures = limit.each(self._find_node, unfound)
        unseen = self._nodes.keys() - self._seen.keys()
        todo = [drain for drain in self.drains if drain.instance_id in unseen]
        return failures + limit.each(self._look, todo)

    def read_balancers(self) -> None:
        """Reads as many of the load balancers as a pass has time for."""
        for _ in range(_ROUNDS):
            if not all(drain.scan.done for drain in self.drains):
                self.balancers.read()
        self.balancers.learn_all_delays()

    def forecast(self, drain: Drain, seen: Observation | None = None) -> Forecast:
        """Forecasts the drain of an observed node, as if its instance were now certain to go."""
        now = self._run.now
        certain = drain.model_copy(update={"causes": {}}, deep=True)
        if not drain.departure.has_deadline:
            deadline.begin_hold(certain, self._max_hold(drain), now)
        return forecast(certain, seen or self.seen(drain), self.budgets, self._run.settings, now)

    def seen(self, drain: Drain) -> Observation:
        return self._seen[drain.instance_id]

    def seen_drains(self) -> list[Drain]:
        return [drain for drain in self.drains if drain.instance_id in self._seen]

    @property
    def budgets(self) -> list[Budget]:
        return self._run.once(list_budgets, self._run.kube)

    def _max_hold(self, drain: Drain) -> float:
        run = self._run
        source = run.groups.get(drain.group) if drain.group else self._nodes[drain.instance_id]
        return run.policy(source).max_hold if source else run.settings.max_hold

    def _find_node(self, drain: Drain) -> None:
        node = self._observers[drain.instance_id].reader.find_node(drain)
        opening.record_node(drain, node, self._run.now)
        self._nodes[drain.instance_id] = node

    def _look(self, drain: Drain) -> None:
        """Observes one node.

        Any failed read raises, because a forecast with a hole in it would mislead.
        """
        key = drain.instance_id
        seen = self._observers[key].observe(drain, self._nodes[key], with_volumes=False)
        causes = [*seen.unread.values(), *(part.unread for part in seen.surroundings.values())]
        if cause := next(filter(None, causes), None):
            raise LastcallError(cause)
        self._seen[key] = seen
