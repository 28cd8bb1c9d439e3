"""`history --summary`, on records as they are stored."""

import pytest
from markdown_it import MarkdownIt

from lastcall.drain.model.observed import Pod
from lastcall.drain.model.record import Disruption, TimeSpent
from lastcall.drain.outcome.disruptions import record_recovery
from lastcall.errors import LastcallError
from lastcall_cli.commands.drains import report
from lastcall_cli.commands.drains.history import DrainFilter, show_summary
from lastcall_cli.commands.drains.summary import Summary
from lastcall_cli.fleet import Fleet
from tests.support.scenes.cli_summary import finished

WEB = "Deployment shop/web"


def lag(pod, workload=WEB, **fields):
    known = {"kind": "uncovered-lag", "text": f"{pod} stops", "remedy": "Sleep", "at": 1}
    return Disruption(subject=pod, workload=workload, **known | fields)


def wait(kind, seconds, subject="", workload=""):
    known = {"stage": "evict", "began_at": 0, "text": subject}
    return TimeSpent(kind=kind, seconds=seconds, subject=subject, workload=workload, **known)


def shown(capsys, summary, output="text"):
    report.show(summary.sections, output)
    return capsys.readouterr().out


def test_harm_is_counted_by_workload_and_by_subject_where_a_record_names_none():
    found = Summary(
        "Title",
        [
            finished(
                "a", outcome="disrupted", disruptions=[lag("shop/old-1", ""), lag("shop/web-1")]
            ),
            finished("b", outcome="disrupted", disruptions=[lag("shop/web-2")]),
            finished("c"),
        ],
        0,
    ).json

    assert [(harm["workload"], harm["count"], harm["nodes"]) for harm in found["disruptions"]] == [
        (WEB, 2, ["a", "b"]),
        ("shop/old-1", 1, ["a"]),
    ]
    assert found["by_outcome"] == {"disrupted": 2, "clean": 1}
    assert found["disruption_count"] == 3


def test_a_workload_blocks_for_as_long_as_its_slowest_pod_and_not_for_a_moment():
    sessions = [wait("session", seconds, f"shop/web-{seconds}", WEB) for seconds in (200, 300)]
    routine = [wait(None, 320), wait("refusal", 10, "budget shop/cart"), wait("target", 310, "lb")]
    drains = [finished("a", 320, waits=sessions + routine), finished("b", 200, waits=sessions[:1])]

    found = Summary("Title", [*drains, finished("c", 0, "observed")], 0).json

    (blocker,) = found["blockers"]
    assert blocker["workload"] == WEB
    assert blocker["seconds"] == 500
    assert bool(blocker["remedy"])
    assert [total["subject"] for total in found["longest_waits"]] == [WEB, "lb", "budget shop/cart"]
    assert found["held_seconds"] == 520
    assert found["median_held_seconds"] == 260
    assert found["stage_seconds"] == {"evict": 320}


@pytest.mark.parametrize(
    ("fields", "skipped", "count", "words"),
    [
        ({}, 0, 0, "0 disruptions."),
        ({"outcome": "unverified", "unvouched": ["its pods"]}, 0, None, "not fully known: a."),
        ({"outcome": "observed", "foreseen": [lag("shop/web-1")]}, 0, None, "observe mode foresaw"),
        ({}, 2, None, "Not counted: 2 records"),
    ],
    ids=["none", "unseen", "observed", "unreadable"],
)
def test_unknown_is_not_zero(capsys, fields, skipped, count, words):
    summary = Summary("Title", [finished("a", **fields)], skipped)
    text = shown(capsys, summary)

    assert summary.json["disruption_count"] == count
    assert words in text
    assert ("None that lastcall saw" in text) == (count is None)


def test_users_text_stays_text_in_a_ticket_and_a_terminal(capsys):
    hostile = "a|b *c* [d](e) <img src=f> \x1b[2J\n# g"
    waits = [wait("refusal", 90, hostile)]
    harmed = finished("a", disruptions=[lag(hostile, "", text=hostile)], waits=waits)

    markdown = shown(capsys, Summary("Title", [harmed], 0), "markdown")
    page = MarkdownIt("commonmark").enable("table").render(markdown)

    assert page.count(r"<td>a|b *c* [d](e) &lt;img src=f&gt; \x1b[2J\n# g</td>") == 4
    assert "\x1b" not in markdown + shown(capsys, Summary("Title", [harmed], 0))


def test_a_cluster_that_cannot_be_read_is_in_the_ticket_as_not_known(capsys):
    class Broken:
        cluster = "prod"

        @property
        def settings(self):
            raise LastcallError("no stack")

    code = show_summary(
        Fleet([Broken()], is_all=True),
        DrainFilter(None, None, None, None, None),
        "markdown",
    )

    assert code == 3
    assert capsys.readouterr().out == "## Cluster prod: not known\n\n- no stack\n"


def test_an_outage_with_no_known_end_is_not_zero(capsys):
    def outage(ended_at):
        return lag("a", kind="last-replica", ended_at=ended_at)

    unknown = finished("a", disruptions=[outage(None)])
    known = finished("b", disruptions=[outage(31)])

    assert "not known" in shown(capsys, Summary("Title", [unknown], 0))
    assert "at least 30s" in shown(capsys, Summary("Title", [unknown, known], 0))


@pytest.mark.parametrize(
    ("node", "ready_since", "ended_at"),
    [("other", 20, 20), ("a", 20, 20), ("other", 0, 60), ("a", 0, None)],
)
def test_only_a_pod_that_can_serve_ends_an_outage(node, ready_since, ended_at):
    outage = lag("a", kind="last-replica", service="shop/web")
    ready = Pod("shop", "web", "1", node=node, ready_since=ready_since)

    record_recovery(finished("a"), outage, [ready], now=60)

    assert outage.ended_at == ended_at
