"""Turns the answers to the IAM probes into findings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from lastcall.aws.iam_probes import NothingToProbeError
from lastcall.errors import ApiError, DeniedError, UnreachableError
from lastcall.probes.findings import CheckOutput, error, sentence, unknown
from lastcall.probes.needs import IamAction

_MISSING = ("ResourceNotFoundException", "AWS.SimpleQueueService.NonExistentQueue")


def judge(
    actions: Sequence[IamAction], failures: Mapping[str, BaseException | None], role: str | None
) -> CheckOutput:
    who = f"Role {role}" if role else "Your AWS identity"
    allow = (
        "Deploy the stack again if its policy was edited. Otherwise look for a service control "
        "policy, a permissions boundary or a VPC endpoint policy that denies it."
        if role
        else "Allow it, if you mean to run passes yourself. The function has a role of its own."
    )
    unreachable: dict[str, str] = {}
    unanswered: dict[str, list[str]] = defaultdict(list)
    for action, failure in failures.items():
        if isinstance(failure, DeniedError):
            yield error(action, f"{who} is denied {action}.", allow)
        elif isinstance(failure, UnreachableError):
            unreachable.setdefault(action.partition(":")[0], failure.cause)
        elif isinstance(failure, ApiError) and failure.code in _MISSING:
            fix = "The stack's table or queue was deleted. Delete the stack and deploy it again."
            yield error(action, sentence(failure), fix)
        elif isinstance(failure, NothingToProbeError):
            yield f"Not probed, as {failure}: {action}."
        elif failure is not None:
            cause = failure.cause if isinstance(failure, ApiError) else str(failure)
            unanswered[cause].append(action)

    for service, cause in unreachable.items():
        fix = f"Give the function's subnets a NAT gateway, or a VPC endpoint for {service}."
        problem = f"AWS's {service} API cannot be reached: {sentence(cause)}"
        yield error(service, problem, fix if role else "Check your network and --region.")
    for cause, names in unanswered.items():
        listed = ", ".join(names)
        yield unknown(
            f"{listed}: {sentence(cause)}", "Run doctor again once that is fixed.", listed
        )
    if untried := [action.name for action in actions if action.probe is None]:
        yield f"Not probed, as doctor cannot try them: {', '.join(untried)}."
