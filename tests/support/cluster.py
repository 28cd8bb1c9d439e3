"""A sandbox with two nodes, and the questions that tests ask of it."""

import json
from itertools import chain
from typing import NamedTuple

from lastcall_sandbox.sandbox import Sandbox

EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"
_FOR_AN_OWNER = ("BlockingDrain", "DisruptedByDrain", "HandoverStarted", "HandoverEnded")
_STAND_INS = "kubelet", "cluster-autoscaler"
_WRITES = "dynamodb:PutItem", "dynamodb:DeleteItem"


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Cluster(Sandbox):
    """`leaving` is the instance that a test removes, and `staying` takes its pods."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.leaving, self.staying = self.add_node(), self.add_node()
        self.node = self.leaving.node
        self.admin = self.cluster.admin

    def begin(self, instance=None, **how):
        """Terminates the instance, and lets the function make its first pass."""
        instance = instance or self.leaving
        self.groups.terminate(instance, **how)
        self._run_to(instance, lambda record: record.stage != "confirm", "10m", "The first pass")

    def finish(self, instance=None, limit="20m"):
        """Runs until the drain is over, and returns its record."""
        self._run_to(instance, lambda record: record.released_at, limit, "The release")
        return self.record(instance)

    def tick(self):
        """Brings the next tick forward, and lets the function handle it."""
        self.stack.tick()
        self.run_for("0.5s")

    def wait_until_empty(self, instance=None):
        """For a drain that began before any hook."""
        self._run_to(instance, lambda record: record.timing.emptied_at, "10m", "Emptying")

    def scale_in(self, instance=None, limit="20m", **how):
        self.groups.terminate(instance or self.leaving, **how)
        return self.finish(instance, limit)

    def record(self, instance=None):
        wanted = (instance or self.leaving).id
        drains = chain(self.open_drains(), self.journal.read_finished())
        return next((drain for drain in drains if drain.instance_id == wanted), None)

    def action(self, instance=None):
        """The latest lifecycle action of our hook."""
        return [each for each in (instance or self.leaving).actions if each.hook == self.hook][-1]

    def held(self, instance=None):
        action = self.action(instance)
        return action.closed_at - action.opened_at

    def is_held(self, instance=None):
        return self.action(instance).closed_at is None

    def blockers(self, instance=None):
        return " | ".join(each.text for each in self.record(instance).blockers)

    def lines(self, message, instance=None):
        return [
            line
            for line in self.function.lines
            if line["message"] == message and (instance is None or line["instance"] == instance.id)
        ]

    def metric(self, name):
        return sum(sum(each.get(name, [])) for each in self.function.metrics)

    def marks(self, instance=None):
        """Which of cordon, taint and label the Node has."""
        node = self.cluster.node((instance or self.leaving).node)
        found = {
            "cordon": node["spec"].get("unschedulable"),
            "taint": any(
                each["key"] == "lastcall/draining" for each in node["spec"].get("taints", [])
            ),
            "label": EXCLUDE in node["metadata"]["labels"],
        }
        return {name for name, there in found.items() if there}

    def patch_node(self, patch, instance=None, subresource=""):
        name = (instance or self.leaving).node
        self.admin.request("PATCH", f"/api/v1/nodes/{name}{subresource}", patch)

    def events_about(self, name, for_its_owner=True):
        """All but those of the stand-ins. A pod with no owner gets an owner's Events itself."""
        namespace = "default" if name.startswith("ip-") else self.apps.namespace
        events = self.admin.items(
            f"/api/v1/namespaces/{namespace}/events", fieldSelector=f"involvedObject.name={name}"
        )
        if not for_its_owner:
            events = [each for each in events if each["reason"] not in _FOR_AN_OWNER]
        return [each for each in events if each["source"].get("component") not in _STAND_INS]

    def assert_completed_once(self, instance=None):
        action = self.action(instance)
        assert (action.closed_by, action.completions) == ("api", 1)

    def _run_to(self, instance, condition, limit, what):
        """Runs until the record meets the condition.

        Where time skips, nothing runs meanwhile, so it is read again only after a write.
        """
        read_after = 0

        def is_met():
            nonlocal read_after
            calls = self.gate.calls[read_after:]
            if self._fast and read_after and not any(call.action in _WRITES for call in calls):
                return False
            read_after = len(self.gate.calls)
            return (record := self.record(instance)) and condition(record)

        self.run(is_met, limit, what)


def sessions_of(drain):
    return [state.pod for state in drain.pods.values() if state.is_session]
