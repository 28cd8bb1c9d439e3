"""Runs doctor's access checks, which show whether lastcall may use Kubernetes and AWS.

`lastcall doctor` invokes the deployed function, so that the checks use the function's own network
and IAM role. `doctor --local` runs the same checks with the user's credentials. They run in
parallel, and a call that hangs is reported as not checked before the function times out.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Literal

from pydantic import BaseModel

from lastcall.aws import eks
from lastcall.aws.iam_probes import NothingToProbeError, Prober, actions_without_probe
from lastcall.aws.session import Aws
from lastcall.errors import ApiError, DeniedError, UnreachableError
from lastcall.kube.client import Kube
from lastcall.probes.cluster_access import CLUSTER_CHECKS, ClusterAccess, GateState
from lastcall.probes.findings import (
    CHECK_NETWORK,
    FIX_AND_RETRY,
    CheckOutput,
    CheckResult,
    error,
    run_check,
    sentence,
    unknown,
)
from lastcall.settings import Settings
from lastcall.type_aliases import Json
from lastcall.version import VERSION

ACCESS_CHECKS = (*CLUSTER_CHECKS, "iam")

_WORKERS = 8
_TIME_TO_ANSWER = 5.0
_LATE = "No answer came in the time that doctor allows."
_DELETED = ("ResourceNotFoundException", "AWS.SimpleQueueService.NonExistentQueue")


class AccessReport(BaseModel):
    """The results of the access checks, as the function returns them to `lastcall doctor`."""

    format: Literal[1]
    results: list[CheckResult]
    version: str | None = None  # The function's release.
    gate: GateState | None = None  # None if the function could not test the gate.


def answer(aws: Aws, settings: Settings, request: Json, seconds_left: float) -> Json:
    """Answers a request from `lastcall doctor` with a report on the function's own access."""

    def connect(address: eks.ClusterAddress) -> Kube:
        # Passes have their own connection, which must not remember an outage seen here.
        kube = Kube.at(address.endpoint, address.ca_bundle)
        kube.use_token(eks.make_token(aws, settings.cluster_name))
        return kube

    # The role only goes into messages. The function could not look it up without reaching STS.
    detail = request.get("detail")
    role = str((isinstance(detail, Mapping) and detail.get("role")) or "ROLE_ARN")
    report = check_access(aws, settings, connect, role, seconds_left - _TIME_TO_ANSWER)
    return report.model_dump() | {"version": VERSION}


def check_access(
    aws: Aws,
    settings: Settings,
    connect: Callable[[eks.ClusterAddress], Kube],
    role: str | None,
    seconds: float,
) -> AccessReport:
    """Checks access to Kubernetes and AWS, and gives up on calls that outlast `seconds`.

    `role` is the ARN of the function's role, or None if the credentials are the user's.
    """
    prober = Prober(aws, settings)
    cluster = ClusterAccess(aws, settings.cluster_name, connect, role)
    pool = ThreadPoolExecutor(_WORKERS, "doctor")
    cluster_checks = pool.submit(cluster.check)
    probes = {action: pool.submit(probe) for action, probe in prober.probes().items()}
    wait([cluster_checks, *probes.values()], seconds)
    iam = run_check("iam", _judge_probes(probes, settings, role))
    if cluster_checks.done():
        cluster_checks.result()  # Raises after a bug, which must not look like a slow network.
    pool.shutdown(wait=False, cancel_futures=True)

    results = [
        cluster.results.get(
            name, CheckResult(name=name, findings=[unknown("", _LATE, CHECK_NETWORK)])
        )
        for name in CLUSTER_CHECKS
    ]
    return AccessReport(format=1, results=[*results, iam], gate=cluster.gate_state)


def _judge_probes(
    probes: Mapping[str, Future[None]], settings: Settings, role: str | None
) -> CheckOutput:
    """Turns the outcome of each IAM action's test call into findings, grouped by their cause."""
    unreachable: dict[str, str] = {}
    unanswered = defaultdict(list)
    for action, probe in probes.items():
        match probe.exception() if probe.done() else TimeoutError(_LATE):
            case DeniedError() if role:
                yield error(
                    action,
                    f"AWS denies the action {action} to role {role}.",
                    "If the role's policy was edited, deploy the stack again. Otherwise look for a "
                    "service control policy, a permissions boundary or a VPC endpoint policy that "
                    "denies the action.",
                )
            case DeniedError():
                yield error(
                    action,
                    f"AWS denies the action {action} to your identity.",
                    "Allow the action only if you want to run passes with your own credentials. "
                    "The deployed function has its own role.",
                )
            case UnreachableError(cause=cause):
                unreachable.setdefault(action.partition(":")[0], cause)
            case ApiError() as failure if failure.code in _DELETED:
                yield error(
                    action,
                    sentence(failure),
                    "lastcall's table or queue was deleted. Delete the stack and deploy it again.",
                )
            case NothingToProbeError() as reason:
                yield f"The IAM action {action} was not tested, because {reason}."
            case ApiError(cause=cause):
                unanswered[cause].append(action)
            case BaseException() as failure:
                unanswered[str(failure)].append(action)

    for service, cause in unreachable.items():
        yield error(
            service,
            f"AWS's {service} API cannot be reached: {sentence(cause)}",
            f"Give the function's subnets a NAT gateway, or a VPC endpoint for {service}."
            if role
            else "Check your network and --region.",
        )
    for cause, actions in unanswered.items():
        listed = ", ".join(actions)
        yield unknown(listed, f"Doctor could not test {listed}: {sentence(cause)}", FIX_AND_RETRY)
    untested = ", ".join(actions_without_probe(settings))
    yield f"These IAM actions were not tested, because no harmless call tests them: {untested}."
