"""The looking half of a pass, for nodes that are not leaving. It writes nothing."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.drain.departure import opening
from lastcall.drain.forecast.forecast import Forecast, forecast
from lastcall.drain.model.observed import Group
from lastcall.drain.model.policy import Policy
from lastcall.drain.model.record import Drain
from lastcall.errors import ThrottledError
from lastcall.kube.budgets import list_budgets
from lastcall.kube.client import Kube
from lastcall.reconcile.observe import Observer
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.runtime import Runtime
from lastcall.reconcile.runtime.telemetry import Telemetry
from lastcall.reconcile.watch_balancers import BalancerReader
from lastcall.settings import Settings
from lastcall.tasks import TimeLimit

_HOUR = 3600.0
_THROTTLED_AT_MOST = 20


class _Strict(Telemetry):
    """A pass logs a failure and goes on. A plan with a hole in it would mislead, so it stops."""

    throttled = 0

    def failure(
        self, message: str, error: Exception, drain: Drain | None = None, **fields: Any
    ) -> None:
        self.throttled += 1
        if not isinstance(error, ThrottledError) or self.throttled > _THROTTLED_AT_MOST:
            raise error


class Rehearsal(Runtime):
    """Runs with the caller's credentials and kubeconfig."""

    def __init__(self, settings: Settings, aws: Aws, kube: Kube) -> None:
        super().__init__(settings, aws, Clock())
        self.log = _Strict(settings.cluster_name)
        self._callers_kube = kube

    def connect(self) -> Kube:
        return self._callers_kube

    def forecasts(self, groups: Mapping[str, Group], *, together: bool) -> list[Forecast]:
        """For each instance, in the order given: as if all left now, or that one alone."""
        run = Invocation(self, _HOUR)
        run.logs_repeats = True
        run.reading = run.answering = TimeLimit(self.clock, self.clock.now() + _HOUR)
        drains = [
            opening.open_drain(each, group, Policy.of(group, self.settings), self.clock.now())
            for each, group in groups.items()
        ]
        observer = Observer(run, drains)
        undescribed = drains
        while undescribed:
            undescribed = undescribed[len(observer.look_at_instances(undescribed)) :]
        balancers = BalancerReader(run, drains)
        while not all(drain.scan.done for drain in drains):
            balancers.read()
        while any(each.delay is None for drain in drains for each in drain.balancers.values()):
            balancers.learn_all_delays(patience=2)
        run.kube.begin_pass(None)  # Lists are read whole, however long they take.
        budgets, found = list_budgets(run.kube), {}

        def find(drain: Drain) -> None:
            opening.record_node(drain, observer.find_node(drain), self.clock.now())

        def rehearse(drain: Drain) -> None:
            seen = replace(
                observer.observe(drain, observer.find_node(drain), with_volumes=False),
                leaving=frozenset(one.node or "" for one in (drains if together else [drain])),
                queued=False,
                still_open=frozenset(),
            )
            found[drain.instance_id] = forecast(
                drain, seen, budgets, self.settings, self.clock.now()
            )

        for step in (find, rehearse):
            for _, error in run.reading.each(step, drains):
                raise error
        return [found[instance_id] for instance_id in groups]
