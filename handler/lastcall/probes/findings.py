"""What a check has to say."""

from collections.abc import Callable, Iterable
from typing import Literal

from pydantic import BaseModel

from lastcall.errors import DeniedError, LastcallError, UnreachableError

# error: drains fail. warning: they can drop requests or last too long. unknown: not checked.
Severity = Literal["error", "warning", "unknown"]


class Finding(BaseModel):
    severity: Severity
    subject: str
    problem: str
    fix: str


class CheckResult(BaseModel):
    name: str
    findings: list[Finding] = []
    notes: list[str] = []  # What is outside the check's reach, and needs no fix.
    skipped: bool = False

    @property
    def status(self) -> str:
        severities = {finding.severity for finding in self.findings}
        worst = next(
            (level for level in ("error", "warning", "unknown") if level in severities), "ok"
        )
        return "skipped" if self.skipped else worst


# A check yields findings, and notes as plain strings.
CheckOutput = Iterable[Finding | str]
Check = Callable[[], CheckOutput]


def error(subject: str, problem: str, fix: str) -> Finding:
    return Finding(severity="error", subject=subject, problem=problem, fix=fix)


def warning(subject: str, problem: str, fix: str) -> Finding:
    return Finding(severity="warning", subject=subject, problem=problem, fix=fix)


def unknown(problem: str, fix: str, subject: str = "") -> Finding:
    return Finding(severity="unknown", subject=subject, problem=problem, fix=fix)


def could_not_run(failure: LastcallError) -> Finding:
    if isinstance(failure, DeniedError):
        fix = "Get this permission, then run doctor again."
    elif isinstance(failure, UnreachableError):
        fix = "Check the network, then run doctor again."
    else:
        fix = "Run doctor again once that is fixed."
    return unknown(sentence(failure), fix)


def run_check(name: str, check: Check) -> CheckResult:
    """Gathers a check's findings and notes. One that fails half-way keeps what it had found."""
    result = CheckResult(name=name)
    try:
        for remark in check():
            if isinstance(remark, str):
                result.notes.append(remark)
            else:
                result.findings.append(remark)
    except LastcallError as failure:
        result.findings.append(could_not_run(failure))
    return result


def sentence(text: object) -> str:
    return " ".join(str(text).split()).rstrip(".") + "."


def some(names: Iterable[str]) -> str:
    """Lists the first few names, and how many more there are."""
    ordered = sorted(set(names))
    return ", ".join(ordered[:3]) + (f" and {len(ordered) - 3} more" if len(ordered) > 3 else "")
