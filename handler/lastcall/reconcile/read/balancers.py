"""Reads load balancers: the list of them, their tags, their targets and their delays.

AWS cannot be asked which target groups hold an instance, so a drain must read each group of the
VPC. To keep that short where there are hundreds, quiet ticks survey other people's groups ahead.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from lastcall.aws.cluster_tags import clusters_named_by
from lastcall.aws.ec2 import describe_instances
from lastcall.aws.session import chunks
from lastcall.drain.model.observed import Balancer, IpGroup, Reading, TargetHealth
from lastcall.drain.model.record import BalancerKind, Drain
from lastcall.drain.model.words import Target
from lastcall.errors import ApiError, DeniedError, LastcallError, ThrottledError
from lastcall.kube.services import Binding, list_bindings
from lastcall.reconcile.runtime.invocation import Invocation

_MANY_GROUPS = 40  # Fewer groups are all read within seconds anyway.
_LIST_REUSED_FOR = 15.0
_KIND_KEPT_FOR = 300.0
_SURVEY_EVERY = 600.0
_SURVEY_COUNTS_FOR = 1800.0
_REGISTERS_WITHIN = 600.0  # Of its launch, if a script registers an instance.


class BalancerList(NamedTuple):
    """The account's target groups of instances, and its Classic load balancers."""

    balancers: list[Balancer]
    at: float
    error: str  # Why the list is not whole.


def list_balancers(run: Invocation, searching: Sequence[Drain]) -> BalancerList:
    """A list that is new enough for these drains. Either kind of balancer can fail alone."""
    runtime = run.runtime
    api = runtime.balancers
    listings = runtime.listings
    # While calls are scarce, an older list will do for now. The last look then takes a new one.
    leeway = _LIST_REUSED_FOR if len(runtime.readings) > api.reads.available else 0.0
    since = max(max(drain.scan.list_after, drain.started_at - leeway) for drain in searching)
    errors = []
    for name, read in (("elbv2", api.list_target_groups), ("elb", api.list_classic)):
        if name not in listings or listings[name][0] < since:
            try:
                listings[name] = run.now, read()
            except ApiError as error:
                run.report("Load balancers not listed", error)
                errors.append(str(error))
    balancers = [balancer for _, listed in listings.values() for balancer in listed]
    for key in runtime.tags.keys() - {balancer.id for balancer in balancers}:
        del runtime.tags[key]
    at = min((at for at, _ in listings.values()), default=0.0)
    return BalancerList(balancers, at, "; ".join(errors))


def likely_ours(run: Invocation, listing: BalancerList, unread: Sequence[Balancer]) -> set[str]:
    """The ids of the balancers to read first, because their tags name the cluster or are unknown.

    Reading tags pays, because one call gives the tags of 20 groups but the targets of only one.
    """
    tags = run.runtime.tags
    everything = {balancer.id for balancer in listing.balancers}
    if len(everything) < _MANY_GROUPS:
        return everything
    for arns, error in run.call_balancers(
        run.reading, partial(_read_tags, run), _untagged(run, unread)
    ):
        if not isinstance(error, ThrottledError):
            tags.update(dict.fromkeys(arns))
    likely = {key for key in everything if _may_be_ours(run, key)}
    return likely if any(map(tags.get, likely)) else everything


def survey_balancers(run: Invocation) -> None:
    """Notes the instances of some target groups that lack the cluster's tag, if the VPC has many.

    It uses two thirds of the calls that are spare, and waits for none. A failure is not reported,
    because the next drain then reads the group itself.
    """
    runtime = run.runtime
    api = runtime.balancers
    vpc = runtime.address and runtime.address.vpc_id

    def survey(group: Balancer, until: float) -> None:
        at = run.now
        runtime.surveyed[group.id] = (
            at,
            {target.instance_id for target in api.targets(group, (), until)},
        )

    with suppress(LastcallError):
        listed = runtime.lookups.get(
            api.list_target_groups, "target groups", run.reading, keep_for=_SURVEY_EVERY
        )
        groups = [group for group in listed if not vpc or group.vpc_id == vpc]
        if len(groups) >= _MANY_GROUPS:
            read_at = defaultdict(float, {key: at for key, (at, _) in runtime.surveyed.items()})
            tasks = [partial(_read_tags, run, arns) for arns in _untagged(run, groups)]
            tasks += [
                partial(survey, group)
                for group in sorted(groups, key=lambda group: read_at[group.id])
                if run.now > read_at[group.id] + _SURVEY_EVERY and not _may_be_ours(run, group.id)
            ]
            run.reading.each(lambda task: task(0), tasks[: api.reads.available * 2 // 3])


def ruled_out_by_survey(
    run: Invocation, drains: Sequence[Drain], balancers: Sequence[Balancer]
) -> Iterator[tuple[Drain, list[Balancer]]]:
    """Each drain with the target groups that it need not read, because a recent survey did.

    The survey must have found the group without the instance, well after the instance's launch.
    A group that the instance's Auto Scaling group or a TargetGroupBinding names is always read.
    """
    surveyed = {
        group: survey
        for group in balancers
        if (survey := run.runtime.surveyed.get(group.id))
        if run.now < survey[0] + _SURVEY_COUNTS_FOR
    }
    if not surveyed:
        return
    with suppress(LastcallError):
        bound = {binding.group for binding in run.once(list_bindings, run.kube)}
        instances = describe_instances(run.aws, [drain.instance_id for drain in drains])
        for drain in drains:
            instance = instances.get(drain.instance_id)
            if instance and instance.launched_at:
                named = bound.union(drain.instance.attached_balancers)
                without_instance = [
                    group
                    for group, (at, listed) in surveyed.items()
                    if at > instance.launched_at + _REGISTERS_WITHIN
                    if named.isdisjoint((group.id, group.name)) and drain.instance_id not in listed
                ]
                yield drain, without_instance


def read_delay(run: Invocation, balancer: Balancer, until: float) -> float:
    """The balancer's deregistration delay, from the cache if it is there."""
    delays = run.runtime.delays
    if balancer.id not in delays:
        delays[balancer.id] = run.now, run.runtime.balancers.delay(balancer, until)
    return delays[balancer.id][1]


def serves_cluster(run: Invocation, reading: Reading, until: float) -> bool:
    """Whether a controller of this cluster may have filled the target group. In doubt, it may."""
    key = reading.balancer.id
    if any(key in group.balancers for group in run.groups.values()):
        return False
    if any(map(run.group_of, reading.by_instance)):
        return True
    if run.runtime.tags.get(key) is None:
        _read_tags(run, [key], until)
    owners = clusters_named_by(run.runtime.tags[key] or {})
    return run.settings.cluster_name in owners if owners else not reading.targets


def read_ip_group(run: Invocation, binding: Binding, targets_may_age: float | None) -> IpGroup:
    """The `ip` target group of a TargetGroupBinding, as far as lastcall may read that group.

    The targets are read too, unless `targets_may_age` is None.
    """
    lookups = run.runtime.lookups
    balancer = None
    if binding.group and not binding.is_foreign:
        find = partial(_find, run, binding.group)
        balancer = lookups.get(
            find, ("ip group", binding.group), run.reading, keep_for=_KIND_KEPT_FOR
        )
    if balancer is None:
        return unread_group(binding)
    kind: BalancerKind = "alb" if balancer.kind == "alb" else "nlb"
    if targets_may_age is None:
        return IpGroup(balancer.name, binding.service, kind)
    states, as_listed = lookups.get(
        partial(_ip_targets, run, balancer),
        ("ip targets", balancer.id),
        run.reading,
        since=run.started_at - targets_may_age,
        keep_for=targets_may_age,
        strict=True,
    )
    return IpGroup(balancer.name, binding.service, kind, states, balancer.id, as_listed)


def unread_group(binding: Binding) -> IpGroup:
    """What a TargetGroupBinding alone tells of its target group: the name within the ARN."""
    return IpGroup(re.sub(r"^[^/]*/([^/]*)/[^/]*$", r"\1", binding.group), binding.service)


def _may_be_ours(run: Invocation, key: str) -> bool:
    tags = run.runtime.tags.get(key)
    return tags is None or run.settings.cluster_name in clusters_named_by(tags)


def _untagged(run: Invocation, balancers: Sequence[Balancer]) -> Iterator[list[str]]:
    """The ARNs of the target groups whose tags have not been asked for, 20 at a time."""
    arns = [group.id for group in balancers if group.kind != "classic"]
    return chunks([arn for arn in arns if arn not in run.runtime.tags], 20)


def _read_tags(run: Invocation, arns: list[str], until: float) -> None:
    run.runtime.tags.update(dict.fromkeys(arns) | run.runtime.balancers.tags(arns, until))


def _find(run: Invocation, group: str) -> Balancer | None:
    with suppress(DeniedError):  # As for the ARN of another account.
        return run.runtime.balancers.find_target_group(group, _until(run))
    return None


def _ip_targets(
    run: Invocation, balancer: Balancer
) -> tuple[dict[str, TargetHealth], dict[str, list[Target]]]:
    """Each address's state and targets.

    An address on several ports drains only if all of them do.
    """
    states: dict[str, TargetHealth] = {}
    as_listed = defaultdict(list)
    for target in run.runtime.balancers.targets(balancer, (), _until(run)):
        as_listed[target.instance_id].append(target.target)
        if target.state != TargetHealth.DRAINING or target.instance_id not in states:
            states[target.instance_id] = target.state
    return states, dict(as_listed)


def _until(run: Invocation) -> float:
    return min(run.reading.until, run.rate_wait_ends)
