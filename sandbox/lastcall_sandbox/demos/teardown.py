"""A cluster is deleted, with load balancers that its GitOps controller keeps bringing back."""

import json
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial

from lastcall_sandbox.cluster.admin import collection
from lastcall_sandbox.demos.demo import Board, Demo, DemoRun
from lastcall_sandbox.errors import SandboxError
from lastcall_sandbox.estate import Estate, estate_of
from lastcall_sandbox.sandbox import Sandbox

_SERVICES = ("web", "api", "chat", "admin")


def _lastcall(board: Board, *arguments: str) -> list[dict[str, str]]:
    """Runs the real command, shows its progress, and returns the resources in its report."""
    command = [sys.executable, "-m", "lastcall_cli", *arguments, "--output", "json"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        for line in process.stderr or ():
            board.step = line.strip()
        output = process.communicate()[0]
    if not output:
        raise SandboxError(f"`lastcall {arguments[0]}` failed: {board.step}")
    return list(json.loads(output)["resources"])


def _nothing(estate: Estate, board: Board) -> None:
    pass


def _kubectl(estate: Estate, board: Board) -> None:
    board.step = "Deleting the Services and the Ingress"
    sandbox = estate.sandbox
    for api_version, kind in (("v1", "Service"), ("networking.k8s.io/v1", "Ingress")):
        sandbox.cluster.admin.request("DELETE", collection(api_version, kind, "shop"))
    sandbox.run_for("4s")


def _teardown(estate: Estate, board: Board) -> None:
    _lastcall(board, "teardown", estate.sandbox.name, "--execute", "--yes", "--timeout", "1m")


def _play(sandbox: Sandbox, board: Board, *, prepare: Callable[[Estate, Board], None]) -> None:
    sandbox.add_node()
    sandbox.add_node()
    with estate_of(sandbox) as estate:
        estate.provisioner.delete_time = 2
        sandbox.apps.budget(sandbox.apps.deployment("web", 4, shutdown="1s"), max_unavailable=0)
        sandbox.apps.daemonset("fluent-bit")
        for name in _SERVICES:
            estate.service(name, in_git=True)
        estate.ingress("shop")
        estate.claim("orders")
        estate.karpenter.terminate_time = 1
        sandbox.apps.deployment("batch", on=estate.karpenter.launch("default"))
        left: Counter[str] = Counter()
        board.counts = lambda: {
            "balancers leaked": estate.resources.balancers,
            "instances leaked": estate.resources.loose_instances,
            "all leaks": left["leaked"],
            "volumes kept": left["kept"],
            "Services recreated": estate.gitops.recreated,
            "recreations refused": len(estate.gitops.refusals),
        }

        prepare(estate, board)
        board.step = "Deleting the nodes, then the cluster"
        estate.delete_cluster()
        left.update(resource["fate"] for resource in _lastcall(board, "leaks", sandbox.name))


DEMO = Demo(
    story=(
        "A cluster with 5 load balancers, a volume and a node from Karpenter is deleted. "
        "Its GitOps controller recreates each Service that is deleted."
    ),
    shortened="deleting a load balancer takes 2s and an instance 1s, instead of a minute each.",
    runs=[
        DemoRun("delete the nodes, then the cluster", partial(_play, prepare=_nothing)),
        DemoRun("kubectl delete first", partial(_play, prepare=_kubectl)),
        DemoRun(
            "lastcall teardown first", partial(_play, prepare=_teardown), must_be_harmless=True
        ),
    ],
    harms=["balancers leaked", "instances leaked", "all leaks"],
)
