"""The situations that are measured.

Each computes its floor, the shortest hold that harms nothing, from its own inputs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from lastcall_sandbox.aws.balancers import Pool
from lastcall_sandbox.aws.groups import Instance
from lastcall_sandbox.cluster.apps import App
from lastcall_sandbox.demos.sessions import Users, start_shinyproxy
from lastcall_sandbox.sandbox import Sandbox

DELAY = 12  # Seconds of deregistration delay.
NLB_LAG = 10
PRE_STOP = 3
SHUTDOWN = 5
START = 4
STOP = PRE_STOP + SHUTDOWN
SESSIONS = (10.0, 15.0, 20.0)
FLEET_NODES = 40
FLEET_GROUPS = 30
FLEET_DELAY = 40


@dataclass
class BenchmarkScene:
    """The leaving nodes, load balancers and users that a scenario has set up."""

    leaving: list[Instance]
    pools: list[Pool]  # Clients call the first.
    users: Users = field(default_factory=Users)


@dataclass(frozen=True)
class BenchmarkScenario:
    """A named situation, its floor in seconds, and the function that sets it up."""

    name: str
    floor: float
    build: Callable[[Sandbox], BenchmarkScene]
    drain_after: float = 0  # When a script that knew the scenario would start to evict.


def _web(sandbox: Sandbox, replicas: int, on: Instance | None) -> App:
    return sandbox.apps.deployment(
        "web",
        replicas,
        on=on.node if on else "",
        serves=True,
        start=START,
        pre_stop=PRE_STOP,
        shutdown=SHUTDOWN,
    )


def _nlb(sandbox: Sandbox, port: int, name: str = "web", delay: float = DELAY) -> Pool:
    pool = sandbox.add_balancer(name, port=port, delay=delay, nlb_lag=NLB_LAG)
    pool.check_time = 5
    for target in pool.listed():
        target.health = "healthy" if sandbox.network.passes_health_check(target) else "unhealthy"
    return pool


def _empty_node(sandbox: Sandbox) -> BenchmarkScene:
    leaving = sandbox.add_node()
    staying = sandbox.add_node()
    return BenchmarkScene(
        [leaving], [_nlb(sandbox, sandbox.apps.service(_web(sandbox, 4, staying)))]
    )


def _busy_node(sandbox: Sandbox) -> BenchmarkScene:
    leaving = sandbox.add_node()
    web = _web(sandbox, 30, leaving)
    sandbox.add_node()
    _grow(sandbox, web, 40)
    return BenchmarkScene([leaving], [_nlb(sandbox, sandbox.apps.service(web))])


def _grow(sandbox: Sandbox, app: App, replicas: int) -> None:
    """Adds replicas on the other nodes."""
    node = f"/api/v1/nodes/{app.first.node}"
    sandbox.cluster.admin.request("PATCH", node, {"spec": {"unschedulable": True}})
    sandbox.run_for("0.5s")
    sandbox.apps.scale(app, replicas)
    sandbox.run(lambda: len(app.running) == replicas)
    sandbox.cluster.admin.request("PATCH", node, {"spec": {"unschedulable": False}})


def _tight_budget(sandbox: Sandbox) -> BenchmarkScene:
    leaving = sandbox.add_node()
    _ = sandbox.add_node()
    web = _web(sandbox, 3, leaving)
    sandbox.apps.budget(web, max_unavailable=1)
    return BenchmarkScene([leaving], [_nlb(sandbox, sandbox.apps.service(web))])


def _local_service(sandbox: Sandbox) -> BenchmarkScene:
    leaving = sandbox.add_node()
    _ = sandbox.add_node()
    port = sandbox.apps.service(_web(sandbox, 2, None), local=True)
    sandbox.run_for("0.5s")
    return BenchmarkScene([leaving], [_nlb(sandbox, port)])


def _sessions(sandbox: Sandbox) -> BenchmarkScene:
    scene = _empty_node(sandbox)
    (leaving,) = scene.leaving
    (_, staying) = sandbox.groups.instances.values()
    scene.users = start_shinyproxy(sandbox, staying, [(leaving, session) for session in SESSIONS])
    return scene


def _fleet(sandbox: Sandbox) -> BenchmarkScene:
    nodes = [sandbox.add_node() for _ in range(FLEET_NODES + 10)]
    port = sandbox.apps.service(_web(sandbox, 2 * len(nodes), None))
    pools = [_nlb(sandbox, port, f"web-{number:02}", FLEET_DELAY) for number in range(FLEET_GROUPS)]
    return BenchmarkScene(nodes[:FLEET_NODES], pools)


SCENARIOS = (
    BenchmarkScenario("empty node", DELAY, _empty_node),
    BenchmarkScenario("busy node", max(DELAY, STOP), _busy_node),
    # Each eviction but the first must wait until the last one's replacement is ready.
    BenchmarkScenario("tight budget", max(DELAY, 2 * START + STOP), _tight_budget),
    BenchmarkScenario("Local Service", DELAY + STOP, _local_service, drain_after=DELAY),
    BenchmarkScenario("sessions", max(DELAY, *SESSIONS), _sessions, drain_after=max(SESSIONS)),
    BenchmarkScenario("fleet", max(FLEET_DELAY, STOP), _fleet),
)
