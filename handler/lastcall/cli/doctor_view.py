"""What `lastcall doctor` prints."""

from collections import Counter
from collections.abc import Sequence

from lastcall.aws.stacks import DeployedStack
from lastcall.cli.options import Format
from lastcall.cli.output import say, show_json
from lastcall.doctor.findings import Finding, Result

_LOOKS = {
    "ok": ("ok", "green"),
    "warning": ("warning", "yellow"),
    "error": ("error", "red"),
    "unknown": ("not checked", "magenta"),
    "skipped": ("skipped", "dim"),
}
_INDENT = " " * 4


def show(results: Sequence[Result], stack: DeployedStack, output: Format, *, local: bool) -> None:
    cluster = stack.settings.cluster_name
    if output is Format.JSON:
        checks = [
            {"name": each.name, "status": each.status}
            | each.model_dump(include={"findings", "notes"})
            for each in results
        ]
        access = "caller" if local else "function"
        show_json({"cluster": cluster, "stack": stack.name, "access_of": access, "checks": checks})
        return

    whose = "your own access, not the function's" if local else "the function's access"
    say(f"Cluster {cluster}, stack {stack.name}, {whose}.", "bold")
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


def _summary(results: Sequence[Result]) -> str:
    counts = Counter(finding.severity for each in results for finding in each.findings)
    found = [_count(counts[kind], kind) for kind in ("error", "warning") if counts[kind]]
    text = f"Found {' and '.join(found)}." if found else "Found no problem."
    incomplete = sum(any(f.severity == "unknown" for f in each.findings) for each in results)
    return f"{text} {_count(incomplete, 'check')} could not be completed." if incomplete else text


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
