"""Inputs for the pure rules."""

from lastcall.drain.balancers import memberships
from lastcall.drain.departure import opening
from lastcall.drain.groups.fleet import Policy
from lastcall.drain.model import marks
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import (
    Balancer,
    Group,
    LifecycleHook,
    Node,
    Observation,
    Pod,
    Reading,
    TargetHealth,
    TargetState,
)
from lastcall.drain.stages import make_plan
from lastcall.settings import load_settings, variable

REQUIRED = {
    "LASTCALL_CLUSTER_NAME": "prod",
    "LASTCALL_QUEUE_URL": "http://127.0.0.1/1/lastcall.fifo",
    "LASTCALL_TABLE_NAME": "journal",
}
NOW = 1_800_000_000.0
OPEN_NODE = Node("node", "i-1")
CLOSED_NODE = marks.with_marks(OPEN_NODE, set(Mark))
WEB = Balancer("arn:web", "web", "alb")


def settings(**values):
    return load_settings(REQUIRED | {variable(name): value for name, value in values.items()})


def pod(name="app", owner_kind="ReplicaSet", **fields):
    return Pod("shop", name, f"uid-{name}", owner_kind=owner_kind, **fields)


def names(pods):
    return sorted(pod.name for pod in pods)


def reading(at=0, balancer=WEB, delay=None, **states):
    """Takes each instance's state, as in i_1="healthy"."""
    ids = {key.replace("_", "-"): TargetHealth(state) for key, state in states.items()}
    targets = tuple(TargetState(key, {"Id": key, "Port": 30080}, ids[key]) for key in ids)
    return Reading(balancer, targets, NOW + at, delay)


class Scene:
    """A drain of i-1 that began at NOW, and whose search for balancers is over."""

    def __init__(self, *, replaced=False, hook=LifecycleHook(1800), **values):  # noqa: B008
        self.settings = settings(**values)
        group = Group("workers", {}, int(replaced), {})
        self.drain = opening.open_drain("i-1", group, Policy.of(group, self.settings), NOW)
        opening.add_hook(self.drain, "lastcall", hook, "", NOW, NOW, "event")
        self.drain.scan.done = True
        self.drain.scan.listed_at = NOW

    def read(self, at=0, **how):
        """Takes a reading of a balancer, in a pass that has also listed all balancers."""
        self.drain.scan.listed_at = NOW + at
        memberships.take_reading(self.drain, reading(at, **how), {"i-1"}, self.settings)

    def plan(self, *pods, at=0, node=CLOSED_NODE, **seen):
        """`at` is in seconds from the start."""
        self.drain.scan.listed_at = NOW + at
        observation = Observation(node, pods, **{"volumes": (), "is_last_node": False, **seen})
        return make_plan(self.drain, observation, self.settings, NOW + at)

    @property
    def warnings(self):
        return [entry.reason for entry in self.drain.timeline if entry.warning]
