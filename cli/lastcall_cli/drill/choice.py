"""Chooses the node that a drill removes, and the nodes that help to watch it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lastcall.drain.forecast.forecast import Forecast
from lastcall.drain.model.marks import EXCLUDE_LABEL, NO_SCALE_DOWN
from lastcall.drain.model.observed import Group, Node
from lastcall.drain.model.policy import Mode, Policy
from lastcall.drain.pods.verdicts import Action
from lastcall.errors import LastcallError
from lastcall.reconcile.preview import Previewer
from lastcall_cli.doctor.groups import is_managed
from lastcall_cli.drill.canary import NAMESPACE

_OTHER_NODES = 2


class NotDrainedError(LastcallError):
    """lastcall would not drain the node. That is the drill's finding, and not its failure."""


@dataclass(frozen=True)
class ChosenNode:
    group: Group
    node: Node
    forecast: Forecast
    others: Sequence[Node]

    @property
    def instance_id(self) -> str:
        return self.forecast.drain.instance_id

    @property
    def harms(self) -> dict[tuple[str, str], str]:
        """What its removal would overrule, harm or wait long for, other than the canary.

        Each text is under its kind and subject, by which a later look tells what is new.
        """
        harms: dict[tuple[str, str], str] = {}
        # Someone wants it to stay. AWS would terminate it on request all the same.
        if self.instance_id in self.group.protected:
            harms["protected", self.instance_id] = "the instance is protected from scale-in"
        if self.node.annotations.get(NO_SCALE_DOWN) == "true":
            harms["annotated", self.instance_id] = f"the node is annotated {NO_SCALE_DOWN}"
        for foreseen in self.forecast.pods:
            is_awaited = foreseen.verdict.action is Action.WAIT
            if reason := foreseen.blocker or (foreseen.verdict.reason if is_awaited else ""):
                harms["waited for", foreseen.pod.title] = f"{foreseen.pod.title}: {reason}"
        for disruption in self.forecast.disruptions:
            harms[disruption.kind, disruption.subject] = disruption.text
        return {key: text for key, text in harms.items() if not _is_of_canary(key[1])}


def _is_of_canary(subject: str) -> bool:
    """Whether a subject, which is `namespace/name` or `Kind namespace/name`, is the drill's own."""
    return subject.rpartition(" ")[2].startswith(f"{NAMESPACE}/")


def choose(
    previewer: Previewer, nodes: Sequence[Node], named: tuple[str, Group] | None
) -> ChosenNode:
    """Takes the named node, or else the quickest of those whose drain would harm nothing."""
    groups = previewer.autoscaling.groups_of(previewer.settings.cluster_name)
    in_service = {
        key
        for group in groups.values()
        for key, state in group.states.items()
        if state == "InService"
    }
    usable = {
        node.instance_id or "": node
        for node in nodes
        if node.instance_id in in_service and _serves(node)
    }
    if named is not None and named[0] not in usable:
        raise LastcallError(
            f"{named[0]} is not a ready Linux node in service that takes pods and traffic. "
            "Name another, or leave --node out."
        )
    candidates = _drained(previewer, [named[1]] if named else list(groups.values()))
    if len(usable) < 2:
        raise LastcallError("A drill needs two ready Linux nodes in the cluster's groups.")
    doubts = []
    for group in sorted(candidates, key=lambda group: (is_managed(group), group.name)):
        ids = [named[0]] if named else sorted(usable.keys() & group.states.keys())
        ranked = (
            sorted(
                previewer.forecasts(dict.fromkeys(ids, group), together=False),
                key=lambda forecast: forecast.hold,
            )
            if ids
            else []
        )
        for found in ranked:
            chosen = _chosen(group, found, usable)
            if named or not chosen.harms:
                return chosen
            doubts.append(f"{found.drain.node}: {next(iter(chosen.harms.values()))}")
    raise LastcallError(
        f"No node can leave without harm or a long wait ({next(iter(doubts), 'none is ready')}). "
        "Compare them with `lastcall plan --group NAME`, and name one with --node."
    )


def _drained(previewer: Previewer, groups: Sequence[Group]) -> list[Group]:
    settings, faults = previewer.settings, {}
    for group in groups:
        if (mode := Policy.of(group, settings).mode) is not Mode.ENFORCE:
            faults[group.name] = f"the mode of group {group.name} is {mode}"
        elif previewer.autoscaling.termination_hook(group.name, settings.hook_name) is None:
            faults[group.name] = f"group {group.name} has no hook {settings.hook_name}"
    if len(faults) == len(groups):
        cause = "; ".join(list(faults.values())[:3]) or "the cluster has no Auto Scaling group"
        raise NotDrainedError(
            f"A node would die undrained, as {cause}. Nothing was changed. "
            "See `lastcall hooks list`."
        )
    return [group for group in groups if group.name not in faults]


def _chosen(group: Group, found: Forecast, usable: Mapping[str, Node]) -> ChosenNode:
    key = found.drain.instance_id
    others = sorted(usable.keys() - {key}, key=lambda other: (other not in group.states, other))
    return ChosenNode(group, usable[key], found, [usable[other] for other in others[:_OTHER_NODES]])


def _serves(node: Node) -> bool:
    is_linux = node.labels.get("kubernetes.io/os", "linux") == "linux"
    return node.ready and is_linux and not node.unschedulable and EXCLUDE_LABEL not in node.labels
