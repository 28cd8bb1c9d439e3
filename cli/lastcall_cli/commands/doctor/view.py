"""Prints the results of `lastcall doctor`, as text or as JSON."""

import json
import shlex
from collections import Counter
from dataclasses import dataclass
from itertools import chain

from pydantic.alias_generators import to_snake

from lastcall.probes.findings import WORST_FIRST, CheckResult, Finding
from lastcall.text import counted
from lastcall.type_aliases import Json
from lastcall_cli.aws.stacks import DeployedStack
from lastcall_cli.doctor.before_install import Survey
from lastcall_cli.options import DEFAULT_STACK, Format
from lastcall_cli.output import say, show_json

TRY_A_DRILL = "On a test cluster, run `lastcall drill` to prove that a real drain works."

_STYLES = {
    "ok": "green",
    "warning": "yellow",
    "error": "red",
    "unknown": "magenta",
    "skipped": "dim",
}


@dataclass(frozen=True)
class DoctorReport:
    """The results of all of doctor's checks on one installation."""

    stack: DeployedStack
    results: list[CheckResult]
    version: str | None  # The function's.
    local: bool  # The access checks used the user's credentials, and not the function's.

    def as_json(self) -> Json:
        """Returns the report in the form that `lastcall doctor -o json` prints."""
        stack = self.stack
        return {
            "cluster": stack.settings.cluster_name,
            "stack": stack.name if stack.is_stack else None,
            "function": stack.outputs["FunctionName"],
            "version": self.version,
            "access_of": "caller" if self.local else "function",
            "checks": _checks_json(self.results),
            "next_step": first_fix(self.results),
        }

    def show(self) -> None:
        """Prints a heading that names the installation, and then the result of each check."""
        stack = self.stack
        kind = "stack" if stack.is_stack else "function"
        whose = "your own access, not the function's" if self.local else "the function's access"
        say(
            f"Cluster {stack.settings.cluster_name}, {kind} {stack.name}, "
            f"version {self.version or 'unknown'}. Doctor checked {whose}.",
            "bold",
        )
        _show_checks(self.results)


def show_survey(
    survey: Survey, results: list[CheckResult], profile: str | None, output: Format
) -> None:
    """Prints the results of `doctor --before-install`, and how to deploy with SAM or Terraform."""
    parameters = {name: _as_parameter(value) for name, value in survey.parameters.items()}
    if output == "json":
        show_json(
            {"cluster": survey.cluster, "parameters": parameters, "checks": _checks_json(results)}
        )
        return
    account = f"--region {survey.aws.session.region_name}"
    if profile:
        account += f" --profile {shlex.quote(profile)}"
    stack = shlex.quote(survey.stack_name)

    say(f"Cluster {survey.cluster}, before lastcall is installed.", "bold")
    _show_checks(results)
    say()
    say("To deploy with SAM, run `sam build`, and then:", "bold")
    say(
        f"  sam deploy --stack-name {stack} {account} --resolve-s3 --capabilities CAPABILITY_IAM \\"
    )
    say(f"    --parameter-overrides {shlex.join(map('='.join, parameters.items()))}")
    say("To deploy with Terraform, put this in the block of lastcall's module:", "bold")
    for name, value in survey.parameters.items():
        say(f"  {to_snake(name)} = {json.dumps(value)}")
    say()
    setup = f"lastcall setup --cluster {shlex.quote(survey.cluster)}"
    if survey.stack_name != DEFAULT_STACK:
        setup += f" --stack {stack}"
    show_next_step(
        first_fix([result for result in results if result.status == "error"])
        or f"Deploy with SAM or Terraform, then run `{setup} {account}`."
    )


def first_fix(results: list[CheckResult]) -> str | None:
    """Returns the fix for the first of the most severe findings, or None if there is no finding.

    Later findings are often caused by that first one.
    """
    findings = (finding for result in results for finding in result.findings)
    worst = min(findings, key=lambda finding: WORST_FIRST.index(finding.severity), default=None)
    return worst.fix if worst else None


def show_next_step(step: str) -> None:
    """Prints doctor's last line, which tells the user what to do next."""
    say(f"Next: {step}", "cyan")


def _as_parameter(value: str | bool | list[str]) -> str:
    """Writes a value in the form that CloudFormation takes for a parameter."""
    if isinstance(value, bool):
        return json.dumps(value)
    return value if isinstance(value, str) else ",".join(value)


def _checks_json(results: list[CheckResult]) -> list[Json]:
    return [
        {"name": result.name, "status": result.status} | result.model_dump(exclude={"skipped"})
        for result in results
    ]


def _show_checks(results: list[CheckResult]) -> None:
    """Prints each check's status, findings and notes, and then a count of the problems."""
    previous: list[Finding] = []
    for result in results:
        status = result.status
        heading = f"{result.name:<16}{'not checked' if status == 'unknown' else status}"
        if previous and result.findings == previous:
            say(f"{heading}, for the same reason", _STYLES[status])
        else:
            say(heading, _STYLES[status])
            for finding in result.findings:
                label = "Not checked: " if finding.severity == "unknown" != status else ""
                say(f"    {label}{finding.problem}")
                say(f"    Fix: {finding.fix}", "cyan")
        for note in result.notes:
            say(f"    {note}", "dim")
        previous = result.findings
    say()
    say(_summary(results), "bold")


def _summary(results: list[CheckResult]) -> str:
    severities = [[finding.severity for finding in result.findings] for result in results]
    counts = Counter(chain.from_iterable(severities))
    problems = [counted(counts[kind], kind) for kind in ("error", "warning") if counts[kind]]
    summary = f"Found {' and '.join(problems) or 'no problem'}."
    if incomplete := sum("unknown" in of_check for of_check in severities):
        summary += f" {counted(incomplete, 'check')} could not be completed."
    return summary
