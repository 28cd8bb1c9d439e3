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
# A value that is listed several times, here and in each `pick` below, is drawn more often.
_OWNERS = (*["Deployment"] * 6, *["Rollout", "StatefulSet"] * 2, "DaemonSet", "Job")


class _Terse:
    def __repr__(self):
        """Returns code that builds this value, without the defaults, for pasting into named.py."""
        own = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        listed = ", ".join(f"{name}={getattr(self, name)!r}" for name in own)
        return f"{type(self).__name__}({listed})"


@dataclass(frozen=True, repr=False)
class Workload(_Terse):
    """An application. Its pods have the labels `app` and `release`, and its owner selects `app`."""

    name: str = "alpha"
    owner: str = "Deployment"  # Or Rollout, StatefulSet, DaemonSet, Job, or Session for none.
    placement: tuple[int, ...] = (0,)  # Each replica's node.
    strategy: str = "surge"  # Or no-surge or recreate. For a StatefulSet, ordered or parallel.
    start: int = 10
    min_ready: int = 0
    pre_stop: int = 0
    apart: bool = False  # No two replicas share a node.
    tolerates_all: bool = False
    tolerates_karpenter: bool = False  # Tolerates Karpenter's taint, and no other.
    do_not_disrupt: int = 0  # Karpenter's annotation, as a duration.
    budget: tuple[str, int | str] | None = None
    # Or the balancer's targets: instance, local (instances, for a Local Service) or ip.
    target: str | None = "in-cluster"  # None: it has no Service.
    balancer: str = "alb"  # Or nlb.
    gated: bool = False  # Its pods have a readiness gate for their `ip` targets.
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
    """Someone starts a rollout of the workload."""

    workload: str
    at: int  # As all times here, in seconds from when the first node is to leave.
    is_stuck: bool  # Its pods never start.


@dataclass(frozen=True)
class SecondNodeLeaves:
    at: int


@dataclass(frozen=True)
class PassIsKilled:
    """Lambda stops the function, just after one of its writes."""

    after_writes: int  # Counts the writes to Kubernetes.


@dataclass(frozen=True)
class EvictedFirst:
    """Someone cordons the node, and asks once for each pod's eviction."""

    at: int


@dataclass(frozen=True)
class CallsFail:
    """Single calls to the gate fail, so the API server lets those evictions through."""

    numbers: tuple[int, ...]  # Counts the evictors' calls to the gate, from 0.


@dataclass(frozen=True)
class GateIsDown:
    at: int
    lasts: int


@dataclass(frozen=True)
class PassesStop:
    """The function is not invoked for a while, but the gate still answers."""

    at: int
    lasts: int


@dataclass(frozen=True, repr=False)
class Kubectl(_Terse):
    """`kubectl drain`, and then a termination.

    If it has a time limit or a time for the uncordon, the node stays, whether it is empty or not.
    """

    uncordons_after: int | None = None  # None: only after the longest hold.
    only: str | None = None  # The workload that --pod-selector names.
    interrupted_after: int | None = None  # By Ctrl-C, which leaves the cordon.
    timeout: int | None = None
    grace_period: int | None = None

    @property
    def terminates(self):
        return not (self.uncordons_after or self.interrupted_after or self.timeout)


@dataclass(frozen=True, repr=False)
class Descheduler(_Terse):
    """The descheduler, on a node that someone cordons, and uncordons long after the last round."""

    limit: int | None = None  # Of pods in a round.
    every: int = 120
    rounds: int = 1


@dataclass(frozen=True, repr=False)
class Script(_Terse):
    """A script that cordons, evicts, and fails at the first refusal, like Ansible's k8s_drain."""

    uncordons_after: int = 400


@dataclass(frozen=True)
class SecondEvictor:
    """Another evictor on the first node. It terminates nothing, and stops when the first does."""

    evictor: Kubectl | Descheduler | Script
    at: int


@dataclass(frozen=True, repr=False)
class Upgrade(_Terse):
    """EKS, when it upgrades a managed node group."""

    labels_first: bool = False  # It sets the exclusion label before its drain, not after.


@dataclass(frozen=True, repr=False)
class Autoscaler(_Terse):
    """cluster-autoscaler."""

    waits_for_daemons: bool = False  # As with --drain-priority-config.


@dataclass(frozen=True, repr=False)
class Karpenter(_Terse):
    grace: int | None = None  # Its terminationGracePeriod.
    waits: int = 0  # For a replacement node, with its taint on.
    takes_taint_back: bool = False  # At the end of that wait.
    termination_delay: int = 0  # After the last pod.
    taints_late: bool = False  # Only once it has deleted the Node, as on expiry.


@dataclass(frozen=True, repr=False)
class Scenario(_Terse):
    workloads: tuple[Workload, ...]
    mishaps: tuple = ()
    spare: int = PLENTY  # For how many more pods each node has room.
    new_node_at: int | None = None  # It has room for all.
    buys_nodes: bool = False  # An autoscaler adds a node for each pod that has no room.
    in_own_security_group: int = 0  # How many nodes, from node 0, share a group of their own.
    kubelet_tick_at: int = 5
    # With None, the group removes the node.
    evictor: Kubectl | Descheduler | Script | Upgrade | Autoscaler | Karpenter | None = None


def draw(seed, *, hook=False):
    """Returns the seed's Scenario. With `hook`, it has no evictor, whatever the seed."""
    random = Random(seed)
    workloads = tuple(_workload(random, name) for name in _NAMES[: random.choice((1, 1, 2, 3))])
    scenario = Scenario(
        workloads,
        tuple(_mishaps(random, workloads)),
        spare=random.choice((PLENTY, PLENTY, PLENTY, 1, 0)),
        new_node_at=random.choice((None, None, 20, 90)),
        kubelet_tick_at=random.randrange(10),
    )
    if not hook and seed >= FIRST_GATE_SEED:
        scenario = _with_evictor(random, scenario)
    return _with_neighbours(random, scenario)


def _with_neighbours(random, scenario):
    """Adds what the load balancer controller and the autoscalers may do beside a drain."""
    workloads = tuple(
        replace(workload, gated=True)
        if workload.target == "ip" and random.random() < 0.4
        else workload
        for workload in scenario.workloads
    )
    lacks_room = scenario.spare == 0 and scenario.new_node_at is None
    return replace(
        scenario,
        workloads=workloads,
        buys_nodes=lacks_room and random.random() < 0.7,
        in_own_security_group=random.choice((0, 0, 0, 0, 1, 2)),
    )


def _workload(random, name):
    pick = random.choice
    owner = pick(_OWNERS)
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
    replaced = [
        workload.name for workload in workloads if workload.owner not in ("DaemonSet", "Job")
    ]
    rolled = [
        workload.name for workload in workloads if workload.owner in ("Deployment", "StatefulSet")
    ]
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
    pick = random.choice
    evictor = _evictor(random, scenario.workloads)
    mishaps = [mishap for mishap in scenario.mishaps if not isinstance(mishap, EvictedFirst)]
    mishaps += _mishaps_of_the_gate(random)
    if random.random() < 0.15:
        mishaps.append(SecondEvictor(_second_evictor(random, evictor), at=pick((0, 2, 12, 70))))
    scenario = replace(scenario, mishaps=tuple(mishaps), evictor=evictor)
    if isinstance(evictor, Autoscaler):
        # It picks no node with a session, or whose pods have no room.
        return replace(scenario, spare=PLENTY)
    if isinstance(evictor, Upgrade) and random.random() < 0.4:
        scenario = _with_slow_budget(random, scenario)
    workloads = scenario.workloads
    if random.random() < 0.25:
        workloads += (Workload(_SESSION, "Session", target=None, work=pick((90, 400, 2000))),)
    if isinstance(evictor, Karpenter):
        workloads = tuple(_under_karpenter(random, workload) for workload in workloads)
    return replace(scenario, workloads=workloads)


def _evictor(random, workloads):
    pick = random.choice
    grace_period = pick((None, None, None, 1, 10, 200))
    grace = pick((None, None, 120, 600))
    return pick(
        (
            *[Kubectl(grace_period=grace_period)] * 2,
            Kubectl(pick((3, 15, 60, 400)), pick((None, None, workloads[0].name))),
            *[_impatient_kubectl(random, grace_period)] * 3,
            *[_descheduler(random)] * 2,
            Script(pick((20, 400))),
            *[Upgrade(labels_first=pick((False, False, False, True)))] * 3,
            *[Autoscaler(waits_for_daemons=pick((False, False, True)))] * 3,
            *[Karpenter(grace, pick((0, 20)), termination_delay=pick((0, 5)))] * 2,
            *[Karpenter(grace, termination_delay=pick((0, 5)), taints_late=True)] * 2,
            Karpenter(waits=pick((10, 60, 400)), takes_taint_back=True),
        )
    )


def _impatient_kubectl(random, grace_period):
    """Returns a kubectl that gives up. Its cordon stays for a while, or longer than any hold."""
    pick = random.choice
    patience = pick((3, 7, 12, 22, 43, 62, 122, 302))
    stays = pick((None, None, 20, 90, 400))
    return Kubectl(
        uncordons_after=stays and patience + stays,
        grace_period=grace_period,
        **{pick(("interrupted_after", "timeout")): patience},
    )


def _descheduler(random):
    pick = random.choice
    return Descheduler(pick((1, 1, 2, None)), pick((30, 60, 120, 300)), pick((1, 2, 3, 5)))


def _second_evictor(random, first):
    """Returns an evictor of another kind than `first`, or kubectl, which runs as another user."""
    kubectl = Kubectl(interrupted_after=random.choice((None, None, 7, 43)))
    others = (_descheduler(random), Script())
    return random.choice([kubectl, *(other for other in others if type(other) is not type(first))])


def _with_slow_budget(random, scenario):
    """Gives the first workload a PodDisruptionBudget that needs 6 to 14 minutes for its pods."""
    first, *others = scenario.workloads
    replicas = random.choice((2, 3, 4))
    slow = Workload(
        first.name,
        random.choice(("Deployment", "Deployment", "StatefulSet")),
        placement=(0,) * replicas,
        start=random.randint(6 * 60, 14 * 60) // (replicas - 1),
        pre_stop=random.choice((0, 5, 15)),
        budget=random.choice((("maxUnavailable", 1), ("minAvailable", replicas - 1))),
        target=first.target,
        balancer=first.balancer,
    )
    if slow.owner == "StatefulSet":
        slow = replace(slow, strategy="parallel")
    return replace(scenario, workloads=(slow, *others), spare=PLENTY)


def _under_karpenter(random, workload):
    if workload.owner == "DaemonSet" or random.random() < 0.7:
        return workload
    if random.random() < 0.5:
        return replace(workload, tolerates_karpenter=True)
    return replace(workload, do_not_disrupt=random.choice((30, 120, 400, 1000)))


def _mishaps_of_the_gate(random):
    pick = random.choice
    if random.random() < 0.25:
        yield CallsFail(tuple(sorted(random.sample((0, 1, 2, 3, 4, 6, 9, 14, 30), pick((1, 2))))))
    if random.random() < 0.12:
        yield GateIsDown(at=pick((-10, 2, 8, 40, 200)), lasts=pick((15, 60, 2000)))
    if random.random() < 0.12:
        yield PassesStop(at=pick((-25, 1, 8, 40)), lasts=pick((60, 200, 1000)))
