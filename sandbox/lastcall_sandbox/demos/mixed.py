"""One node with nine ordinary workloads leaves, under load."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from lastcall_sandbox import kubectl
from lastcall_sandbox.aws.balancers import Pool
from lastcall_sandbox.aws.groups import Instance
from lastcall_sandbox.cluster.apps import App
from lastcall_sandbox.cluster.controller import EXCLUDE_LABEL
from lastcall_sandbox.cluster.kubelet import APP_LABEL, Life
from lastcall_sandbox.demos.demo import Board, Demo, DemoRun
from lastcall_sandbox.sandbox import GROUP, Sandbox

_RATE = 25
_START = 6.0
_DELAY = 12
_LAG = 6
_HEALTH_CHECKS = 4
_WORK = 10.0
_CALM = 0.5
_JOB = "A Job with no retries: lost"
_SESSION = "A ShinyProxy session: lost"


@dataclass(frozen=True)
class _Web:
    name: str
    here: int  # Replicas on the leaving node.
    elsewhere: int
    pre_stop: float
    targets: str = "instance"


_SERVICES = {
    "Three replicas with preStop": _Web("careful", 1, 2, 3),
    "Three replicas without preStop": _Web("abrupt", 1, 2, 0),
    "ip targets with preStop": _Web("careful-ip", 1, 2, _LAG + 3, "ip"),
    "ip targets without preStop": _Web("abrupt-ip", 1, 2, 0, "ip"),
    "One replica": _Web("single", 1, 0, 3),
    "Two replicas, both on the node": _Web("pair", 2, 0, 3),
    "externalTrafficPolicy: Local": _Web("edge", 1, 1, 0, "local"),
}


def _deploy(sandbox: Sandbox, leaving: Instance) -> dict[str, App]:
    apps = {
        label: sandbox.apps.deployment(
            web.name, web.here, on=leaving.node, serves=True, start=_START, pre_stop=web.pre_stop
        )
        for label, web in _SERVICES.items()
    }
    path = f"/api/v1/nodes/{leaving.node}"
    cluster = sandbox.cluster
    cluster.admin.request("PATCH", path, {"spec": {"unschedulable": True}})
    sandbox.run(lambda: any(node["spec"].get("unschedulable") for node in cluster.nodes.all()))
    with ExitStack() as at_once:
        for label, web in _SERVICES.items():
            at_once.enter_context(cluster.kubelet.starting_at_once({APP_LABEL: web.name}))
            sandbox.apps.scale(apps[label], web.here + web.elsewhere)
        wanted = sum(web.here + web.elsewhere for web in _SERVICES.values())
        sandbox.run(
            lambda: sum(pod["status"]["phase"] == "Running" for pod in cluster.pods.all()) >= wanted
        )
    cluster.admin.request("PATCH", path, {"spec": {"unschedulable": False}})
    return apps


def _expose(sandbox: Sandbox, app: App, web: _Web) -> Pool:
    port = sandbox.apps.service(app, local=web.targets == "local")
    if web.targets == "ip":
        pool = sandbox.add_ip_balancer(app, delay=_DELAY, nlb_lag=_LAG)
    else:
        pool = sandbox.add_balancer(web.name, port=port, delay=_DELAY, nlb_lag=_LAG)
    pool.check_time = _HEALTH_CHECKS
    return pool


def _drain_by_hand(sandbox: Sandbox, leaving: Instance, pools: list[Pool]) -> None:
    """Runs `kubectl drain` as carefully as a script can, so that only the evictions do harm.

    It sets the exclusion label first, and waits for the load balancers afterwards.
    """
    patch = {"metadata": {"labels": {EXCLUDE_LABEL: "true"}}}
    sandbox.cluster.admin.request("PATCH", f"/api/v1/nodes/{leaving.node}", patch)
    kubectl.drain(sandbox.rig, leaving.node)
    now = sandbox.clock.now
    targets = [(pool, target) for pool in pools for target in pool.of(leaving.id)]
    sandbox.run(lambda: all(now() > pool.quiet_at(target) for pool, target in targets), "1m")
    sandbox.groups.close(leaving.actions[-1], "CONTINUE", by="api")


def play(
    sandbox: Sandbox,
    board: Board,
    *,
    by_hand: bool = False,
    managed: bool = False,
    remove: Callable[[Sandbox, Instance], object] | None = None,
) -> None:
    """Plays the demo. `remove` removes the node, and by default its group terminates it."""
    if managed:
        sandbox.add_managed_group(GROUP)
    else:
        sandbox.add_group(hook_timeout=None if by_hand else 1800)
    if by_hand:
        sandbox.groups.put_hook(GROUP, "script", 1800)
    leaving, _, _ = (sandbox.add_node() for _ in range(3))
    apps = _deploy(sandbox, leaving)
    pools = {label: _expose(sandbox, apps[label], web) for label, web in _SERVICES.items()}
    session = {"openanalytics.eu/sp-proxied-app": "true"}
    on = {"nodeName": leaving.node}
    work = {
        _JOB: sandbox.apps.job("report", retries=0, spec=on).first,
        _SESSION: sandbox.apps.pod("sp-pod-1", labels=session, spec=on).first,
    }
    for target in (target for pool in pools.values() for target in pool.listed()):
        target.health = "healthy" if sandbox.network.passes_health_check(target) else "unhealthy"

    board.step = f"Each of {len(pools)} Services gets {_RATE} requests a second"
    loads = {label: sandbox.network.start_steady_load(pool, _RATE) for label, pool in pools.items()}
    finished: set[str] = set()
    now = sandbox.clock.now
    leaves_at = now() + _CALM
    board.counts = lambda: {
        **{label: load.failures for label, load in loads.items()},
        **{label: int(label not in finished and not life.running) for label, life in work.items()},
        "seconds held": round(max(0.0, (leaving.off_at or now()) - leaves_at), 1),
    }

    def finish(label: str, life: Life) -> None:
        if life.running:
            finished.add(label)
            sandbox.cluster.kubelet.exit(life)

    sandbox.run_for(_CALM)
    board.step = "The node is being removed"
    for label, life in work.items():
        sandbox.timers.after(_WORK, partial(finish, label, life))
    if remove is None:
        sandbox.groups.terminate(leaving)
    else:
        remove(sandbox, leaving)
    if by_hand:
        _drain_by_hand(sandbox, leaving, list(pools.values()))
    sandbox.run(lambda: leaving.off_at, "2m", "The removal of the node")
    sandbox.run_for("1s")
    for load in loads.values():
        load.stopped = True


def without_and_with_the_gate(scene: Callable[[Sandbox, Board], None]) -> list[DemoRun]:
    return [
        DemoRun("without the gate", scene),
        DemoRun("with the gate", scene, must_be_harmless=True, parameters={"Gate": "true"}),
    ]


DEMO = Demo(
    story=(
        "A node that runs nine ordinary workloads is removed, while each Service gets "
        f"{_RATE} requests a second. The table counts failed requests and lost work."
    ),
    shortened=(
        f"the deregistration delay is {_DELAY}s instead of 300s, "
        f"and the NLB keeps using a deregistered target for {_LAG}s instead of 120s."
    ),
    runs=[
        DemoRun("kubectl drain", partial(play, by_hand=True)),
        DemoRun("lastcall", play, must_be_harmless=True),
    ],
    harms=[*_SERVICES, _JOB, _SESSION],
    parameters={"NlbMinDrain": f"{_LAG}s"},
    row_for_each_count=True,
)
