"""What the parts of one invocation share."""

from lastcall.drain.observed import Group
from lastcall.kube.client import Kube
from lastcall.reconcile.runtime import Runtime
from lastcall.tasks import Memo, TimeLimit


class Invocation:
    def __init__(self, runtime: Runtime, seconds_left: float) -> None:
        self.runtime = runtime
        self.settings = runtime.settings
        self.clock = runtime.clock
        self.log = runtime.log
        self.budget = TimeLimit.share_of(runtime.clock, seconds_left)
        # For writing down what was done, after the work has stopped.
        self.closing_budget = TimeLimit(runtime.clock, runtime.clock.now() + seconds_left * 0.7)
        self.memo = Memo(runtime.clock, keep_errors=True)

    @property
    def kube(self) -> Kube:
        return self.memo.get("kube", self.runtime.connect)

    @property
    def groups(self) -> dict[str, Group]:
        """The cluster's Auto Scaling groups, by name."""
        cluster = self.settings.cluster_name
        return self.memo.get("groups", lambda: self.runtime.autoscaling.groups_of(cluster))
