"""What the configuration checks look at. Each part is read once, when a check first wants it."""

from collections import defaultdict
from collections.abc import Callable

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.hooks import Hook, hooks_on
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.drain.observed import Group
from lastcall.kube import nodes, workloads
from lastcall.kube.client import Kube
from lastcall.kube.nodes import Machine
from lastcall.kube.workloads import Member
from lastcall.settings import Settings
from lastcall.tasks import Memo


class Inventory:
    def __init__(self, aws: Aws, settings: Settings, connect: Callable[[], Kube]) -> None:
        self.aws = aws
        self.settings = settings
        self.clock = Clock()
        self._connect = connect
        self._memo = Memo(self.clock, keep_errors=True)

    @property
    def kube(self) -> Kube:
        return self._memo.get("kube", self._connect)

    @property
    def groups(self) -> list[Group]:
        cluster = self.settings.cluster_name
        found = self._memo.get("groups", lambda: AutoScaling(self.aws).groups_of(cluster))
        return [found[name] for name in sorted(found)]

    def hooks(self, group: Group) -> dict[str, Hook]:
        return self._memo.get(("hooks", group.name), lambda: hooks_on(self.aws, group.name))

    @property
    def machines(self) -> list[Machine]:
        return self._memo.get("machines", lambda: nodes.machines(self.kube))

    @property
    def members(self) -> list[Member]:
        return self._memo.get("members", lambda: workloads.members(self.kube))

    def members_in(self, namespace: str) -> list[Member]:
        return self._memo.get("namespaces", self._by_namespace).get(namespace, [])

    def _by_namespace(self) -> dict[str, list[Member]]:
        found = defaultdict(list)
        for member in self.members:
            found[member.pod.namespace].append(member)
        return found
