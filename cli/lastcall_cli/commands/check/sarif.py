"""A check's report as SARIF 2.1.0, which code scanning services show beside the manifest."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from lastcall.kube.client import Json
from lastcall.text import printable
from lastcall.version import VERSION
from lastcall_cli.check.inventory import STDIN, Source
from lastcall_cli.check.report import Report
from lastcall_cli.check.waivers import NOT_CHECKED


def as_sarif(report: Report) -> Json:
    results = list(_results(report))
    rules = [{"id": kind} for kind in sorted({result["ruleId"] for result in results})]
    driver = {"name": "lastcall", "version": VERSION, "rules": rules}
    return {"version": "2.1.0", "runs": [{"tool": {"driver": driver}, "results": results}]}


def _results(report: Report) -> Iterator[Json]:
    for found in report.findings:
        title = found.key.title
        if found.unknown:
            yield _result(NOT_CHECKED, title, found.unknown, found.source, found.waived)
        for cost in found.with_lastcall:
            excuse = cost.waived or "Its pods accept the gap" * cost.accepted
            if cost.is_gap or excuse:
                text = f"{cost.text}. {found.advice}" if cost.is_gap else cost.text
                yield _result(cost.kind, title, text, found.source, excuse)
    for left in report.omissions:
        if left.hides_gaps or left.waived:
            yield _result(NOT_CHECKED, left.subject, left.cause, left.source, left.waived)


def _result(kind: str, subject: str, text: str, source: Source | None, excuse: str) -> Json:
    location: Json = {"logicalLocations": [{"fullyQualifiedName": subject, "kind": "resource"}]}
    if source and (source.template or source.file != STDIN):
        file, line = (source.template, 1) if source.file == STDIN else (source.file, source.line)
        uri = Path(file).as_uri() if Path(file).is_absolute() else quote(Path(file).as_posix())
        location["physicalLocation"] = {
            "artifactLocation": {"uri": uri},
            "region": {"startLine": line},
        }
    # SARIF reads [text](target) in a message as a link.
    message = printable(f"{subject}: {text}").replace("[", r"\[").replace("]", r"\]")
    return {
        "ruleId": kind,
        "level": "warning" if kind == NOT_CHECKED else "error",
        "message": {"text": message},
        "locations": [location],
        "suppressions": [{"kind": "external", "justification": excuse}] if excuse else [],
    }
