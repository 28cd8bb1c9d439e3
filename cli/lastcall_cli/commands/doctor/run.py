"""Runs doctor's checks, on an installation or on a cluster that has no lastcall yet.

The access checks run inside the deployed function, with its network and role. The configuration
checks run here, with the user's credentials.
"""

from collections.abc import Callable, Mapping, Set
from functools import partial

from pydantic import ValidationError
from typer import BadParameter

from lastcall.app import DOCTOR_TYPE
from lastcall.aws import eks
from lastcall.errors import ApiError, ClusterGoneError, LastcallError
from lastcall.probes.findings import (
    CheckOutput,
    CheckResult,
    Finding,
    blocked_by,
    error,
    run_check,
    sentence,
    unknown,
)
from lastcall.probes.in_function import ACCESS_CHECKS, AccessReport, check_access
from lastcall.settings import default_settings
from lastcall_cli.aws.stack_resources import FunctionFailedError, invoke
from lastcall_cli.commands.doctor import view
from lastcall_cli.connect import Connection
from lastcall_cli.doctor import cluster, groups, installation
from lastcall_cli.doctor.before_install import Survey
from lastcall_cli.doctor.facts import ClusterFacts
from lastcall_cli.fleet import Fleet
from lastcall_cli.options import Exit, Format
from lastcall_cli.output import progress, show_json

_CONFIGURATION_CHECKS: dict[str, Callable[[ClusterFacts], CheckOutput]] = {
    "delivery": installation.delivery,
    "release": installation.release,
    "gate": installation.gate,
    "hooks": groups.hooks,
    "group-tags": groups.group_tags,
    "other-hooks": groups.other_hooks,
    "managed-groups": groups.managed_groups,
    "rival-drainers": cluster.rival_drainers,
    "autoscaler": cluster.autoscaler,
    **{
        name: partial(cluster.workload_gaps, name)
        for name in ("budgets", "ip-targets", "local-services", "workloads")
    },
    "shinyproxy": cluster.shinyproxy,
    "versions": cluster.versions,
    "teardown": cluster.teardown,
}
CHECKS = ("function", *ACCESS_CHECKS, *_CONFIGURATION_CHECKS)  # In the order that they are shown.

_LOCAL_TIME_LIMIT = 60.0


def examine(
    connection: Connection, output: Format, skip: Set[str], *, local: bool, every: bool
) -> Exit:
    """Checks one installation or all of them, prints the results, and returns the exit code."""
    if mistyped := skip - set(CHECKS):
        raise BadParameter(
            f"There is no check {min(mistyped)!r}. The checks are: {', '.join(CHECKS)}.",
            param_hint="--skip",
        )
    fleet = Fleet.of(connection, is_all=every)
    reports = fleet.each(partial(check_installation, local=local, skip=skip))
    if output == "json":
        show_json(fleet.as_json([report.as_json() for report in reports]))
    else:
        for report in reports:
            report.show()
            view.show_next_step(view.first_fix(report.results) or view.TRY_A_DRILL)
    results = [result for report in reports for result in report.results]
    return _exit_code(results) or fleet.exit_code()


def check_installation(connection: Connection, *, local: bool, skip: Set[str]) -> view.DoctorReport:
    """Runs every check that is not in `skip` on one installation, and returns the results."""
    stack = connection.stack
    facts = ClusterFacts(
        connection.aws,
        stack.settings,
        lambda: connection.kube,
        stack.outputs,
        stack.outputs.get("Version"),
    )
    with progress() as tell:
        show_progress = partial(tell, f"Checking cluster {facts.cluster}")
        show_progress("access")
        if skip >= {"function", *ACCESS_CHECKS}:
            results = []
        elif local:
            results = check_access(
                facts.aws, facts.settings, lambda _: facts.kube, None, _LOCAL_TIME_LIMIT
            ).results
        elif isinstance(answer := _ask_function(facts), Finding):
            results = [blocked_by("function", name) for name in ACCESS_CHECKS]
            results.append(CheckResult(name="function", findings=[answer]))
        else:
            results = [CheckResult(name="function"), *answer.results]
            facts.function_version = answer.version or facts.function_version
            facts.known_gate = answer.gate
        checks = {
            name: check(facts) for name, check in _CONFIGURATION_CHECKS.items() if name not in skip
        }
        results += _run_checks(checks, show_progress)
    by_name = {name: CheckResult(name=name, skipped=True) for name in CHECKS}
    by_name |= {result.name: result for result in results if result.name not in skip}
    return view.DoctorReport(stack, list(by_name.values()), facts.function_version, local)


def _ask_function(facts: ClusterFacts) -> AccessReport | Finding:
    """Has the deployed function check its own access. Returns its report, or why there is none."""
    name = facts.outputs["FunctionName"]
    request = {
        "source": "lastcall",
        "detail-type": DOCTOR_TYPE,
        "detail": {"role": facts.outputs.get("RoleArn")},
    }
    try:
        report = AccessReport.model_validate(invoke(facts.aws, name, request))
        if {result.name for result in report.results} >= set(ACCESS_CHECKS):
            return report
    except FunctionFailedError as failure:
        return error(
            name,
            f"Lambda function {name} failed: {sentence(failure)}",
            "Read the function's log: "
            f"`aws logs tail {facts.outputs.get('LogGroupName', 'LOG_GROUP')}`.",
        )
    except ApiError as failure:
        if failure.code == "ResourceNotFoundException":
            return error(
                name,
                f"Lambda function {name} no longer exists, so no node is drained.",
                "Delete lastcall's stack and deploy it again.",
            )
        return unknown(
            name,
            sentence(failure),
            "Run doctor again when you can invoke the function, or check your own access with "
            "--local.",
        )
    except ValidationError:
        pass
    return unknown(
        name,
        f"Lambda function {name} did not return a report that this command can read.",
        "Deploy the same release of lastcall as this command.",
    )


def survey(connection: Connection, name: str, output: Format) -> Exit:
    """Checks a cluster before lastcall is installed, and prints the parameters to deploy with."""
    aws = connection.aws
    try:
        address = eks.describe_cluster(aws, name)
    except ClusterGoneError as gone:
        raise LastcallError(
            f"There is no cluster {name!r} in {aws.session.region_name}, or it is being deleted. "
            "List your clusters with `aws eks list-clusters`."
        ) from gone
    facts = Survey(
        aws,
        default_settings(name),
        partial(connection.kube_for, name),
        stack_name=connection.stack_name,
        address=address,
    )
    with progress() as tell:
        results = _run_checks(facts.checks(), partial(tell, f"Checking cluster {name}"))
    view.show_survey(facts, results, connection.profile, output)
    return _exit_code(results)


def _run_checks(
    checks: Mapping[str, CheckOutput], show_progress: Callable[[str], None]
) -> list[CheckResult]:
    results = []
    for number, (name, check) in enumerate(checks.items(), 1):
        show_progress(f"{name}, {number} of {len(checks)}")
        results.append(run_check(name, check))
    return results


def _exit_code(results: list[CheckResult]) -> Exit:
    statuses = {result.status for result in results}
    if statuses & {"error", "warning"}:
        return Exit.NO
    return Exit.FAILED if "unknown" in statuses else Exit.OK
