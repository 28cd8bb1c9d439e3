"""Chooses the node that a drill terminates.

Unless the user names a node, the drill takes one whose drain is forecast to harm nothing and to
wait for nobody. A drill never terminates a node that lastcall would not drain.
"""

from dataclasses import dataclass

from lastcall.drain.forecast.forecast import Forecast
from lastcall.drain.model.marks import EXCLUDE_LABEL, NO_SCALE_DOWN
from lastcall.drain.model.observed import Group, Node
from lastcall.drain.pods.verdicts import Action
from lastcall.errors import LastcallError
from lastcall.kube.nodes import list_nodes
from lastcall_cli.connect import Connection
from lastcall_cli.doctor.groups import is_managed
from lastcall_cli.drill.canary import NAMESPACE
from lastcall_cli.preview import forecast_nodes, group_warnings

# A description of each harm, keyed by its kind and subject so that two forecasts can be compared.
Harms = dict[tuple[str, str], str]


class NotDrainedError(LastcallError):
    """lastcall would not drain the node. The drill reports that as its result, not as an error."""


@dataclass(frozen=True)
class ChosenNode:
    """The node that a drill will terminate."""

    instance_id: str
    group: Group
    node: Node
    harms: Harms
    others: list[Node]  # Up to two nodes that stay, and run the canary's DaemonSet too.


def harms_of(group: Group, node: Node, forecast: Forecast) -> Harms:
    """What terminating a node would overrule, harm or wait long for, apart from the canary."""
    harms: Harms = {}
    # Someone wants the node to stay. AWS would terminate it on request all the same.
    if forecast.drain.instance_id in group.protected:
        harms["protected", ""] = "the instance is protected from scale-in"
    if node.annotations.get(NO_SCALE_DOWN) == "true":
        harms["annotated", ""] = f"the node is annotated {NO_SCALE_DOWN}"
    for foreseen in forecast.pods:
        if foreseen.blocker or foreseen.verdict.action is Action.WAIT:
            title = foreseen.pod.title
            harms["waited for", title] = f"{title}: {foreseen.blocker or foreseen.verdict.reason}"
    for disruption in forecast.disruptions:
        harms[disruption.kind, disruption.subject] = disruption.text
    # A subject is `namespace/name` or `Kind namespace/name`.
    return {
        key: text
        for key, text in harms.items()
        if not key[1].rpartition(" ")[2].startswith(f"{NAMESPACE}/")
    }


def choose(connection: Connection, named: tuple[str, Group] | None) -> ChosenNode:
    """Chooses the named instance, or else the harmless node that would be drained soonest."""
    groups = list(connection.groups().values())
    usable = {
        node.instance_id: node
        for node in filter(_serves, list_nodes(connection.kube))
        for group in groups
        if node.instance_id and group.states.get(node.instance_id) == "InService"
    }
    if named:
        instance_id, its_group = named
        if instance_id not in usable:
            raise LastcallError(
                f"A drill cannot use {instance_id}, because it is not a ready Linux node that is "
                "in service and takes pods and traffic. Name another node, or leave --node out."
            )
        groups = [its_group]
    groups = _drained_groups(connection, groups)
    if len(usable) < 2:
        raise LastcallError(
            "A drill needs two ready Linux nodes in the cluster's Auto Scaling groups. Add a node."
        )
    objections = []
    for group in sorted(groups, key=lambda group: (is_managed(group), group.name)):
        ids = [instance_id] if named else sorted(usable.keys() & group.states.keys())
        forecasts = (
            forecast_nodes(connection, dict.fromkeys(ids, group), together=False) if ids else []
        )
        for forecast in sorted(forecasts, key=lambda forecast: forecast.hold):
            key = forecast.drain.instance_id
            node = usable[key]
            harms = harms_of(group, node, forecast)
            if named or not harms:
                del usable[key]
                others = sorted(
                    usable.values(), key=lambda other: other.instance_id not in group.states
                )
                return ChosenNode(key, group, node, harms, others[:2])
            objections += [f"{node.name}: {harm}" for harm in harms.values()]
    example = objections[0] if objections else "none is ready"
    raise LastcallError(
        f"No node can leave without harm or a long wait ({example}). "
        "Compare the nodes with `lastcall plan --group NAME`, and name one with --node."
    )


def _drained_groups(connection: Connection, groups: list[Group]) -> list[Group]:
    """The Auto Scaling groups whose nodes lastcall would drain. Raises if there is none."""
    faults = {group.name: next(group_warnings(connection, group), "") for group in groups}
    if all(faults.values()):
        cause = min(faults.values(), default="The cluster has no Auto Scaling group.")
        raise NotDrainedError(f"{cause} Nothing was changed.")
    return [group for group in groups if not faults[group.name]]


def _serves(node: Node) -> bool:
    """Whether the node can run the canary's pods and be a load balancer's target."""
    is_linux = node.labels.get("kubernetes.io/os", "linux") == "linux"
    return node.takes_pods and is_linux and EXCLUDE_LABEL not in node.labels
