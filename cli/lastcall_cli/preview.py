"""Previews drains for a command, with the user's own credentials and kubeconfig."""

import logging
import math
from collections.abc import Iterator, Mapping

from lastcall.clock import Clock
from lastcall.drain.departure import opening
from lastcall.drain.forecast.forecast import Forecast
from lastcall.drain.groups.fleet import Mode, Policy
from lastcall.drain.model.observed import Group, Node
from lastcall.drain.model.record import Drain
from lastcall.errors import ThrottledError
from lastcall.reconcile.look.other_nodes import look_at_instances
from lastcall.reconcile.preview import Preview
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.runtime import Runtime
from lastcall.text import counted
from lastcall_cli.connect import Connection
from lastcall_cli.output import progress

_THROTTLED_AT_MOST = 20

# By instance id: its Auto Scaling group, or its Node if it is in no group.
Owners = Mapping[str, Group | Node]


def forecast_nodes(connection: Connection, owners: Owners, *, together: bool) -> list[Forecast]:
    """A forecast for each instance, in order: as if all left together, or each left alone."""
    preview = look_at(connection, owners, together=together)
    forecasts = []
    with progress() as tell:
        for done, drain in enumerate(preview.drains):
            tell("Forecasting", f"{done} of {len(owners)}")
            forecasts.append(preview.forecast(drain))
    return forecasts


def look_at(connection: Connection, owners: Owners, *, together: bool = False) -> Preview:
    """Reads the instances, their load balancers and their pods, for as long as that takes.

    A pass goes on after a failed read. A preview raises the failure, because a forecast with a
    hole in it would mislead.
    """
    silent = logging.Logger("preview", logging.CRITICAL)
    runtime = Runtime(connection.settings, connection.aws, Clock(), connection.kube, silent)
    run = Invocation(runtime, math.inf)
    drains = [_open(run, key, owner) for key, owner in owners.items()]
    preview = Preview(run, drains, () if together else None)
    with progress() as tell:
        tell("Reading the load balancers", "")
        undescribed = drains
        while undescribed:
            undescribed = undescribed[len(look_at_instances(run, undescribed)) :]
            _raise_failures(run)
        while not all(drain.scan.done for drain in drains):
            preview.balancers.read()
            _raise_failures(run)
        while any(place.delay is None for drain in drains for place in drain.memberships):
            preview.balancers.learn_all_delays()
            _raise_failures(run)
        tell(f"Reading the pods of {counted(len(drains), 'node')}", "")
        for _, error in preview.look(run.reading):
            raise error
    _raise_failures(run)
    return preview


def group_warnings(
    connection: Connection, group: Group, *, needs_hook: bool = True
) -> Iterator[str]:
    """Yields the reasons why an Auto Scaling group's nodes would not be drained as forecast."""
    settings = connection.settings
    if (mode := Policy.of(group, settings).mode) is not Mode.ENFORCE:
        yield (
            f"The mode of group {group.name} is {mode}, so lastcall would not drain its nodes. "
            "To change that, tag the group lastcall/mode=enforce."
        )
    if needs_hook and not connection.autoscaling.hook(group.name, settings.hook_name):
        yield (
            f"Group {group.name} has no lifecycle hook {settings.hook_name}, so its instances "
            "would be terminated without a drain. Run `lastcall hooks add`."
        )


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
