"""The results of doctor's checks, in a form that the function can send to the command.

A check is a generator. It yields a `Finding` for each problem, and a plain string for each note
that needs no fix. `run_check` collects them, so a check does not have to catch failed API calls.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

from pydantic import BaseModel

from lastcall.errors import DeniedError, LastcallError, UnreachableError

# error: drains fail. warning: they can drop requests or last too long. unknown: not checked.
Severity = Literal["error", "warning", "unknown"]
WORST_FIRST: tuple[Severity, ...] = get_args(Severity)

GET_PERMISSION = "Get this permission, then run doctor again."
CHECK_NETWORK = "Check the network, then run doctor again."
FIX_AND_RETRY = "Fix that error, then run doctor again."


@dataclass(frozen=True)
class Finding:
    """One problem that a check found, and how to fix it."""

    severity: Severity
    subject: str  # The object that has the problem. Empty if the whole check could not run.
    problem: str
    fix: str


error = partial(Finding, "error")
warning = partial(Finding, "warning")
unknown = partial(Finding, "unknown")

CheckOutput = Iterator[Finding | str]


class CheckResult(BaseModel):
    """The findings and notes of one of doctor's checks."""

    name: str
    findings: list[Finding] = []
    notes: list[str] = []
    skipped: bool = False

    @property
    def status(self) -> str:
        """The worst severity among the check's findings, or else `ok` or `skipped`."""
        if self.skipped:
            return "skipped"
        severities = (finding.severity for finding in self.findings)
        return min(severities, key=WORST_FIRST.index, default="ok")


def run_check(name: str, check: CheckOutput) -> CheckResult:
    """Runs a check, and returns its findings and notes.

    If an API call fails halfway, the result keeps the earlier findings, and gains one of severity
    `unknown`. So a check that could not finish never counts as passed.
    """
    result = CheckResult(name=name)
    try:
        for remark in check:
            if isinstance(remark, str):
                result.notes.append(remark)
            else:
                result.findings.append(remark)
    except LastcallError as failure:
        fix = FIX_AND_RETRY
        if isinstance(failure, DeniedError):
            fix = GET_PERMISSION
        elif isinstance(failure, UnreachableError):
            fix = CHECK_NETWORK
        result.findings.append(unknown("", sentence(failure), fix))
    return result


def blocked_by(failed_check: str, name: str) -> CheckResult:
    """Returns the result of the check `name`, which cannot run because an earlier check failed."""
    finding = unknown(
        "",
        f"This check did not run, because the `{failed_check}` check did not pass.",
        f"Fix what the `{failed_check}` check found, then run doctor again.",
    )
    return CheckResult(name=name, findings=[finding])


def sentence(text: object) -> str:
    """Returns the text on one line, ending with exactly one full stop."""
    return " ".join(str(text).split()).rstrip(".") + "."
