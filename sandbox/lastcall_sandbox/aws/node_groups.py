"""The status of each managed node group, as eks:DescribeNodegroup reports it."""

from collections.abc import Callable
from dataclasses import dataclass

from lastcall_sandbox.cluster.evictions import Ending, NodeRemoval


@dataclass
class _Upgrade:
    group: str
    is_terminated: Callable[[], bool]
    removal: NodeRemoval | None = None  # None during the cordon and the first evictions.

    def is_running(self) -> bool:
        if self.removal is None or self.removal.ending is None:
            return True
        return self.removal.ending is Ending.SUCCEEDED and not self.is_terminated()


class NodeGroups:
    """The names and statuses of the cluster's managed node groups."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._overrides: dict[str, str | None] = {}
        self._upgrades: list[_Upgrade] = []

    def status(self, name: str) -> str:
        is_updating = any(
            upgrade.group == name and upgrade.is_running() for upgrade in self._upgrades
        )
        return self._overrides.get(name) or ("UPDATING" if is_updating else "ACTIVE")

    def set_status(self, name: str, status: str | None) -> None:
        """Overrides the group's status. With None, the status follows its upgrades again."""
        self._overrides[name] = status

    def upgrade(
        self, name: str, begin: Callable[[], NodeRemoval], is_terminated: Callable[[], bool]
    ) -> NodeRemoval:
        """Begins one node's upgrade.

        The group is UPDATING until the upgrade fails, is called off, or has ended the instance.
        """
        upgrade = _Upgrade(name, is_terminated)
        self._upgrades.append(upgrade)
        upgrade.removal = begin()
        return upgrade.removal
