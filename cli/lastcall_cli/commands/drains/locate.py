"""Finds the nodes and groups that an operator names."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from lastcall.aws.autoscaling import AutoScaling
from lastcall.drain.groups.fleet import IN_SERVICE
from lastcall.drain.model.marks import NODE_POOL_LABEL
from lastcall.drain.model.observed import MANAGED_TAG, Group, Node
from lastcall.errors import LastcallError
from lastcall.kube.client import Kube
from lastcall.kube.nodes import get_node, list_labelled, names_by_instance
from lastcall.reconcile.preview import Previewer
from lastcall_cli.connect import Connection


@dataclass(frozen=True)
class Located:
    instance_id: str
    owner: Group | Node  # Whose tags or labels are its policy. The Node, if it is in no group.


def find_nodes(previewer: Previewer, names: list[str]) -> list[Located]:
    cluster, kube = previewer.settings.cluster_name, previewer.connect()
    groups, found = previewer.autoscaling.groups_of(cluster).values(), []
    for name in names:
        instance_id = instance_of(kube, name)
        group = next((group for group in groups if instance_id in group.states), None)
        owner = group or node_of(kube, instance_id)
        if owner is None:
            raise LastcallError(
                f"{name!r} is in no Auto Scaling group of cluster {cluster}, and is none of its "
                "Nodes. See `lastcall hooks list` and `kubectl get nodes`."
            )
        found.append(Located(instance_id, owner))
    return found


@dataclass(frozen=True)
class NodeGroup:
    """An Auto Scaling group, a managed node group or a NodePool."""

    name: str
    members: Mapping[str, Group | Node]  # Each one's owner, by instance id.
    group: Group | None = None  # None for a NodePool.

    @classmethod
    def of(cls, name: str, group: Group) -> "NodeGroup":
        return cls(name, dict.fromkeys(group.states, group), group)

    @property
    def title(self) -> str:
        return f"{'group' if self.group else 'NodePool'} {self.name}"

    @property
    def in_service(self) -> dict[str, Group | Node]:
        return {
            key: owner
            for key, owner in self.members.items()
            if (
                owner.states[key] == IN_SERVICE
                if isinstance(owner, Group)
                else not owner.is_deleted
            )
        }


def find_group(connection: Connection, name: str) -> NodeGroup:
    """An Auto Scaling group's own name comes first, since no two have the same."""
    cluster = connection.settings.cluster_name
    groups = AutoScaling(connection.aws).groups_of(cluster)
    if group := groups.get(name):
        return NodeGroup.of(name, group)
    managed = {one.tags[MANAGED_TAG]: one for one in groups.values() if MANAGED_TAG in one.tags}
    pools = defaultdict[str, dict[str, Group | Node]](dict)
    for node in list_labelled(connection.kube, NODE_POOL_LABEL):
        if node.instance_id:
            pools[node.labels[NODE_POOL_LABEL]][node.instance_id] = node
    if name in managed and name in pools:
        raise LastcallError(
            f"{name!r} is both a managed node group and a NodePool. For the first, give its Auto "
            f"Scaling group, {managed[name].name}. For the second, give nodepool/{name}."
        )
    if group := managed.get(name):
        return NodeGroup.of(name, group)
    if (pool := name.removeprefix("nodepool/")) in pools:
        return NodeGroup(pool, pools[pool])
    known = ", ".join(dict.fromkeys([*groups, *managed, *pools])) or "none"
    raise LastcallError(f"Cluster {cluster} has no group {name!r}. Name one of: {known}.")


def instance_of(kube: Kube, given: str) -> str:
    name = given.strip().lower().removeprefix("node/")
    if is_instance_id(name):
        return name
    node = get_node(kube, name) if name.strip(".") else None
    if node is not None and node.instance_id is None:
        raise LastcallError(f"Node {name} names no EC2 instance in its providerID, as on Fargate.")
    if node is not None and node.instance_id is not None:
        return node.instance_id
    short = [key for key, full in names_by_instance(kube).items() if full.partition(".")[0] == name]
    if len(short) != 1:
        raise LastcallError(f"There is no node {given!r}. List them with `kubectl get nodes`.")
    return short[0]


def is_instance_id(name: str) -> bool:
    return re.fullmatch(r"i-[0-9a-f]+", name) is not None


def node_of(kube: Kube, instance_id: str) -> Node | None:
    name = names_by_instance(kube).get(instance_id)
    return get_node(kube, name) if name else None
