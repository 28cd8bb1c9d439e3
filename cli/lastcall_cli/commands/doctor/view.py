"""What `lastcall doctor` prints."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from lastcall.probes.findings import CheckResult, Finding
from lastcall.text import counted
from lastcall_cli.aws.stacks import DeployedStack
from lastcall_cli.output import say

_LOOKS = {
    "ok": ("ok", "green"),
    "warning": ("warning", "yellow"),
    "error": ("error", "red"),
    "unknown": ("not checked", "magenta"),
    "skipped": ("skipped", "dim"),
}
_WORST_FIRST = ("error", "warning", "unknown")
_INDENT = " " * 4


@dataclass(frozen=True)
class DoctorReport:
    stack: DeployedStack
    results: list[CheckResult]
    version: str | None  # The function's.


def as_json(report: DoctorReport, *, local: bool) -> dict[str, object]:
    stack = report.stack
    return {
        "cluster": stack.settings.cluster_name,
        "stack": stack.name if stack.is_stack else None,
        "function": stack.outputs.get("FunctionName"),
        "version": report.version,
        "access_of": "caller" if local else "function",
        "checks": checks_json(report.results),
        "next_step": first_fix(report.results),
    }


def checks_json(results: Sequence[CheckResult]) -> list[dict[str, object]]:
    return [
        {"name": result.name, "status": result.status}
        | result.model_dump(include={"findings", "notes"})
        for result in results
    ]


def show_report(report: DoctorReport, *, local: bool) -> None:
    stack = report.stack
    what = f"{'stack' if stack.is_stack else 'function'} {stack.name}"
    version = f"version {report.version or 'unknown'}"
    whose = "your own access, not the function's" if local else "the function's access"
    say(f"Cluster {stack.settings.cluster_name}, {what}, {version}, {whose}.", "bold")
    show_checks(report.results)


def show_checks(results: Sequence[CheckResult]) -> None:
    before: list[Finding] = []
    for result in results:
        word, style = _LOOKS[result.status]
        repeated = bool(before) and result.findings == before
        say(f"{result.name:<16}{word}{', for the same reason' if repeated else ''}", style)
        for finding in [] if repeated else result.findings:
            aside = finding.severity == "unknown" != result.status
            say(f"{_INDENT}{'Not checked: ' if aside else ''}{finding.problem}")
            say(f"{_INDENT}Fix: {finding.fix}", "cyan")
        for note in result.notes:
            say(_INDENT + note, "dim")
        before = result.findings
    say()
    say(_summary(results), "bold")


def first_fix(results: Sequence[CheckResult]) -> str | None:
    """The fix for the first of the worst findings. Later findings often follow from that one."""
    findings = [finding for result in results for finding in result.findings]
    worst = min(findings, key=lambda found: _WORST_FIRST.index(found.severity), default=None)
    return worst.fix if worst else None


def show_next_step(step: str) -> None:
    say(f"Next: {step}", "cyan")


def _summary(results: Sequence[CheckResult]) -> str:
    counts = Counter(finding.severity for result in results for finding in result.findings)
    found = [counted(counts[kind], kind) for kind in ("error", "warning") if counts[kind]]
    text = f"Found {' and '.join(found)}." if found else "Found no problem."
    incomplete = sum(any(f.severity == "unknown" for f in result.findings) for result in results)
    return f"{text} {counted(incomplete, 'check')} could not be completed." if incomplete else text
