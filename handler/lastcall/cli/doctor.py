"""Runs doctor's checks: access in the function, and configuration as the caller."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import partial

from pydantic import ValidationError

from lastcall.app import DOCTOR_TYPE
from lastcall.aws.functions import FunctionFailedError, invoke
from lastcall.aws.stacks import DeployedStack
from lastcall.cli.connect import Connection
from lastcall.cli.options import Exit
from lastcall.doctor import budgets, controllers, groups, traffic, workloads
from lastcall.doctor.access import ACCESS_CHECKS, check_access
from lastcall.doctor.delivery import delivery
from lastcall.doctor.findings import Finding, Result, Said, error, run_check, sentence, unknown
from lastcall.doctor.in_function import Answer
from lastcall.doctor.inventory import Inventory
from lastcall.doctor.release import release
from lastcall.errors import ApiError

_CONFIGURATION: dict[str, Callable[[Inventory], Said]] = {
    "hooks": groups.hooks,
    "group-tags": groups.group_tags,
    "other-hooks": groups.other_hooks,
    "managed-groups": groups.managed_groups,
    "rival-drainers": controllers.rival_drainers,
    "autoscaler": controllers.autoscaler,
    "budgets": budgets.budgets,
    "ip-targets": traffic.ip_targets,
    "local-services": traffic.local_services,
    "workloads": workloads.unprotected,
    "shinyproxy": workloads.shinyproxy_server,
    "versions": controllers.versions,
    "teardown": controllers.teardown,
}
CHECKS = ("function", *ACCESS_CHECKS, "delivery", "release", *_CONFIGURATION)

_LOCAL_PATIENCE = 60.0


@dataclass(frozen=True)
class Report:
    stack: DeployedStack
    results: list[Result]
    version: str | None  # The function's.


def report(connection: Connection, *, local: bool, skip: Set[str]) -> Report:
    aws, settings, outputs = connection.aws, connection.settings, connection.stack.outputs
    version = outputs.get("Version")
    seen = Inventory(aws, settings, lambda: connection.kube)
    if skip >= {"function", *ACCESS_CHECKS}:
        results = []
    elif local:
        results = check_access(aws, settings, lambda address: seen.kube, None, _LOCAL_PATIENCE)
    else:
        results, answered = _ask_function(connection)
        version = answered or version
    checks: dict[str, Callable[[Inventory], Said]] = {
        "delivery": partial(delivery, function=outputs["FunctionName"]),
        "release": partial(release, function_version=version),
    }
    results += [
        run_check(name, partial(check, seen))
        for name, check in (checks | _CONFIGURATION).items()
        if name not in skip
    ]
    ran = {each.name: each for each in results if each.name not in skip}
    listed = {name: Result(name=name, skipped=True) for name in CHECKS} | ran
    return Report(connection.stack, list(listed.values()), version)


def exit_code(results: Sequence[Result]) -> Exit:
    statuses = {each.status for each in results}
    if statuses & {"error", "warning"}:
        return Exit.NO
    return Exit.FAILED if "unknown" in statuses else Exit.OK


def _ask_function(connection: Connection) -> tuple[list[Result], str | None]:
    """Its results, and its version."""
    outputs = connection.stack.outputs
    name, detail = outputs["FunctionName"], {"role": outputs.get("RoleArn")}
    request = {"source": "lastcall", "detail-type": DOCTOR_TYPE, "detail": detail}
    try:
        answer = Answer.model_validate(invoke(connection.aws, name, request))
    except FunctionFailedError as failure:
        fix = f"Read its log: `aws logs tail {outputs.get('LogGroupName', 'LOG_GROUP')}`."
        return _unanswered(error(name, f"Function {name} failed: {sentence(failure)}", fix))
    except ApiError as failure:
        if failure.code == "ResourceNotFoundException":
            fix = "Delete the stack and deploy it again."
            return _unanswered(error(name, f"Function {name} no longer exists.", fix))
        fix = "Run doctor again when you can invoke it, or check your own access with --local."
        return _unanswered(unknown(sentence(failure), fix, name))
    except ValidationError:
        answer = Answer(format=1, results=[])
    if {each.name for each in answer.results} >= set(ACCESS_CHECKS):
        return [Result(name="function"), *answer.results], answer.version
    problem = f"Function {name} gave no report that this release can read."
    return _unanswered(unknown(problem, "Deploy the same release as this command.", name))


def _unanswered(why: Finding) -> tuple[list[Result], None]:
    blocked = unknown("The function check did not pass.", "Fix that first.")
    return [
        Result(name="function", findings=[why]),
        *(Result(name=name, findings=[blocked]) for name in ACCESS_CHECKS),
    ], None
