"""A drill's result, as plain data. It has no account id, so it can go into a bug report."""

import re
from collections import Counter
from dataclasses import asdict
from typing import Any

from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome.summary import in_full
from lastcall.settings import Settings
from lastcall.text import each_text
from lastcall.version import VERSION
from lastcall_cli.drill import assumptions
from lastcall_cli.drill.measures import Measures

DrillReport = dict[str, Any]

_OF_THE_DRAIN = ("instance", "node", "group", "outcome", "disruptions", "waits")
_CALLER = re.compile(r"arn:[a-z-]+:(iam|sts)::\S+")
_ACCOUNT = re.compile(r"(?<![0-9a-z])[0-9]{12}(?![0-9a-z])")


def of_refusal(settings: Settings, problem: str, *, gate: bool) -> DrillReport:
    """The report of a drill that was not run, as it would have been certain harm."""
    return _report(Measures(0, 0, evictions={} if gate else None), settings, [problem])


def of_run(seen: Measures, settings: Settings) -> DrillReport:
    drain, problems = seen.drain, []
    for name in seen.answers:
        if failed := len(seen.failures(name)):
            problems.append(f"{failed} of the requests to {name} failed.")
    if drain is None:
        problems.append("lastcall did not drain the node.")
    elif not drain.released_at:
        problems.append(f"The drain has not ended. See `lastcall status {drain.instance_id}`.")
    elif drain.outcome is not Outcome.CLEAN:
        problems.append(f"The drain ended as {drain.outcome}: {drain.reason}.")
    return _report(seen, settings, problems)


def _report(seen: Measures, settings: Settings, problems: list[str]) -> DrillReport:
    judged, drain = assumptions.judge(seen, settings), seen.drain
    full = in_full(drain) if drain else {}
    report: DrillReport = {
        "format": 1,
        "version": VERSION,
        "cluster": settings.cluster_name,
        "gate": seen.evictions is not None,
        "passed": not problems and all(assumption.status != "failed" for assumption in judged),
        "problems": problems,
        "workloads": [_tally(seen, name) for name in seen.answers],
        "hold_seconds": full.get("held_seconds"),
        "floor_seconds": drain and assumptions.floor(drain, settings),
        "assumptions": list(map(asdict, judged)),
        "drain": drain and {key: full[key] for key in _OF_THE_DRAIN},
    }
    return dict(each_text(_scrubbed, report))


def _scrubbed(text: str) -> str:
    return _ACCOUNT.sub("ACCOUNT", _CALLER.sub("CALLER", text))


def _tally(seen: Measures, name: str) -> dict[str, object]:
    answers, failures = seen.answers[name], seen.failures(name)
    return {
        "name": name,
        "requests": sum(answer.sent_at >= seen.terminated_at for answer in answers),
        "failed": len(failures),
        "failed_before": sum(bool(answer.error) for answer in answers) - len(failures),
        "errors": dict(Counter(answer.error for answer in failures)),
    }
