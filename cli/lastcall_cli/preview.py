"""Previews drains for a command, with the user's own credentials and kubeconfig."""

import logging
import math
from collections.abc import Callable, Mapping

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.drain.departure import opening
from lastcall.drain.forecast.forecast import Forecast
from lastcall.drain.model.observed import Group, Node
from lastcall.drain.model.record import Drain
from lastcall.errors import ThrottledError
from lastcall.kube.client import Kube
from lastcall.reconcile.look.other_nodes import look_at_instances
from lastcall.reconcile.preview import Preview
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.runtime import Runtime
from lastcall.settings import Settings
from lastcall.text import counted

_THROTTLED_AT_MOST = 20


class Previewer:
    """Reads what a pass would read, for as long as that takes, and forecasts the drains.

    A pass goes on after a failed read. A preview raises the failure, because a forecast with a
    hole in it would mislead.
    """

    def __init__(self, settings: Settings, aws: Aws, kube: Kube) -> None:
        silent = logging.Logger("preview", logging.CRITICAL)
        self._runtime = Runtime(settings, aws, Clock(), kube, silent)
        self.settings = settings
        self.kube = kube
        self.autoscaling = AutoScaling(aws)
        self.tell: Callable[[str, str], None] = lambda step, how_far: None

    def forecasts(self, owners: Mapping[str, Group | Node], *, together: bool) -> list[Forecast]:
        """A forecast for each instance, in order: as if all left together, or each left alone."""
        preview = self.look_at(owners, together=together)
        forecasts = []
        for done, drain in enumerate(preview.drains):
            self.tell("Forecasting", f"{done} of {len(owners)}")
            forecasts.append(preview.forecast(drain))
        return forecasts

    def look_at(self, owners: Mapping[str, Group | Node], *, together: bool) -> Preview:
        """Reads the instances, their load balancers and their pods.

        `owners` has each instance's Auto Scaling group by instance id, or else its Node.
        """
        run = Invocation(self._runtime, math.inf)
        drains = [_open(run, key, owner) for key, owner in owners.items()]
        preview = Preview(run, drains, () if together else None)
        self.tell("Reading the load balancers", "")
        undescribed = drains
        while undescribed:
            undescribed = undescribed[len(look_at_instances(run, undescribed)) :]
            _raise_failures(run)
        while not all(drain.scan.done for drain in drains):
            preview.balancers.read()
            _raise_failures(run)
        while any(place.delay is None for drain in drains for place in drain.balancers.values()):
            preview.balancers.learn_all_delays()
            _raise_failures(run)
        self.tell(f"Reading the pods of {counted(len(drains), 'node')}", "")
        for _, error in preview.look(run.reading):
            raise error
        _raise_failures(run)
        return preview


def _open(run: Invocation, instance_id: str, owner: Group | Node) -> Drain:
    group = owner if isinstance(owner, Group) else None
    drain = opening.open_drain(instance_id, group, run.policy(owner), run.now)
    if isinstance(owner, Node):
        opening.record_node(drain, owner, run.now)
    return drain


def _raise_failures(run: Invocation) -> None:
    """Raises the first failed read. Some throttled calls are allowed, because they are repeated."""
    for count, error in enumerate(run.failures):
        if count >= _THROTTLED_AT_MOST or not isinstance(error, ThrottledError):
            raise error
