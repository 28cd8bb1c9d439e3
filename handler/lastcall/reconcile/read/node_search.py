"""Finds an instance's Node. None is proof that it has none: a failed search raises."""

from dataclasses import dataclass
from functools import cached_property

from lastcall.drain.model.observed import Member, Node
from lastcall.errors import ApiError
from lastcall.kube import nodes
from lastcall.reconcile.runtime.invocation import Invocation

_LIST_KEPT_FOR = 20.0


@dataclass(frozen=True)
class _NodeIndex:
    """All drains share one, so it is indexed once."""

    members: tuple[Member, ...]

    @cached_property
    def by_instance(self) -> dict[str, str]:
        return {
            member.instance_id: member.name
            for member in reversed(self.members)
            if member.instance_id
        }

    @cached_property
    def by_host(self) -> dict[str, str]:
        """Of the Nodes that have no providerID."""
        return {
            host: member.name for member in reversed(self.members) for host in member.host_names
        }


class NodeSearch:
    def __init__(self, run: Invocation) -> None:
        self._run = run
        self.usurped: set[str] = set()  # Instances whose Node's name is now another's.

    def by_name(self, instance_id: str, name: str) -> Node | None:
        self._run.reading.check()
        node = nodes.get_node(self._run.kube, name)
        if node is not None and not node.may_belong_to(instance_id):
            # A new instance got the same address, and so the same name.
            self.usurped.add(instance_id)
            return None
        return node

    def find(
        self, instance_id: str, dns_name: str | None, since: float, *, guess: bool = True
    ) -> Node | None:
        """Tries its usual names, then a list of all Nodes that is no older than `since`."""
        for name in filter(None, (dns_name, instance_id)) if guess else ():
            if node := self.by_name(instance_id, name):
                return node
        listed = self._name_in_list(instance_id, dns_name, since)
        return self.by_name(instance_id, listed) if listed else None

    def members(self, since: float, keep_for: float = _LIST_KEPT_FOR) -> tuple[Member, ...]:
        return self._listing(since, keep_for).members

    def _listing(self, since: float, keep_for: float) -> _NodeIndex:
        run = self._run
        return run.runtime.lookups.get(
            "nodes",
            lambda: _NodeIndex(nodes.list_identities(run.kube)),
            run.reading,
            since=since,
            keep_for=keep_for,
            strict=True,
        )

    def _name_in_list(self, instance_id: str, dns_name: str | None, since: float) -> str | None:
        listing, host = self._listing(since, _LIST_KEPT_FOR), (dns_name or "").partition(".")[0]
        name = listing.by_instance.get(instance_id) or listing.by_host.get(host)
        if name is None and dns_name is None and listing.by_host:
            cause = "some Nodes have no providerID, and EC2 has not given the instance's address"
            raise ApiError("finding the Node", cause)
        return name
