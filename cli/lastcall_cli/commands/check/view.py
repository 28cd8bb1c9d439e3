"""Shows a check's report as text, JSON or Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import yaml

from lastcall.drain.pods.verdicts import REPLACE
from lastcall.kube.client import Json
from lastcall.text import counted
from lastcall_cli import markdown
from lastcall_cli.check.costs import Cost
from lastcall_cli.check.inventory import Source
from lastcall_cli.check.remedies import Remedy
from lastcall_cli.check.report import Finding, Report, Status
from lastcall_cli.commands.check import sarif
from lastcall_cli.options import CheckFormat
from lastcall_cli.output import say_lines, show_json

_WORDS = {
    Status.GAP: ("gap", "bold red"),
    Status.NOT_CHECKED: ("not checked", "bold yellow"),
    Status.WAIVED: ("waived", "yellow"),
    Status.ACCEPTED: ("accepted", "yellow"),
    Status.OK: ("ok", "green"),
}
_RUN_TWICE = (
    "These workloads would run one more pod for a moment, as lastcall starts a successor first. "
    f'If that must never happen, annotate the pods {REPLACE}: "false".'
)

Line = tuple[str, str]  # With its style.


def show(report: Report, output: CheckFormat, *, quiet: bool) -> None:
    """With `quiet`, text and Markdown have only what fails the check."""
    if output is CheckFormat.JSON:
        show_json(_as_json(report))
    elif output is CheckFormat.SARIF:
        show_json(sarif.as_sarif(report))
    elif output is CheckFormat.MARKDOWN:
        parts = list(_as_markdown(_failures(report) if quiet else report))
        print("\n\n".join([markdown.text(summary(report)), *parts]), flush=True)
    else:
        lines = list(_as_text(_failures(report) if quiet else report))
        say_lines(lines if quiet else [*lines, (summary(report), "bold")])


def _failures(report: Report) -> Report:
    failed = (Status.GAP, Status.NOT_CHECKED)
    return Report(
        [replace(found, runs_twice=False) for found in report.findings if found.status in failed],
        [omission for omission in report.omissions if omission.hides_gaps],
    )


def summary(report: Report) -> str:
    counts, findings = report.counts, report.findings
    checked = sum(not finding.unknown for finding in findings)
    harmed = sum(bool(finding.plain) for finding in findings)
    more = [f"{counts[it]} more {it}" for it in (Status.ACCEPTED, Status.WAIVED) if counts[it]]
    accepted = f" ({', '.join(more)})" * bool(more)
    gaps = counts[Status.GAP]
    said = (
        f"Of {counted(checked, 'workload')}, {harmed} would suffer under kubectl drain, and "
        f"{gaps} {'has' if gaps == 1 else 'have'} a gap with lastcall{accepted}."
    )
    if not checked:
        said = "No workload was found." if report.is_whole else "No workload was checked."
    missing = list(dict.fromkeys(left.subject for left in report.omissions if not left.waived))
    if len(missing) > 3:
        missing[2:] = [f"{len(missing) - 2} more"]
    if counts[Status.NOT_CHECKED]:
        missing.insert(0, counted(counts[Status.NOT_CHECKED], "workload"))
    return f"{said} Not checked: {', '.join(missing)}." if missing else said


def _as_text(report: Report) -> Iterator[Line]:
    """The worst come last, beside the prompt."""
    for finding in _by_status(report, reversed(Status)):
        word, style = _WORDS[finding.status]
        yield f"{_heading(finding)}: {word}", style
        if finding.unknown:
            yield f"  Why:            {finding.unknown}{_waived(finding.waived)}", ""
        else:
            yield f"  kubectl drain:  {_said(finding.plain)}", ""
            yield f"  With lastcall:  {_said(finding.with_lastcall)}", ""
        if finding.remedy:
            yield f"  Remedy:         {finding.advice}", ""
            if patches := _yaml(finding.remedy):
                yield "", ""
                yield from ((line, "cyan") for line in patches.splitlines())
        yield "", ""
    if twice := _run_twice(report):
        yield _RUN_TWICE, "yellow"
        yield from ((f"  {title}", "") for title in twice)
        yield "", ""
    yield from ((remark, "yellow") for remark in _remarks(report))


def _as_markdown(report: Report) -> Iterator[str]:
    findings = _by_status(report, Status)
    if findings:
        rows = (
            (
                _heading(finding),
                _WORDS[finding.status][0],
                "unknown" if finding.unknown else _said(finding.plain),
                f"unknown: {finding.unknown}" if finding.unknown else _said(finding.with_lastcall),
            )
            for finding in findings
        )
        yield markdown.table(["Workload", "Status", "kubectl drain", "With lastcall"], rows)
    if twice := _run_twice(report):
        yield markdown.text(_RUN_TWICE)
        yield "\n".join(f"- {markdown.text(title)}" for title in twice)
    if remarks := _remarks(report):
        yield "\n".join(f"- {markdown.text(remark)}" for remark in remarks)
    for finding in findings:
        if finding.remedy:
            yield f"### {markdown.text(finding.key.title)}"
            yield markdown.text(finding.advice)
            if patches := _yaml(finding.remedy):
                yield markdown.code_block(patches, "yaml")


def _as_json(report: Report) -> Json:
    return {
        "summary": summary(report),
        "counts": {status.replace("-", "_"): report.counts[status] for status in Status},
        "workloads": [_finding_as_json(finding) for finding in report.findings],
        "not_checked": [
            vars(left) | {"source": _source(left.source), "waived": left.waived or None}
            for left in report.omissions
        ],
        "notes": list(report.notes),
    }


def _finding_as_json(finding: Finding) -> Json:
    remedy, is_known = finding.remedy, not finding.unknown
    return {
        **finding.key._asdict(),
        "source": _source(finding.source),
        "template": (finding.source and finding.source.template) or None,
        "pods": len(finding.app.pods),
        "runs_twice": finding.runs_twice,
        "status": finding.status,
        "why_not_checked": finding.unknown or None,
        "kubectl_drain": list(map(_cost_as_json, finding.plain)) if is_known else None,
        "with_lastcall": list(map(_cost_as_json, finding.with_lastcall)) if is_known else None,
        "remedy": remedy
        and {
            "text": finding.advice,
            "accepts_gap": remedy.accepts,
            "yaml": _yaml(remedy),
            "patches": remedy.patches,
        },
    }


def _by_status(report: Report, order: Iterable[Status]) -> list[Finding]:
    return [found for status in order for found in report.findings if found.status is status]


def _heading(finding: Finding) -> str:
    return f"{finding.key.title} ({finding.source})" if finding.source else finding.key.title


def _said(costs: Sequence[Cost]) -> str:
    texts = (cost.text + " (accepted)" * cost.accepted + _waived(cost.waived) for cost in costs)
    return "; ".join(texts) or "no cost"


def _waived(reason: str) -> str:
    return f" (waived: {reason})" if reason else ""


def _cost_as_json(cost: Cost) -> Json:
    return vars(cost) | {"waived": cost.waived or None}


def _source(source: Source | None) -> str | None:
    return str(source) if source else None


def _run_twice(report: Report) -> list[str]:
    return [finding.key.title for finding in report.findings if finding.runs_twice]


def _yaml(remedy: Remedy) -> str:
    return yaml.dump_all(remedy.patches, Dumper=_Dumper, sort_keys=False, width=1000)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _remarks(report: Report) -> list[str]:
    omitted = [
        f"Not checked: {left.subject}{f' ({left.source})' if left.source else ''}. "
        f"{left.cause}{_waived(left.waived)}."
        for left in report.omissions
    ]
    return [*(f"{note}." for note in report.notes), *omitted]
