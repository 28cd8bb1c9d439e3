"""A sandbox with two nodes, and helpers that drive a drain and read its results."""

import json
from itertools import chain
from typing import NamedTuple

from lastcall_sandbox.sandbox import Sandbox

EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"
_FOR_AN_OWNER = ("BlockingDrain", "DisruptedByDrain", "HandoverStarted", "HandoverEnded")
_SANDBOX_COMPONENTS = "kubelet", "cluster-autoscaler"
_WRITES = "dynamodb:PutItem", "dynamodb:DeleteItem"


class CommandResult(NamedTuple):
    """The exit code, stdout and stderr of one run of the `lastcall` command."""

    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Cluster(Sandbox):
    """A sandbox with two instances: a test removes `leaving`, and `staying` takes its pods."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.leaving = self.add_node()
        self.staying = self.add_node()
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
        """Runs until a drain that began before any lifecycle hook has emptied its node."""
        self._run_to(instance, lambda record: record.timing.emptied_at, "10m", "Emptying")

    def scale_in(self, instance=None, limit="20m", **how):
        """Terminates the instance, runs until its drain is over, and returns the record."""
        self.groups.terminate(instance or self.leaving, **how)
        return self.finish(instance, limit)

    def record(self, instance=None):
        """Returns the instance's open drain, or else its latest finished drain, or None."""
        wanted = (instance or self.leaving).id
        drains = chain(self.open_drains(), self.journal.read_finished())
        return next((drain for drain in drains if drain.instance_id == wanted), None)

    def reminders(self, kind):
        return [item for item in self.journal.read_open().reminders if isinstance(item, kind)]

    def action(self, instance=None):
        """Returns the instance's latest lifecycle action on lastcall's hook."""
        return [
            action for action in (instance or self.leaving).actions if action.hook == self.hook
        ][-1]

    def held(self, instance=None):
        """Returns for how many seconds lastcall's hook held the instance."""
        action = self.action(instance)
        return action.closed_at - action.opened_at

    def is_held(self, instance=None):
        return self.action(instance).closed_at is None

    def blockers(self, instance=None):
        return " | ".join(blocker.text for blocker in self.record(instance).blockers)

    def lines(self, message, instance=None):
        """Returns the function's log lines that have this message."""
        return [
            line
            for line in self.function.lines
            if line["message"] == message and (instance is None or line["instance"] == instance.id)
        ]

    def metric(self, name):
        """Returns the sum of all values that the function has emitted for this metric."""
        return sum(sum(line.get(name, [])) for line in self.function.metrics)

    def marks(self, instance=None):
        """Returns which of lastcall's "cordon", "taint" and "label" the Node has."""
        node = self.cluster.node((instance or self.leaving).node)
        marks = {
            "cordon": node["spec"].get("unschedulable"),
            "taint": any(
                taint["key"] == "lastcall/draining" for taint in node["spec"].get("taints", [])
            ),
            "label": EXCLUDE in node["metadata"]["labels"],
        }
        return {name for name, is_set in marks.items() if is_set}

    def patch_node(self, patch, instance=None, subresource=""):
        name = (instance or self.leaving).node
        self.admin.request("PATCH", f"/api/v1/nodes/{name}{subresource}", patch)

    def events_about(self, name, for_its_owner=True):
        """Returns the Events about a Node, pod or workload, except the sandbox's own.

        lastcall sends some Events to a pod's owner, or to the pod if it has none.
        `for_its_owner=False` leaves these out.
        """
        namespace = "default" if name.startswith("ip-") else self.apps.namespace
        events = self.admin.items(
            f"/api/v1/namespaces/{namespace}/events", fieldSelector=f"involvedObject.name={name}"
        )
        if not for_its_owner:
            events = [event for event in events if event["reason"] not in _FOR_AN_OWNER]
        return [
            event for event in events if event["source"].get("component") not in _SANDBOX_COMPONENTS
        ]

    def assert_completed_once(self, instance=None):
        action = self.action(instance)
        assert action.closed_by == "api"
        assert action.completions == 1

    def _run_to(self, instance, condition, limit, what):
        """Runs until the instance's journal record meets the condition.

        When time is skipped, nothing runs in the background, so the record is read again only after
        a write to the journal.
        """
        read_after = 0

        def is_met():
            nonlocal read_after
            calls = self.interceptor.calls[read_after:]
            if self._fast and read_after and not any(call.action in _WRITES for call in calls):
                return False
            read_after = len(self.interceptor.calls)
            return (record := self.record(instance)) and condition(record)

        self.run(is_met, limit, what)


def sessions_of(drain):
    return [state.pod for state in drain.pods.values() if state.is_session]


def timeline_text(drain):
    return " | ".join(entry.text for entry in drain.timeline)
