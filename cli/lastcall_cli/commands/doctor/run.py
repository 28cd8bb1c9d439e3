"""Runs doctor's checks: access in the function, and configuration as the caller."""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial

from pydantic import ValidationError

from lastcall.app import DOCTOR_TYPE
from lastcall.errors import ApiError
from lastcall.probes.access import ACCESS_CHECKS, check_access
from lastcall.probes.findings import (
    Check,
    CheckResult,
    Finding,
    error,
    run_check,
    sentence,
    unknown,
)
from lastcall.probes.in_function import FunctionReport
from lastcall_cli.aws.functions import FunctionFailedError, invoke
from lastcall_cli.commands.doctor import view
from lastcall_cli.connect import Connection
from lastcall_cli.doctor.checks import CHECKS, configuration_checks
from lastcall_cli.doctor.facts import ClusterFacts
from lastcall_cli.fleet import Fleet
from lastcall_cli.options import Exit, Format
from lastcall_cli.output import progress, show_json

DRILL = "On a test cluster, prove it with `lastcall drill`."
_LOCAL_PATIENCE = 60.0


def examine(fleet: Fleet, output: Format, *, local: bool, skip: Set[str]) -> Exit:
    """Checks each installation, and shows what was found."""
    reports = fleet.each(partial(check_installation, local=local, skip=skip))
    results = [result for report in reports for result in report.results]
    if output is Format.JSON:
        show_json(fleet.as_json([view.as_json(report, local=local) for report in reports]))
    else:
        for report in reports:
            view.show_report(report, local=local)
            view.show_next_step(view.first_fix(report.results) or DRILL)
    code = exit_code(results)
    return code if code is not Exit.OK else fleet.exit_code()


def check_installation(connection: Connection, *, local: bool, skip: Set[str]) -> view.DoctorReport:
    aws, settings, outputs = connection.aws, connection.settings, connection.stack.outputs
    version, step = outputs.get("Version"), f"Checking cluster {settings.cluster_name}"
    seen = ClusterFacts(aws, settings, lambda: connection.kube)
    with progress() as tell:
        tell(step, "access")
        if skip >= {"function", *ACCESS_CHECKS}:
            results = []
        elif local:
            results = check_access(aws, settings, lambda address: seen.kube, None, _LOCAL_PATIENCE)
        else:
            answer = _ask_function(connection)
            results, version = answer.results, answer.version or version
            seen.known_gate = answer.gate
        checks = configuration_checks(seen, outputs, version)
        wanted = {name: check for name, check in checks.items() if name not in skip}
        results += run_checks(wanted, partial(tell, step))
    ran = {result.name: result for result in results if result.name not in skip}
    listed = {name: CheckResult(name=name, skipped=True) for name in CHECKS} | ran
    return view.DoctorReport(connection.stack, list(listed.values()), version)


def run_checks(checks: Mapping[str, Check], tell: Callable[[str], None]) -> list[CheckResult]:
    results = []
    for number, (name, check) in enumerate(checks.items(), 1):
        tell(f"{name}, {number} of {len(checks)}")
        results.append(run_check(name, check))
    return results


def exit_code(results: Sequence[CheckResult]) -> Exit:
    statuses = {result.status for result in results}
    if statuses & {"error", "warning"}:
        return Exit.NO
    return Exit.FAILED if "unknown" in statuses else Exit.OK


def _ask_function(connection: Connection) -> FunctionReport:
    """Has the function check its own access."""
    outputs = connection.stack.outputs
    name, detail = outputs["FunctionName"], {"role": outputs.get("RoleArn")}
    request = {"source": "lastcall", "detail-type": DOCTOR_TYPE, "detail": detail}
    try:
        answer = FunctionReport.model_validate(invoke(connection.aws, name, request))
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
        answer = FunctionReport(format=1, results=[])
    if {result.name for result in answer.results} >= set(ACCESS_CHECKS):
        answer.results.insert(0, CheckResult(name="function"))
        return answer
    problem = f"Function {name} gave no report that this release can read."
    return _unanswered(unknown(problem, "Deploy the same release as this command.", name))


def _unanswered(why: Finding) -> FunctionReport:
    blocked = unknown("The function check did not pass.", "Fix that first.")
    results = [
        CheckResult(name="function", findings=[why]),
        *(CheckResult(name=name, findings=[blocked]) for name in ACCESS_CHECKS),
    ]
    return FunctionReport(format=1, results=results)
