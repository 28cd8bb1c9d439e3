"""Finds the nodes and groups that an operator names."""

import re
from dataclasses import dataclass

from lastcall.drain.groups.fleet import IN_SERVICE
from lastcall.drain.model.observed import Group, Node
from lastcall.errors import LastcallError
from lastcall.kube.client import Kube
from lastcall.kube.nodes import get_node, names_by_instance
from lastcall.reconcile.preview import Previewer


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


def find_group(previewer: Previewer, name: str) -> Group:
    cluster = previewer.settings.cluster_name
    groups = previewer.autoscaling.groups_of(cluster)
    if name not in groups:
        raise LastcallError(
            f"Cluster {cluster} has no group {name!r}. Name one of: {', '.join(groups) or 'none'}."
        )
    return groups[name]


def in_service(group: Group) -> dict[str, Group]:
    """The group, by the id of each of its instances that are in service."""
    return {key: group for key, state in group.states.items() if state == IN_SERVICE}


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
