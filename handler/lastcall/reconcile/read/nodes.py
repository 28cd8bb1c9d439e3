"""Finds an instance's Node. A result of None proves that there is none: a failed search raises."""

from dataclasses import dataclass, field

from lastcall.drain.model.observed import Node
from lastcall.errors import ApiError
from lastcall.kube import nodes
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.text import first_label

_LIST_KEPT_FOR = 20.0


class _NodeIndex:
    """The list of all Nodes. All drains share one list, so the list is indexed once.

    The whole list is needed, because no field selector takes a providerID.
    """

    def __init__(self, members: tuple[Node, ...]) -> None:
        self.members = members
        self.by_instance = {member.instance_id: member.name for member in reversed(members)}
        # Only of the Nodes that have no providerID.
        self.by_host = {
            host.replace(".", "-"): node.name
            for node in reversed(members)
            if not node.has_provider_id
            for host in (first_label(node.name), *map("ip-{}".format, node.internal_ips))
        }


@dataclass
class NodeSearch:
    """Looks Nodes up for one invocation."""

    run: Invocation
    # Instances that have no Node, and whose old Node's pods must not be taken for theirs.
    without_pods: set[str] = field(default_factory=set)

    def by_name(self, instance_id: str, name: str) -> Node | None:
        """The Node of this name, unless that Node belongs to another instance."""
        self.run.reading.check()
        node = nodes.get_node(self.run.kube, name)
        if node and not node.may_belong_to(instance_id):
            # A new instance got the same address, and so the same name.
            self.without_pods.add(instance_id)
            return None
        return node

    def find(
        self, instance_id: str, dns_name: str | None, since: float, *, guess: bool = True
    ) -> Node | None:
        """Tries the Node's usual names, then a list of all Nodes that is no older than `since`."""
        if guess:
            for name in filter(None, (dns_name, instance_id)):
                if node := self.by_name(instance_id, name):
                    return node
        index = self._index(since, _LIST_KEPT_FOR)
        host = first_label(dns_name or "")
        if listed := index.by_instance.get(instance_id) or index.by_host.get(host):
            return self.by_name(instance_id, listed)
        if dns_name is None and index.by_host:
            cause = "some Nodes have no providerID, and EC2 has not given the instance's address"
            raise ApiError("finding the Node", cause)
        return None

    def members(self, since: float, keep_for: float = _LIST_KEPT_FOR) -> tuple[Node, ...]:
        """All Nodes of the cluster, from a list that is no older than `since`."""
        return self._index(since, keep_for).members

    def _index(self, since: float, keep_for: float) -> _NodeIndex:
        run = self.run
        return run.runtime.lookups.get(
            lambda: _NodeIndex(nodes.list_nodes(run.kube)),
            "nodes",
            run.reading,
            since=since,
            keep_for=keep_for,
            strict=True,
        )
