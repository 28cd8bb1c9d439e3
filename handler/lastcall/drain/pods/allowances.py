"""Shares a workload's surge and turns, and what a budget allows, among the drains of one pass.

They all plan from the same reading, so each alone would take the whole of it.
"""

import threading
from collections import Counter

from lastcall.drain.model.observed import Pod
from lastcall.drain.model.plan import Plan


class Allowances:
    def __init__(self) -> None:
        self._used: Counter[str] = Counter()
        self._lock = threading.Lock()

    def trim(self, plan: Plan) -> None:
        """Drops the effects for which there is no room left. A later pass plans them again."""

        def take(pod: Pod) -> bool:
            limits = plan.limits.get(pod.uid, {})
            if any(self._used[key] >= room for key, room in limits.items()):
                return False
            self._used.update(limits.keys())
            return True

        with self._lock:
            plan.changes = [change for change in plan.changes if take(change.pod)]
            plan.evict = list(filter(take, plan.evict))
