"""Prints a check's report as text, Markdown, JSON or SARIF.

SARIF 2.1.0 is the format that code scanning services show beside the manifest's line.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import yaml

from lastcall.drain.pods.verdicts import REPLACE
from lastcall.text import counted, printable
from lastcall.type_aliases import Json
from lastcall.version import VERSION
from lastcall_cli import markdown
from lastcall_cli.check.costs import Cost
from lastcall_cli.check.inventory import STDIN, Location
from lastcall_cli.check.remedies import Remedy
from lastcall_cli.check.report import Finding, Report, Status
from lastcall_cli.options import Format
from lastcall_cli.output import say, say_lines, show_json

_STYLES = {
    Status.GAP: "bold red",
    Status.NOT_CHECKED: "bold yellow",
    Status.WAIVED: "yellow",
    Status.ACCEPTED: "yellow",
    Status.OK: "green",
}
_RUN_TWICE = (
    "These workloads would run one more pod for a moment, because lastcall starts the new pod "
    f'before it stops the old one. If that must never happen, annotate the pods {REPLACE}: "false".'
)
_BLANK_LINE = "", ""


def show(report: Report, output: Format, *, quiet: bool) -> None:
    """Prints the report. With `quiet`, text and Markdown have only what fails the check."""
    shown = _only_failures(report) if quiet else report
    if output == "json":
        show_json(_as_json(report))
    elif output == "sarif":
        show_json(_as_sarif(report))
    elif output == "markdown":
        print(markdown.text(_summary(report)), *_as_markdown(shown), sep="\n\n", flush=True)
    else:
        say_lines(_as_text(shown))
        if not quiet:
            say(_summary(report), "bold")


def _only_failures(report: Report) -> Report:
    failed = _by_status(report, (Status.GAP, Status.NOT_CHECKED))
    return Report(
        [replace(finding, runs_twice=False) for finding in failed],
        [omission for omission in report.omissions if omission.hides_gaps],
    )


def _summary(report: Report) -> str:
    """The report's last line: how many workloads would be harmed, and what was not checked."""
    counts = report.counts
    if checked := [finding for finding in report.findings if not finding.unknown]:
        harmed = sum(bool(finding.plain) for finding in checked)
        gaps = counts[Status.GAP]
        text = (
            f"Of {counted(len(checked), 'workload')}, {harmed} would suffer under kubectl drain, "
            f"and {gaps} {'has' if gaps == 1 else 'have'} a gap with lastcall"
        )
        excused = (status for status in (Status.ACCEPTED, Status.WAIVED) if counts[status])
        if more := ", ".join(f"{counts[status]} more {status}" for status in excused):
            text += f" ({more})"
    else:
        text = "No workload was found" if report.is_whole else "No workload was checked"
    missing = list({omission.subject: None for omission in report.omissions if not omission.waived})
    if len(missing) > 3:
        missing[2:] = [f"{len(missing) - 2} more"]
    if unchecked := counts[Status.NOT_CHECKED]:
        missing.insert(0, counted(unchecked, "workload"))
    return f"{text}. Not checked: {', '.join(missing)}." if missing else f"{text}."


def _as_text(report: Report) -> Iterator[tuple[str, str]]:
    """Each line with its style. The worst findings come last, next to the prompt."""
    for finding in _by_status(report, reversed(Status)):
        heading = _located(finding.key.title, finding.source)
        yield f"{heading}: {finding.status.replace('-', ' ')}", _STYLES[finding.status]
        if finding.unknown:
            yield f"  Why:            {finding.unknown}{_waived(finding.waived)}", ""
        else:
            yield f"  kubectl drain:  {_describe(finding.plain)}", ""
            yield f"  With lastcall:  {_describe(finding.with_lastcall)}", ""
        if finding.remedy:
            yield f"  Remedy:         {finding.advice}", ""
            if patches := _yaml(finding.remedy):
                yield _BLANK_LINE
                yield from ((line, "cyan") for line in patches.splitlines())
        yield _BLANK_LINE
    if twice := _run_twice(report):
        yield _RUN_TWICE, "yellow"
        yield from ((f"  {title}", "") for title in twice)
        yield _BLANK_LINE
    yield from ((remark, "yellow") for remark in _remarks(report))


def _as_markdown(report: Report) -> Iterator[str]:
    """The paragraphs after the summary. The worst findings come first."""
    findings = _by_status(report, Status)
    if findings:
        rows = (
            (
                _located(finding.key.title, finding.source),
                finding.status.replace("-", " "),
                "unknown" if finding.unknown else _describe(finding.plain),
                f"unknown: {finding.unknown}"
                if finding.unknown
                else _describe(finding.with_lastcall),
            )
            for finding in findings
        )
        yield markdown.table(["Workload", "Status", "kubectl drain", "With lastcall"], rows)
    if twice := _run_twice(report):
        yield markdown.text(_RUN_TWICE)
        yield markdown.bullets(twice)
    if remarks := _remarks(report):
        yield markdown.bullets(remarks)
    for finding in findings:
        if finding.remedy:
            yield f"### {markdown.text(finding.key.title)}"
            yield markdown.text(finding.advice)
            if patches := _yaml(finding.remedy):
                yield markdown.yaml_block(patches)


def _as_json(report: Report) -> Json:
    return {
        "summary": _summary(report),
        "counts": {status.replace("-", "_"): report.counts[status] for status in Status},
        "workloads": list(map(_finding_as_json, report.findings)),
        "not_checked": [
            vars(left) | {"source": left.source and str(left.source), "waived": left.waived or None}
            for left in report.omissions
        ],
        "notes": report.notes,
    }


def _finding_as_json(finding: Finding) -> Json:
    def costs_as_json(costs: Sequence[Cost]) -> list[Json] | None:
        if finding.unknown:
            return None
        return [vars(cost) | {"waived": cost.waived or None} for cost in costs]

    source = finding.source
    remedy = finding.remedy
    return {
        **finding.key._asdict(),
        "source": source and str(source),
        "template": (source and source.template) or None,
        "pods": len(finding.app.pods),
        "runs_twice": finding.runs_twice,
        "status": finding.status,
        "why_not_checked": finding.unknown or None,
        "kubectl_drain": costs_as_json(finding.plain),
        "with_lastcall": costs_as_json(finding.with_lastcall),
        "remedy": remedy
        and {
            "text": finding.advice,
            "accepts_gap": remedy.accepts,
            "yaml": _yaml(remedy),
            "patches": remedy.patches,
        },
    }


def _as_sarif(report: Report) -> Json:
    results = []
    for finding in report.findings:
        title = finding.key.title
        source = finding.source
        if finding.unknown:
            results.append(
                _result(Status.NOT_CHECKED, title, finding.unknown, source, finding.waived)
            )
        for cost in finding.with_lastcall:
            if cost.is_gap:
                results.append(
                    _result(cost.kind, title, f"{cost.text}. {finding.advice}", source, "")
                )
            elif cost.waived or cost.accepted:
                excuse = cost.waived or "The workload's pods are annotated to accept lost requests"
                results.append(_result(cost.kind, title, cost.text, source, excuse))
    results += [
        _result(Status.NOT_CHECKED, left.subject, left.cause, left.source, left.waived)
        for left in report.omissions
        if left.hides_gaps or left.waived
    ]
    rules = [{"id": kind} for kind in sorted({result["ruleId"] for result in results})]
    driver = {"name": "lastcall", "version": VERSION, "rules": rules}
    return {"version": "2.1.0", "runs": [{"tool": {"driver": driver}, "results": results}]}


def _result(kind: str, subject: str, text: str, source: Location | None, excuse: str) -> Json:
    """One SARIF result. With an `excuse`, the result is marked as suppressed for that reason."""
    location: Json = {"logicalLocations": [{"fullyQualifiedName": subject, "kind": "resource"}]}
    if source and source.file == STDIN:
        source = Location(source.template, 1)
    if source and source.file:
        file = Path(source.file)
        location["physicalLocation"] = {
            "artifactLocation": {
                "uri": file.as_uri() if file.is_absolute() else quote(file.as_posix())
            },
            "region": {"startLine": source.line},
        }
    # SARIF reads [text](target) in a message as a link.
    message = printable(f"{subject}: {text}").replace("[", r"\[").replace("]", r"\]")
    return {
        "ruleId": kind,
        "level": "warning" if kind == Status.NOT_CHECKED else "error",
        "message": {"text": message},
        "locations": [location],
        "suppressions": [{"kind": "external", "justification": excuse}] if excuse else [],
    }


def _by_status(report: Report, order: Iterable[Status]) -> list[Finding]:
    """The findings that have one of these statuses, in the order of the statuses."""
    return [finding for status in order for finding in report.findings if finding.status is status]


def _located(subject: str, source: Location | None) -> str:
    return f"{subject} ({source})" if source else subject


def _describe(costs: Sequence[Cost]) -> str:
    texts = (
        cost.text + (" (accepted)" if cost.accepted else _waived(cost.waived)) for cost in costs
    )
    return "; ".join(texts) or "no cost"


def _waived(reason: str) -> str:
    return f" (waived: {reason})" if reason else ""


def _run_twice(report: Report) -> list[str]:
    return [finding.key.title for finding in report.findings if finding.runs_twice]


def _yaml(remedy: Remedy) -> str:
    return yaml.dump_all(remedy.patches, Dumper=_PatchDumper, sort_keys=False, width=1000)


class _PatchDumper(yaml.CSafeDumper):
    """Writes a repeated value out again, because a YAML alias could not be pasted by itself."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def _remarks(report: Report) -> list[str]:
    """A sentence for each assumption that was made, and for each thing that was not checked."""
    return [f"{note}." for note in report.notes] + [
        f"Not checked: {_located(left.subject, left.source)}. {left.cause}{_waived(left.waived)}."
        for left in report.omissions
    ]
