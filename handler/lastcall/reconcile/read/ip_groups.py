"""Reads and changes the target groups whose targets are pods."""

import math
from functools import partial

from lastcall.drain.model.observed import Balancer, IpGroup, TargetHealth
from lastcall.drain.model.record import BalancerKind
from lastcall.drain.model.stored import Target
from lastcall.errors import DeniedError
from lastcall.kube.target_group_bindings import Binding
from lastcall.reconcile.runtime.balancer_calls import PATIENCE
from lastcall.reconcile.runtime.invocation import Invocation

_KEEP_KIND_FOR = 300.0
_ARN_PARTS = 3


def read_ip_group(run: Invocation, binding: Binding, targets_may_age: float | None) -> IpGroup:
    """Reads the binding's group, and with an age its targets, if we can see that group."""
    balancer = None if binding.is_foreign or not binding.group else _find(run, binding.group)
    if balancer is None:
        return unseen(binding)
    kind: BalancerKind = "alb" if balancer.kind == "alb" else "nlb"
    if targets_may_age is None:
        return IpGroup(balancer.name, binding.service, kind)
    found = run.runtime.lookups.get(
        ("ip targets", balancer.id),
        partial(_targets, run, balancer),
        run.reading,
        since=run.started_at - targets_may_age,
        keep_for=targets_may_age,
        strict=True,
    )
    return IpGroup(balancer.name, binding.service, kind, found[0], balancer.id, found[1])


def unseen(binding: Binding) -> IpGroup:
    parts = binding.group.split("/")
    return IpGroup(parts[1] if len(parts) == _ARN_PARTS else binding.group, binding.service)


def _find(run: Invocation, group: str) -> Balancer | None:
    def load() -> Balancer | None:
        try:
            return run.runtime.balancers.find_target_group(group, _until(run))
        except DeniedError:  # As for the ARN of another account.
            return None

    return run.runtime.lookups.get(
        ("ip group", group), load, run.reading, since=0.0, keep_for=_KEEP_KIND_FOR
    )


def _targets(
    run: Invocation, balancer: Balancer
) -> tuple[dict[str, TargetHealth], dict[str, list[Target]]]:
    """Its targets by address. One on several ports has left only when all of them have."""
    found = run.runtime.balancers.targets(balancer, (), _until(run))
    leaving_first = sorted(found, key=lambda target: target.state != TargetHealth.DRAINING)
    as_listed: dict[str, list[Target]] = {}
    for target in found:
        as_listed.setdefault(target.instance_id, []).append(target.target)
    return {target.instance_id: target.state for target in leaving_first}, as_listed


def _until(run: Invocation) -> float:
    """How long to wait for the rate limit. A command has the time to wait it out."""
    return math.inf if run.logs_repeats else min(run.reading.until, run.clock.now() + PATIENCE)
