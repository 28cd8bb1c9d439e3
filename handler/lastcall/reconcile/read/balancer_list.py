"""Lists the VPC's balancers, and tells which of them are likely to be the cluster's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lastcall.aws.session import chunks
from lastcall.drain.model.observed import Balancer
from lastcall.drain.model.record import Drain
from lastcall.errors import ApiError, ThrottledError
from lastcall.reconcile.runtime.balancer_calls import call_each
from lastcall.reconcile.runtime.invocation import Invocation

_CLUSTER_TAGS = (
    "elbv2.k8s.aws/cluster",
    "ingress.k8s.aws/cluster",
    "eks:eks-cluster-name",
    "KubernetesCluster",
)
_CLUSTER_KEY = "kubernetes.io/cluster/"
_TAGS_PAY_FROM = 40  # Fewer groups are all read within seconds anyway.
_REUSE_FOR = 15.0


@dataclass(frozen=True)
class BalancerList:
    balancers: list[Balancer]
    at: float
    error: str  # Why it is not whole.


def list_balancers(run: Invocation, searching: Sequence[Drain]) -> BalancerList:
    """A list that is new enough for these drains. Either kind of balancer can fail alone."""
    api, listings = run.runtime.balancers, run.runtime.listings
    # While calls are scarce, an older list will do for now. The last look then takes a new one.
    is_busy = len(run.runtime.readings) > api.spare_reads
    leeway = _REUSE_FOR if is_busy else 0.0
    since = max(max(drain.scan.list_after, drain.started_at - leeway) for drain in searching)
    errors = []
    for name, read in (("elbv2", api.list_target_groups), ("elb", api.list_classic)):
        now = run.clock.now()
        if name not in listings or listings[name][0] < since:
            try:
                listings[name] = now, read()
            except ApiError as error:
                run.report("Load balancers not listed", error)
                errors.append(str(error))
    found = [balancer for _, listed in listings.values() for balancer in listed]
    for key in run.runtime.tags.keys() - {balancer.id for balancer in found}:
        del run.runtime.tags[key]
    at = min((at for at, _ in listings.values()), default=0.0)
    return BalancerList(found, at, "; ".join(errors))


def likely_ours(run: Invocation, listing: BalancerList, unread: Sequence[Balancer]) -> set[str]:
    """The ids to read first. One call gives the tags of 20 groups, and the targets of only one."""
    tags, everything = run.runtime.tags, {balancer.id for balancer in listing.balancers}
    if len(everything) < _TAGS_PAY_FROM:
        return everything
    groups = [balancer.id for balancer in unread if balancer.kind != "classic"]

    def read_tags(arns: list[str], until: float) -> None:
        tags.update(dict.fromkeys(arns) | run.runtime.balancers.tags_of_target_groups(arns, until))

    untagged = chunks([arn for arn in groups if arn not in tags], 20)
    for arns, error in call_each(run, run.reading, read_tags, untagged):
        if not isinstance(error, ThrottledError):
            tags.update(dict.fromkeys(arns))
    cluster = run.settings.cluster_name
    if not any(cluster in clusters_named_by(known) for known in tags.values() if known):
        return everything
    return {
        key
        for key in everything
        if (known := tags.get(key)) is None or cluster in clusters_named_by(known)
    }


def clusters_named_by(tags: Mapping[str, str]) -> set[str]:
    by_key = {key.removeprefix(_CLUSTER_KEY) for key in tags if key.startswith(_CLUSTER_KEY)}
    return by_key | {tags[key] for key in _CLUSTER_TAGS if key in tags}
