"""Waivers, on an object and in a file."""

import pytest

from lastcall.errors import LastcallError
from lastcall_cli.check.manifests.files import read_waivers
from lastcall_cli.check.report import Waiver
from tests.support.manifests import budget, report_of, service, stateful_set, thing

FILE = "- object: StatefulSet default/w*\n  gaps: [last-replica]\n  reason: Nachts zu. Zoë\n"


def annotated(written, **annotations):
    written["metadata"]["annotations"] = {
        f"lastcall/{key.replace('_', '-')}": value for key, value in annotations.items()
    }
    return written


@pytest.mark.parametrize(
    ("annotations", "status"),
    [
        ({"waive": "a test system"}, "waived"),
        ({"waive_last_replica": "a test system"}, "waived"),
        ({"waive_uncovered_lag": "a test system"}, "gap"),
        ({"waive": " "}, "gap"),
        ({"waived": "a test system"}, "gap"),
    ],
)
def test_a_waiver_on_the_object_needs_a_reason_and_the_right_kind(annotations, status):
    (finding,) = report_of([annotated(stateful_set(), **annotations), service()]).findings

    assert finding.status == status


def test_the_remedy_is_for_the_gap_that_is_not_waived():
    workload = annotated(stateful_set(), waive_last_replica="known")

    (finding,) = report_of([workload, service(), budget(maxUnavailable=0)]).findings

    assert finding.status == "gap"
    assert [patch["kind"] for patch in finding.remedy.patches] == ["PodDisruptionBudget"]


def test_what_was_not_checked_can_be_waived_in_both_ways():
    unknown = thing("x.io/v1", "Database", {})

    assert not report_of([unknown]).is_whole
    assert not report_of([unknown], waivers=[Waiver("Database *", "a", ["state-lost"])]).is_whole
    assert report_of([unknown], waivers=[Waiver("Database *", "checked live")]).is_whole
    assert report_of([annotated(unknown, waive="checked live")]).is_whole


def test_a_waiver_that_covers_nothing_is_named():
    waivers = [Waiver("StatefulSet default/web", "a"), Waiver("StatefulSet default/old", "b")]

    report = report_of([stateful_set(), service()], waivers=waivers)

    assert report.notes == [
        "The waiver for StatefulSet default/old matches no gap, so you can remove it"
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_waivers_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "a").write_text(FILE, encoding, newline="\r\n")

    assert read_waivers(str(tmp_path / "a")) == [
        Waiver("StatefulSet default/w*", "Nachts zu. Zoë", ["last-replica"])
    ]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ("- object: a", "needs `object` and `reason`"),
        ("- {object: a, reason: b, gap: last-replica}", "may have a list of `gaps`"),
        ("- {object: a, reason: b, gaps: [last]}", "must be one of last-replica"),
        ("- {kind: Deployment, name: a, reason: b}", "needs `object`"),
    ],
)
def test_a_wrong_waiver_is_named_by_its_line(tmp_path, second, words):
    (tmp_path / "a").write_text(FILE + second)

    with pytest.raises(LastcallError, match=f"a:4: .*{words}"):
        read_waivers(str(tmp_path / "a"))
