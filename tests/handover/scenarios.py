"""What a drain may meet, as plain data, and how a seed draws it."""

from dataclasses import dataclass, fields, replace
from random import Random

HOLD = 900
SETTINGS = {"max_hold": f"{HOLD}s", "job_wait": "3m", "replacement_wait": "2m"}
NODES = 3  # Node 0 leaves, and node 1 may follow.
PLENTY = 100
DEREGISTRATION_DELAY = 30
FIRST_GATE_SEED = 10_000  # Below it, the group removes the node by itself.
FAILS_AFTER = (2, 8, 30)
ENGINES = ("kubernetes", "cilium", "calico", "istio", "linkerd", "eks")
_NAMES = ("alpha", "bravo", "delta")  # No word of a disruption contains one by chance.
_SESSION = "zulu"


class _Terse:
    def __repr__(self):
        """Leaves out the defaults, and can be pasted into a test."""
        own = [each.name for each in fields(self) if getattr(self, each.name) != each.default]
        listed = ", ".join(f"{name}={getattr(self, name)!r}" for name in own)
        return f"{type(self).__name__}({listed})"


@dataclass(frozen=True, repr=False)
class Workload(_Terse):
    """Its pods have the labels `app` and `release`. Its owner and its budget select `app`."""

    name: str = "alpha"
    owner: str = "Deployment"  # Or Rollout, StatefulSet, DaemonSet, Job, or Session for none.
    placement: tuple[int, ...] = (0,)  # Each replica's node.
    strategy: str = "surge"  # Or no-surge or recreate. For a StatefulSet, ordered or parallel.
    start: int = 10
    min_ready: int = 0
    pre_stop: int = 0
    apart: bool = False  # No two replicas share a node.
    tolerates_all: bool = False
    budget: tuple[str, int | str] | None = None
    target: str | None = (
        "in-cluster"  # Or instance, local (also instances) or ip. None: no Service.
    )
    balancer: str = "alb"  # Or nlb.
    service_selects: tuple[str, ...] = ("app",)
    policy: tuple[str, str] | None = None  # Its engine, and the label that it selects.
    work: int = 0  # How long a Job's pod runs, or a session.
    retries: int = 0

    @property
    def replicas(self):
        return len(self.placement)

    @property
    def grace(self):
        return self.pre_stop + 30


@dataclass(frozen=True)
class SuccessorFails:
    """The workload's first new pod stops answering, and fails its probe."""

    workload: str
    after: int  # From when it is ready. 0: it starts that way.
    lasts: int


@dataclass(frozen=True)
class NewVersion:
    workload: str
    at: int  # As all times here, in seconds from when the first node is to leave.
    is_stuck: bool  # Its pods never start.


@dataclass(frozen=True)
class SecondNodeLeaves:
    at: int


@dataclass(frozen=True)
class PassIsKilled:
    after_writes: int  # To Kubernetes.


@dataclass(frozen=True)
class EvictedFirst:
    """Someone cordons the node, and asks once for each pod's eviction."""

    at: int


@dataclass(frozen=True)
class CallsFail:
    numbers: tuple[int, ...]  # Of the evictors' calls to the gate, from 0.


@dataclass(frozen=True)
class GateIsDown:
    at: int
    lasts: int


@dataclass(frozen=True)
class PassesStop:
    at: int
    lasts: int


@dataclass(frozen=True, repr=False)
class Kubectl(_Terse):
    """`kubectl drain`, and then a termination, or else an uncordon, whether it is done or not."""

    uncordons_after: int | None = None
    only: str | None = None  # The workload that --pod-selector names.


@dataclass(frozen=True, repr=False)
class Upgrade(_Terse):
    """Of a managed group."""

    labels_first: bool = False  # It sets the exclusion label before its drain, not after.


@dataclass(frozen=True)
class Autoscaler:
    """cluster-autoscaler, on its default flags."""


@dataclass(frozen=True, repr=False)
class Karpenter(_Terse):
    grace: int | None = None  # Its terminationGracePeriod.
    waits: int = 0  # For a replacement node, with its taint on.
    takes_taint_back: bool = False  # At the end of that wait.
    termination_delay: int = 0  # After the last pod.


@dataclass(frozen=True, repr=False)
class Scenario(_Terse):
    workloads: tuple[Workload, ...]
    mishaps: tuple = ()
    spare: int = PLENTY  # For how many more pods each node has room.
    new_node_at: int | None = None  # It has room for all.
    kubelet_tick_at: int = 5
    evictor: Kubectl | Upgrade | Autoscaler | Karpenter | None = None  # None: the group.


def draw(seed, *, hook=False):
    """With `hook`, the group removes the node by itself, whatever the seed."""
    random = Random(seed)
    workloads = tuple(_workload(random, name) for name in _NAMES[: random.choice((1, 1, 2, 3))])
    scenario = Scenario(
        workloads,
        tuple(_mishaps(random, workloads)),
        spare=random.choice((PLENTY, PLENTY, PLENTY, 1, 0)),
        new_node_at=random.choice((None, None, 20, 90)),
        kubelet_tick_at=random.randrange(10),
    )
    return scenario if hook or seed < FIRST_GATE_SEED else _with_evictor(random, scenario)


def _workload(random, name):
    pick = random.choice
    owner = pick(("Deployment",) * 6 + ("Rollout", "StatefulSet") * 2 + ("DaemonSet", "Job"))
    if owner == "Job":
        return Workload(name, owner, target=None, work=pick((90, 400, 2000)), retries=pick((0, 6)))
    traits = {"start": pick((2, 10, 40)), "pre_stop": pick((0, 0, 0, 5, 15, 150))}
    if target := pick((None, "in-cluster", "in-cluster", "instance", "local", "ip", "ip")):
        traits["service_selects"] = pick((("app",), ("release",), ("app", "release")))
    if target in ("instance", "local", "ip"):
        traits["balancer"] = pick(("alb", "nlb"))
    if random.random() < 0.4:
        traits["policy"] = pick(ENGINES), pick(("app", "release"))
    if owner == "DaemonSet":
        traits |= {"placement": tuple(range(NODES)), "tolerates_all": random.random() < 0.3}
    else:
        traits |= _replication(random, owner)
    return Workload(name, owner, target=target, **traits)


def _replication(random, owner):
    pick = random.choice
    replicas = pick((1, 1, 2, 2, 3, 4))
    placement = tuple(sorted([0, *(random.randrange(NODES) for _ in range(replicas - 1))]))
    strategies = {
        "Deployment": ("surge", "surge", "surge", "no-surge", "recreate"),
        "Rollout": ("surge", "surge", "no-surge"),
        "StatefulSet": ("ordered", "parallel"),
    }
    budgets = (
        *[("maxUnavailable", 1), ("minAvailable", max(1, replicas - 1))] * 4,
        *[("minAvailable", "50%"), ("minAvailable", replicas), ("maxUnavailable", 0)],
    )
    return {
        "placement": placement,
        "strategy": pick(strategies[owner]),
        "min_ready": pick((0, 0, 0, 20)),
        "apart": len(set(placement)) == replicas and random.random() < 0.25,
        "budget": pick(budgets) if random.random() < 0.35 else None,
    }


def _mishaps(random, workloads):
    pick = random.choice
    replaced = [each.name for each in workloads if each.owner not in ("DaemonSet", "Job")]
    rolled = [each.name for each in workloads if each.owner in ("Deployment", "StatefulSet")]
    if replaced and random.random() < 0.2:
        yield SuccessorFails(pick(replaced), after=pick((0, *FAILS_AFTER)), lasts=pick((45, 3600)))
    if rolled and random.random() < 0.2:
        yield NewVersion(pick(rolled), at=pick((-20, -2, 1, 12)), is_stuck=random.random() < 0.4)
    if random.random() < 0.2:
        yield SecondNodeLeaves(at=pick((0, 3, 15, 60)))
    if random.random() < 0.2:
        yield PassIsKilled(after_writes=random.randint(1, 8))
    if random.random() < 0.08:
        yield EvictedFirst(at=pick((-25, -1)))


def _with_evictor(random, scenario):
    pick, workloads = random.choice, scenario.workloads
    evictor = pick(
        (
            Kubectl(),
            Kubectl(pick((3, 15, 60, 400)), pick((None, None, workloads[0].name))),
            Upgrade(),
            Upgrade(labels_first=pick((False, True))),
            *[Autoscaler()] * 2,
            *[Karpenter(pick((None, None, 120, 600)), pick((0, 20)), False, pick((0, 5)))] * 2,
            Karpenter(waits=pick((10, 60, 400)), takes_taint_back=True),
        )
    )
    if evictor == Autoscaler():  # It picks no node with a session, or whose pods have no room.
        scenario = replace(scenario, spare=PLENTY)
    elif random.random() < 0.25:
        workloads += (Workload(_SESSION, "Session", target=None, work=pick((90, 400, 2000))),)
    mishaps = [each for each in scenario.mishaps if not isinstance(each, EvictedFirst)]
    mishaps += _mishaps_of_the_gate(random)
    return replace(scenario, workloads=workloads, mishaps=tuple(mishaps), evictor=evictor)


def _mishaps_of_the_gate(random):
    pick = random.choice
    if random.random() < 0.25:
        yield CallsFail(tuple(sorted(random.sample((0, 1, 2, 3, 4, 6, 9, 14, 30), pick((1, 2))))))
    if random.random() < 0.12:
        yield GateIsDown(at=pick((-10, 2, 8, 40, 200)), lasts=pick((15, 60, 2000)))
    if random.random() < 0.12:
        yield PassesStop(at=pick((-25, 1, 8, 40)), lasts=pick((60, 200, 1000)))
