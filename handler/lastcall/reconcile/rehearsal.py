"""The looking half of a pass, for nodes that are not leaving. It writes nothing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.drain import opening
from lastcall.drain.forecast import Forecast, forecast
from lastcall.drain.observed import Group
from lastcall.drain.record import Drain
from lastcall.errors import ThrottledError
from lastcall.kube.budgets import list_budgets
from lastcall.kube.client import Kube
from lastcall.reconcile.invocation import Invocation
from lastcall.reconcile.observe import Observer
from lastcall.reconcile.read_balancers import Survey
from lastcall.reconcile.runtime import Runtime
from lastcall.reconcile.telemetry import Telemetry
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

    def forecasts(self, group: Group, instance_ids: Sequence[str]) -> list[Forecast]:
        """Each as if that node alone left now."""
        run = Invocation(self, _HOUR)
        run.budget = TimeLimit(self.clock, self.clock.now() + _HOUR)
        drains = [
            opening.open_drain(each, group, self.settings, self.clock.now())
            for each in instance_ids
        ]
        observer = Observer(run, drains)
        observer.look_at_instances()
        survey = Survey(run, drains)
        while not all(drain.scan.done for drain in drains):
            survey.read()
        while any(each.delay is None for drain in drains for each in drain.balancers.values()):
            survey.learn_delays(("registered", "draining", "left"), patience=2)
        budgets, found = list_budgets(run.kube), []

        def rehearse(drain: Drain) -> None:
            node = observer.find_node(drain)
            drain.node, drain.volumes_done = node.name if node else None, True
            seen = replace(observer.observe(drain, node), leaving=frozenset([drain.node or ""]))
            found.append(forecast(drain, seen, budgets, self.settings, self.clock.now()))

        for _, error in run.budget.each(rehearse, drains):
            raise error
        return found
