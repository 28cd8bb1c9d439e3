"""Runs doctor's checks: access in the function, and configuration as the caller."""

from collections.abc import Sequence, Set
from functools import partial

from pydantic import ValidationError

from lastcall.app import DOCTOR_TYPE
from lastcall.aws.functions import FunctionFailedError, invoke
from lastcall.cli.connect import Connection
from lastcall.cli.doctor import view
from lastcall.cli.fleet import Fleet
from lastcall.cli.options import Exit, Format
from lastcall.cli.output import show_json
from lastcall.doctor.access import ACCESS_CHECKS, check_access
from lastcall.doctor.checks import CHECKS, check_configuration
from lastcall.doctor.facts import ClusterFacts
from lastcall.doctor.findings import CheckResult, Finding, error, sentence, unknown
from lastcall.doctor.in_function import FunctionReport
from lastcall.errors import ApiError

_LOCAL_PATIENCE = 60.0


def examine(fleet: Fleet, output: Format, *, local: bool, skip: Set[str]) -> Exit:
    """Checks each installation, and shows what was found."""
    reports = fleet.each(partial(_check, local=local, skip=skip))
    if output is Format.JSON:
        show_json(fleet.as_json([view.as_json(report, local=local) for report in reports]))
    else:
        for report in reports:
            view.show_report(report, local=local)
    code = exit_code([result for report in reports for result in report.results])
    return code if code is not Exit.OK else fleet.exit_code()


def _check(connection: Connection, *, local: bool, skip: Set[str]) -> view.DoctorReport:
    aws, settings, outputs = connection.aws, connection.settings, connection.stack.outputs
    version = outputs.get("Version")
    seen = ClusterFacts(aws, settings, lambda: connection.kube)
    if skip >= {"function", *ACCESS_CHECKS}:
        results = []
    elif local:
        results = check_access(aws, settings, lambda address: seen.kube, None, _LOCAL_PATIENCE)
    else:
        results, answered = _ask_function(connection)
        version = answered or version
    results += check_configuration(seen, outputs["FunctionName"], version, skip)
    ran = {result.name: result for result in results if result.name not in skip}
    listed = {name: CheckResult(name=name, skipped=True) for name in CHECKS} | ran
    return view.DoctorReport(connection.stack, list(listed.values()), version)


def exit_code(results: Sequence[CheckResult]) -> Exit:
    statuses = {result.status for result in results}
    if statuses & {"error", "warning"}:
        return Exit.NO
    return Exit.FAILED if "unknown" in statuses else Exit.OK


def _ask_function(connection: Connection) -> tuple[list[CheckResult], str | None]:
    """Has the function check its own access. Returns its results, and its version."""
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
        return [CheckResult(name="function"), *answer.results], answer.version
    problem = f"Function {name} gave no report that this release can read."
    return _unanswered(unknown(problem, "Deploy the same release as this command.", name))


def _unanswered(why: Finding) -> tuple[list[CheckResult], None]:
    blocked = unknown("The function check did not pass.", "Fix that first.")
    return [
        CheckResult(name="function", findings=[why]),
        *(CheckResult(name=name, findings=[blocked]) for name in ACCESS_CHECKS),
    ], None
