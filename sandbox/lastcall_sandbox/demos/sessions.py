"""People work in ShinyProxy apps while the node with their server and some apps is removed."""

from dataclasses import dataclass
from functools import partial

from lastcall_sandbox.aws.groups import Instance
from lastcall_sandbox.cluster.apps import App
from lastcall_sandbox.cluster.kubelet import Life
from lastcall_sandbox.demos.demo import Board, Demo, DemoRun, longest_hold
from lastcall_sandbox.network import ask
from lastcall_sandbox.sandbox import Sandbox

_REALM = {"openanalytics.eu/sp-realm-id": "shop-reports"}


@dataclass
class Users:
    """How many sessions ended because the user had finished, and how many were cut off."""

    finished: int = 0
    cut: int = 0


def start_shinyproxy(
    sandbox: Sandbox, server_on: Instance, work: list[tuple[Instance, float]]
) -> Users:
    """Starts a ShinyProxy server, and a session for each node and duration in `work`.

    Each session is one open connection to its pod, for as long as its user has work.
    """
    apps = sandbox.apps
    admin = sandbox.cluster.admin
    users = Users()
    server = apps.deployment(
        "shinyproxy", on=server_on.node, shutdown="1s", labels={"app": "shinyproxy", **_REALM}
    ).first
    pods = [
        apps.pod(
            f"sp-pod-{number}",
            on=instance.node,
            serves=True,
            grace="5s",
            labels={"openanalytics.eu/sp-proxied-app": "true"},
            annotations=_REALM,
        )
        for number, (instance, _) in enumerate(work, 1)
    ]

    def end(app: App) -> None:
        sandbox.timers.after(0, lambda: admin.remove_now(app.first.pod))

    def on_life(life: Life, what: str) -> None:
        if life is server and what == "sigterm":  # proxy.stop-proxies-on-shutdown
            for app in pods:
                end(app)

    async def user(app: App, seconds: float) -> None:
        if await ask(sandbox.network.socket_of(app.first), b"stay %f\n" % seconds):
            users.finished += 1
        else:
            users.cut += 1
        end(app)

    sandbox.cluster.kubelet.listeners.append(on_life)
    for app, (_, seconds) in zip(pods, work, strict=True):
        sandbox.network.spawn(user(app, seconds))
    return users


def _play(sandbox: Sandbox, board: Board, *, hook: bool) -> None:
    sandbox.add_group(hook_timeout=1800 if hook else None)
    leaving = sandbox.add_node()
    staying = sandbox.add_node()
    work = [(leaving, 6.0), (leaving, 9.0), (leaving, 12.0), (staying, 10.0), (staying, 15.0)]
    users = start_shinyproxy(sandbox, leaving, work)
    board.counts = lambda: {
        "sessions finished": users.finished,
        "sessions cut": users.cut,
        "seconds held": longest_hold(sandbox),
    }
    board.step = f"{len(work)} people are working in their apps"
    sandbox.run_for("1s")

    board.step = "The node with the server and 3 sessions is being removed"
    if hook:
        sandbox.groups.terminate(leaving)
    else:
        sandbox.cluster.drainers.drain_as_kubectl(
            leaving.node, lambda: sandbox.groups.terminate(leaving)
        )
    sandbox.run(
        lambda: leaving.off_at and users.finished + users.cut == len(work), "2m", "The drain"
    )


DEMO = Demo(
    story=(
        "5 people work in ShinyProxy apps. The node that is removed runs 3 of the apps, and the "
        "ShinyProxy server that all 5 depend on."
    ),
    shortened="a session lasts seconds instead of hours.",
    runs=[
        DemoRun("plain drain", partial(_play, hook=False)),
        DemoRun("lastcall", partial(_play, hook=True), must_be_harmless=True),
    ],
    harms=["sessions cut"],
)
