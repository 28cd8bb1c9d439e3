"""What a drain would do, for `lastcall plan` and observe mode. It writes nothing.

It looks as a pass does, and the forecast runs the drain's own stages on what it saw.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.drain.departure import deadline, opening
from lastcall.drain.forecast.forecast import Forecast, forecast
from lastcall.drain.model.observed import Budget, Group, Node, Observation
from lastcall.drain.model.policy import Policy
from lastcall.drain.model.record import Drain
from lastcall.errors import LastcallError, ThrottledError
from lastcall.kube.budgets import list_budgets
from lastcall.kube.client import Kube
from lastcall.reconcile.look.balancer_watch import BalancerWatch
from lastcall.reconcile.look.instances import look_at_instances
from lastcall.reconcile.look.observer import Observer
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.runtime import Runtime
from lastcall.reconcile.runtime.telemetry import Telemetry
from lastcall.settings import Settings
from lastcall.tasks import TimeLimit
from lastcall.text import counted

_HOUR = 3600.0
_ROUNDS = 3  # Of balancer readings.
_THROTTLED_AT_MOST = 20


class Preview:
    def __init__(
        self, run: Invocation, drains: Sequence[Drain], beside: Sequence[Drain] | None
    ) -> None:
        """They leave together, and `beside` these open drains. With None, each leaves alone."""
        self._run = run
        self.drains = drains
        shared = None if beside is None else Observer(run, [*beside, *drains])
        self._observers = {drain.instance_id: shared or Observer(run, [drain]) for drain in drains}
        self._nodes: dict[str, Node | None] = {}
        self._seen: dict[str, Observation] = {}
        self.balancers = BalancerWatch(run, drains)

    def look(self, limit: TimeLimit) -> list[tuple[Drain, Exception]]:
        """Observes the nodes that it has not yet seen, and returns those that it could not.

        It finds all the Nodes first, so that each observation knows which others leave.
        """
        unfound = [drain for drain in self.drains if drain.instance_id not in self._nodes]
        failures = limit.each(self._find_node, unfound)
        unseen = self._nodes.keys() - self._seen.keys()
        todo = [drain for drain in self.drains if drain.instance_id in unseen]
        return failures + limit.each(self._look, todo)

    def read_balancers(self) -> None:
        """Reads as much of the balancers as a pass has time for."""
        for _ in range(_ROUNDS):
            if not all(drain.scan.done for drain in self.drains):
                self.balancers.read()
        self.balancers.learn_all_delays(patience=1)

    def forecast(self, drain: Drain, seen: Observation | None = None) -> Forecast:
        """Forecasts a drain that it has seen, as if its instance were now certain to go."""
        run, now = self._run, self._run.clock.now()
        certain = drain.model_copy(update={"causes": {}}, deep=True)
        if not drain.departure.has_deadline:
            deadline.begin_hold(certain, self._max_hold(drain), now)
        return forecast(certain, seen or self.seen(drain), self.budgets, run.settings, now)

    def seen(self, drain: Drain) -> Observation:
        return self._seen[drain.instance_id]

    @property
    def budgets(self) -> list[Budget]:
        return self._run.memo.get("budgets", lambda: list_budgets(self._run.kube))

    def _max_hold(self, drain: Drain) -> float:
        run = self._run
        source = run.groups.get(drain.group) if drain.group else self._nodes[drain.instance_id]
        return Policy.of(source, run.settings).max_hold if source else run.settings.max_hold

    def _find_node(self, drain: Drain) -> None:
        node = self._observers[drain.instance_id].find_node(drain)
        opening.record_node(drain, node, self._run.clock.now())
        self._nodes[drain.instance_id] = node

    def _look(self, drain: Drain) -> None:
        """Observes one node. A forecast with a hole in it would mislead, so any failure raises."""
        observer, node = self._observers[drain.instance_id], self._nodes[drain.instance_id]
        seen = observer.observe(drain, node, with_volumes=False)
        causes = [*seen.unread.values(), *(around.unread for around in seen.surroundings.values())]
        if cause := next(filter(None, causes), None):
            raise LastcallError(cause)
        self._seen[drain.instance_id] = seen


class _Strict(Telemetry):
    """Raises the failures that a pass would only log, as a plan with a hole would mislead."""

    throttled = 0

    def failure(
        self, message: str, error: Exception, drain: Drain | None = None, **fields: Any
    ) -> None:
        self.throttled += 1
        if not isinstance(error, ThrottledError) or self.throttled > _THROTTLED_AT_MOST:
            raise error


class Previewer(Runtime):
    """Makes previews for a command, with the caller's credentials and kubeconfig."""

    def __init__(self, settings: Settings, aws: Aws, kube: Kube) -> None:
        super().__init__(settings, aws, Clock())
        self.log = _Strict(settings.cluster_name)
        self.tell: Callable[[str, str], None] = lambda step, how_far: None
        self._callers_kube = kube

    def connect(self) -> Kube:
        return self._callers_kube

    def forecasts(self, groups: Mapping[str, Group | Node], *, together: bool) -> list[Forecast]:
        """A forecast for each instance, in order: as if all left now, or that one alone."""
        preview, found = self.look_at(groups, together=together), []
        for done, drain in enumerate(preview.drains):
            self.tell("Forecasting", f"{done} of {len(groups)}")
            found.append(preview.forecast(drain))
        return found

    def look_at(self, owners: Mapping[str, Group | Node], *, together: bool) -> Preview:
        """Sees each instance and its balancers. It comes with its group, or else its Node."""
        run = Invocation(self, _HOUR)
        run.logs_repeats = True
        run.reading = run.answering = TimeLimit(self.clock, self.clock.now() + _HOUR)
        drains = [self._open(key, owner) for key, owner in owners.items()]
        undescribed, preview = drains, Preview(run, drains, () if together else None)
        self.tell("Reading the load balancers", "")
        while undescribed:
            undescribed = undescribed[len(look_at_instances(run, undescribed)) :]
        while not all(drain.scan.done for drain in drains):
            preview.balancers.read()
        while any(
            membership.delay is None for drain in drains for membership in drain.balancers.values()
        ):
            preview.balancers.learn_all_delays(patience=2)
        self.tell(f"Reading the pods of {counted(len(drains), 'node')}", "")
        run.kube.begin_pass(None)  # Lists are read whole, however long they take.
        for _, error in preview.look(run.reading):
            raise error
        return preview

    def _open(self, instance_id: str, owner: Group | Node) -> Drain:
        group, now = owner if isinstance(owner, Group) else None, self.clock.now()
        drain = opening.open_drain(instance_id, group, Policy.of(owner, self.settings), now)
        if isinstance(owner, Node):
            opening.record_node(drain, owner, now)
        return drain
