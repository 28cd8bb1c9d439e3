"""Runs the access checks side by side, and gives up on those that take too long."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from lastcall.aws.eks import ClusterAddress
from lastcall.aws.iam_probes import Prober
from lastcall.aws.session import Aws
from lastcall.errors import OutOfTimeError
from lastcall.kube.client import Kube
from lastcall.probes import iam
from lastcall.probes.cluster_access import CLUSTER_CHECKS, ClusterAccess
from lastcall.probes.findings import CheckResult, run_check, unknown
from lastcall.probes.needs import IAM_ACTIONS
from lastcall.settings import Settings

ACCESS_CHECKS = (*CLUSTER_CHECKS, "iam")

_WORKERS = 8
_LATE = "no answer came in time"


def check_access(
    aws: Aws,
    settings: Settings,
    connect: Callable[[ClusterAddress], Kube],
    role: str | None,
    seconds: float,
) -> list[CheckResult]:
    """Checks the access of the function's `role`, or with None the caller's."""
    prober, cluster = Prober(aws, settings), ClusterAccess(aws, settings, connect, role)
    actions = [action for action in IAM_ACTIONS if action.needed(settings)]
    pool = ThreadPoolExecutor(_WORKERS, "doctor")
    walk = pool.submit(cluster.check)
    probes = {
        action.name: pool.submit(prober.attempt, action.name, action.probe)
        for action in actions
        if action.probe
    }
    wait([walk, *probes.values()], seconds)
    failures = {name: _failure(probe) for name, probe in probes.items()}
    pool.shutdown(wait=False, cancel_futures=True)

    if walk.done() and not walk.cancelled():
        walk.result()  # A bug must not pass for a slow network.
    late = unknown(f"{_LATE.capitalize()}.", "Check the network, then run doctor again.")
    return [
        *(
            cluster.results.get(name, CheckResult(name=name, findings=[late]))
            for name in CLUSTER_CHECKS
        ),
        run_check("iam", lambda: iam.judge(actions, failures, role)),
    ]


def _failure(probe: Future[None]) -> BaseException | None:
    return probe.exception() if probe.done() else OutOfTimeError(_LATE)
