"""Reads the target groups whose targets are pods."""

import math
from functools import partial

from lastcall.drain.observed import Balancer, IpGroup, TargetHealth
from lastcall.errors import DeniedError
from lastcall.kube.target_group_bindings import Binding
from lastcall.reconcile.balancer_calls import PATIENCE
from lastcall.reconcile.invocation import Invocation

_KEEP_KIND_FOR = 300.0
_ARN_PARTS = 3


def read_ip_group(run: Invocation, binding: Binding, with_targets: bool) -> IpGroup:
    """A group that we cannot see has no targets, so it is waited for by the clock alone."""
    balancer = None if binding.is_foreign or not binding.group else _find(run, binding.group)
    if balancer is None:
        return unseen(binding)
    targets = None
    if with_targets:
        targets = run.memo.get(("ip targets", balancer.id), partial(_targets, run, balancer))
    return IpGroup(
        balancer.name, binding.service, "alb" if balancer.kind == "alb" else "nlb", targets
    )


def unseen(binding: Binding) -> IpGroup:
    parts = binding.group.split("/")
    return IpGroup(parts[1] if len(parts) == _ARN_PARTS else binding.group, binding.service)


def _find(run: Invocation, group: str) -> Balancer | None:
    def load() -> Balancer | None:
        request = partial(run.runtime.balancers.find_target_group, group, _until(run))
        try:
            return run.call("elbv2", request, can_wait=True)
        except DeniedError:  # As for the ARN of another account.
            return None

    return run.runtime.lookups.get(
        ("ip group", group), load, run.reading, since=0.0, keep_for=_KEEP_KIND_FOR
    )


def _targets(run: Invocation, balancer: Balancer) -> dict[str, TargetHealth]:
    """By address. One that is a target on several ports has left only when all of them have."""
    request = partial(run.runtime.balancers.targets, balancer, (), _until(run))
    found = run.call("elbv2", request, can_wait=True)
    leaving_first = sorted(found, key=lambda target: target.state != TargetHealth.DRAINING)
    return {target.instance_id: target.state for target in leaving_first}


def _until(run: Invocation) -> float:
    """How long to wait for the rate limit. A command has the time to wait it out."""
    return math.inf if run.logs_repeats else min(run.reading.until, run.clock.now() + PATIENCE)
