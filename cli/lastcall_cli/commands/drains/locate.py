"""Finds the nodes and groups that an operator names, in Kubernetes and in Auto Scaling.

A node's owner is the object whose tags or labels give its mode and maximum hold: its Auto Scaling
group, or the Node itself if it is in no group.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from lastcall.drain.groups.fleet import IN_SERVICE
from lastcall.drain.model.marks import NODE_POOL_LABEL
from lastcall.drain.model.observed import MANAGED_TAG, Group, Node
from lastcall.errors import LastcallError
from lastcall.kube.client import Kube
from lastcall.kube.nodes import get_node, list_nodes
from lastcall.text import first_label
from lastcall_cli.commands.drains.naming import normalised
from lastcall_cli.connect import Connection
from lastcall_cli.preview import Owners


def find_nodes(connection: Connection, names: Iterable[str]) -> Owners:
    """Returns the instance id and the owner of each named node. Raises if a name is unknown."""
    kube = connection.kube
    group_of = {
        instance_id: group for group in connection.groups().values() for instance_id in group.states
    }
    owners = {}
    for name in names:
        instance_id = instance_of(kube, name)
        owner = group_of.get(instance_id) or next(
            (node for node in list_nodes(kube) if node.instance_id == instance_id), None
        )
        if owner is None:
            raise LastcallError(
                f"{name!r} is in no Auto Scaling group of cluster "
                f"{connection.settings.cluster_name}, and is not one of the cluster's Nodes. "
                "See `lastcall hooks list` and `kubectl get nodes`."
            )
        owners[instance_id] = owner
    return owners


def instance_of(kube: Kube, given: str) -> str:
    """Returns the instance id for an instance id, a Node's name, or that name's first part."""
    name = normalised(given)
    if re.fullmatch(r"i-[0-9a-f]+", name):
        return name
    if name.strip(".") and (node := get_node(kube, name)):
        if node.instance_id:
            return node.instance_id
        raise LastcallError(
            f"Node {name} is not an EC2 instance, by its providerID. It may be a Fargate node."
        )
    matches = [
        node.instance_id
        for node in list_nodes(kube)
        if node.instance_id and first_label(node.name) == name
    ]
    if len(matches) != 1:
        raise LastcallError(f"There is no node {given!r}. List them with `kubectl get nodes`.")
    return matches[0]


@dataclass(frozen=True)
class NodeGroup:
    """An Auto Scaling group, a managed node group or a NodePool."""

    name: str
    members: Owners
    group: Group | None = None  # None for a NodePool.

    @property
    def title(self) -> str:
        return f"{'group' if self.group else 'NodePool'} {self.name}"

    @property
    def in_service(self) -> Owners:
        """The group's instances that are InService, or the NodePool's whose Node is not deleted."""
        return {
            instance_id: owner
            for instance_id, owner in self.members.items()
            if (
                owner.states[instance_id] == IN_SERVICE
                if isinstance(owner, Group)
                else not owner.is_deleted
            )
        }


def find_group(connection: Connection, name: str) -> NodeGroup:
    """Returns the Auto Scaling group, managed node group or NodePool that has this name.

    An Auto Scaling group's own name wins, because that is unique in the account and region.
    """
    groups = connection.groups()
    managed = {
        group.tags[MANAGED_TAG]: group for group in groups.values() if MANAGED_TAG in group.tags
    }
    pools: dict[str, dict[str, Node]] = defaultdict(dict)
    if name not in groups:
        for node in list_nodes(connection.kube, NODE_POOL_LABEL):
            if node.instance_id:
                pools[node.labels[NODE_POOL_LABEL]][node.instance_id] = node
    if name in managed and name in pools:
        raise LastcallError(
            f"{name!r} is both a managed node group and a NodePool. For the managed node group, "
            f"give its Auto Scaling group, {managed[name].name}. For the NodePool, give "
            f"nodepool/{name}."
        )
    if group := groups.get(name) or managed.get(name):
        return NodeGroup(name, dict.fromkeys(group.states, group), group)
    if (pool := name.removeprefix("nodepool/")) in pools:
        return NodeGroup(pool, pools[pool])
    known = ", ".join({**groups, **managed, **pools}) or "none"
    raise LastcallError(
        f"Cluster {connection.settings.cluster_name} has no group {name!r}. "
        f"Its groups are: {known}."
    )
