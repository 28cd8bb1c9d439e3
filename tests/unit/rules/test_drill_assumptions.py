"""A drill says "ok" only of what it has measured."""

import pytest

from lastcall.drain.model.record import Drain, Hook
from lastcall_cli.drill import assumptions
from lastcall_cli.drill.measures import Answer, Measures
from tests.support.rules import settings


def good(lag=40, heard_by="event"):
    """Terminated at 100, and deregistered between 102 and 103."""
    hook = Hook(name="lastcall", heartbeat_timeout=1800, heartbeat_at=0, heard_by=heard_by)
    times = {"started_at": 0, "deadline": 1, "ceiling": 1, "released_at": 125}
    drain = Drain(instance_id="i-1", group="g", hook=hook, outcome="clean", **times)
    measures = Measures(100, 100, 101, 102, drain, 230, [1.0], local_pod="here")
    for state, now in (("healthy", 102), ("draining", 103), ("unlisted", 113)):
        measures.record_state("local", state, now, now)
    measures.answers["local"] = [Answer(102 + lag, "here"), Answer(229, "elsewhere")]
    measures.side_by_side = measures.still_held = True
    measures.closed_heartbeat = "ValidationError", "No active Lifecycle Action found"
    return measures


def trouble(measures):
    judged = assumptions.judge(measures, settings())
    return {name: result.status for name, result in judged.items() if result.status != "ok"}


def test_a_good_drill_passes_and_suggests_a_lag_with_a_margin():
    assert trouble(good()) == {}
    assert assumptions.build_report(good(), settings())["passed"]
    assert assumptions.nlb_lag(good(), settings()).values == {
        "seconds": 40,
        "nlb_min_drain": "1m10s",
    }


def test_with_nothing_measured_nothing_is_ok():
    judged = assumptions.judge(Measures(), settings())
    assert [result.status for result in judged.values()] == ["not checked"] * 6
    assert trouble(good(heard_by="sweep")) == {"event": "not checked"}


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"recorded_at": 160}, "event"),
        ({"drain": None, "recorded_at": None}, "event"),
        ({"wake_ups": [1, 40]}, "wake-up"),
        ({"answers": good(lag=122).answers}, "nlb-lag"),
        ({"answers": {"local": [Answer(200, "here"), Answer(260, error="reset")]}}, "nlb-lag"),
        ({"closed_heartbeat": ("", "")}, "closed-heartbeat"),
        ({"closed_heartbeat": ("ResourceContention", "busy")}, "closed-heartbeat"),
        ({"side_by_side": False}, "hooks-side-by-side"),
        ({"still_held": False}, "hooks-side-by-side"),
    ],
)
def test_each_assumption_can_fail(change, name):
    measures = good()
    vars(measures).update(change)
    assert trouble(measures) == {name: "failed"}
    assert not assumptions.build_report(measures, settings())["passed"]


@pytest.mark.parametrize("state", ["healthy", "unavailable"])
def test_a_target_that_comes_back_or_has_a_strange_state_fails(state):
    measures = good()
    measures.record_state("local", state, 120, 120)
    assert trouble(measures) == {"target-states": "failed"}


def test_only_failures_from_the_termination_on_are_harm_and_no_account_is_named():
    measures = good()
    measures.answers["url"] = [Answer(99, error="HTTP 502"), Answer(101)]
    measures.side_by_side = None
    measures.hook_error = (
        "arn:aws:sts::111122223333:assumed-role/a/jo may not on arn:aws:x:111122223333:g"
    )

    result = assumptions.build_report(measures, settings())

    assert result["passed"]
    assert result["workloads"][1] == {
        "name": "url",
        "requests": 1,
        "failed": 0,
        "failed_before": 1,
        "errors": {},
    }
    assert "CALLER may not on arn:aws:x:ACCOUNT:g" in str(result)
