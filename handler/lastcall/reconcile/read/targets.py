"""Reads one load balancer: its targets, its delay, and whether it is the cluster's."""

from collections.abc import Set

from lastcall.drain.model.observed import Balancer, Reading
from lastcall.reconcile.read.balancer_list import clusters_named_by
from lastcall.reconcile.runtime.invocation import Invocation


def read_targets(run: Invocation, balancer: Balancer, leaving: Set[str], until: float) -> Reading:
    targets = run.runtime.balancers.targets(balancer, leaving, until)
    return Reading(balancer, tuple(targets), run.clock.now())


def read_delay(run: Invocation, balancer: Balancer, until: float) -> float:
    delays = run.runtime.delays
    if balancer.id not in delays:
        delays[balancer.id] = run.clock.now(), run.runtime.balancers.delay(balancer, until)
    return delays[balancer.id][1]


def serves_cluster(run: Invocation, reading: Reading, until: float) -> bool:
    """Whether a controller of this cluster may have filled the group. Doubt means yes."""
    key, groups, tags = reading.balancer.id, run.groups.values(), run.runtime.tags
    if any(key in group.balancers for group in groups):
        return False
    if any(instance in group.states for instance in reading.by_instance for group in groups):
        return True
    if tags.get(key) is None:
        tags[key] = run.runtime.balancers.target_group_tags(key, until)
    owners = clusters_named_by(tags[key] or {})
    return run.settings.cluster_name in owners if owners else not reading.targets
