"""Shows a check's report as text, JSON or Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

import yaml
from rich.text import Text

from lastcall.check.costs import Cost
from lastcall.check.remedies import ACCEPTABLE, Remedy
from lastcall.check.report import Finding, Report, Status
from lastcall.cli import markdown
from lastcall.cli.options import ReportFormat
from lastcall.cli.output import console, plain, show_json
from lastcall.drain.pods.verdicts import ACCEPT_GAP
from lastcall.kube.client import Json
from lastcall.text import counted

_WORDS = {
    Status.GAP: ("gap", "bold red"),
    Status.NOT_CHECKED: ("not checked", "bold yellow"),
    Status.ACCEPTED: ("accepted", "yellow"),
    Status.OK: ("ok", "green"),
}
_OR_ACCEPT = f'Or accept the gap, with the pod annotation {ACCEPT_GAP}: "true".'

Line = tuple[str, str]  # With its style.


def show(report: Report, output: ReportFormat) -> None:
    if output is ReportFormat.JSON:
        show_json(_as_json(report))
    elif output is ReportFormat.MARKDOWN:
        print("\n\n".join(_as_markdown(report)), flush=True)
    else:
        screen = console()
        for lines in _as_text(report):
            text = Text("\n").join(plain(line, style) for line, style in lines)
            screen.print(text, soft_wrap=True)


def summary(report: Report) -> str:
    counts, findings = report.counts, report.findings
    checked = len(findings) - counts[Status.NOT_CHECKED]
    harmed = sum(bool(finding.plain) for finding in findings)
    accepted = f" ({counts[Status.ACCEPTED]} more accepted)" * bool(counts[Status.ACCEPTED])
    gaps = counts[Status.GAP]
    said = (
        f"Of {counted(checked, 'workload')}, {harmed} would suffer under kubectl drain, and "
        f"{gaps} {'has' if gaps == 1 else 'have'} a gap with lastcall{accepted}."
    )
    if not checked:
        said = "No workload was found." if report.is_whole else "No workload was checked."
    missing = list(dict.fromkeys(omission.subject for omission in report.omissions))
    if len(missing) > 3:
        missing[2:] = [f"{len(missing) - 2} more"]
    if counts[Status.NOT_CHECKED]:
        missing.insert(0, counted(counts[Status.NOT_CHECKED], "workload"))
    return f"{said} Not checked: {', '.join(missing)}." if missing else said


def _as_text(report: Report) -> Iterator[list[Line]]:
    """In paragraphs. The worst come last, beside the prompt."""
    for finding in _by_status(report, reversed(Status)):
        word, style = _WORDS[finding.status]
        lines = [(f"{_heading(finding)}: {word}", style)]
        if finding.status is Status.NOT_CHECKED:
            lines.append((f"  Why:            {finding.unknown}", ""))
        else:
            lines.append((f"  kubectl drain:  {_said(finding.plain)}", ""))
            lines.append((f"  With lastcall:  {_said(finding.with_lastcall)}", ""))
        if finding.remedy:
            lines.append((f"  Remedy:         {_advice(finding, finding.remedy)}", ""))
            if patches := _yaml(finding.remedy):
                lines += [("", ""), *((line, "cyan") for line in patches.splitlines())]
        yield [*lines, ("", "")]
    yield [*((remark, "yellow") for remark in _remarks(report)), (summary(report), "bold")]


def _as_markdown(report: Report) -> Iterator[str]:
    yield markdown.text(summary(report))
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
    if remarks := _remarks(report):
        yield "\n".join(f"- {markdown.text(remark)}" for remark in remarks)
    for finding in findings:
        if finding.remedy:
            yield f"### {markdown.text(finding.key.title)}"
            yield markdown.text(_advice(finding, finding.remedy))
            if patches := _yaml(finding.remedy):
                yield markdown.code_block(patches, "yaml")


def _as_json(report: Report) -> Json:
    return {
        "summary": summary(report),
        "counts": {status.replace("-", "_"): report.counts[status] for status in Status},
        "workloads": [_finding_as_json(finding) for finding in report.findings],
        "not_checked": [asdict(omission) for omission in report.omissions],
        "notes": list(report.notes),
    }


def _finding_as_json(finding: Finding) -> Json:
    remedy, is_known = finding.remedy, finding.status is not Status.NOT_CHECKED
    return {
        **finding.key._asdict(),
        "source": finding.source or None,
        "pods": finding.pods,
        "status": finding.status,
        "why_not_checked": finding.unknown or None,
        "kubectl_drain": [vars(cost) for cost in finding.plain] if is_known else None,
        "with_lastcall": [vars(cost) for cost in finding.with_lastcall] if is_known else None,
        "remedy": remedy
        and {
            "text": _advice(finding, remedy),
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
    return "; ".join(cost.text + " (accepted)" * cost.accepted for cost in costs) or "no cost"


def _advice(finding: Finding, remedy: Remedy) -> str:
    steps = [f"{step}." for step in remedy.steps]
    gaps = {cost.kind for cost in finding.with_lastcall if cost.is_gap}
    return " ".join([*steps, *[_OR_ACCEPT] * (gaps <= ACCEPTABLE and not remedy.accepts)])


def _yaml(remedy: Remedy) -> str:
    return yaml.dump_all(remedy.patches, Dumper=_Dumper, sort_keys=False, width=1000)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _remarks(report: Report) -> list[str]:
    omitted = [f"Not checked: {left.subject}. {left.cause}." for left in report.omissions]
    return [*(f"{note}." for note in report.notes), *omitted]
