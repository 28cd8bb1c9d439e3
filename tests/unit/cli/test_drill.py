"""`lastcall drill`, in real time, against balancers that carry real requests."""

from types import SimpleNamespace

import pytest

from lastcall.drain.model.record import MAX_TIMELINE, Disruption, Drain
from lastcall_cli.commands.drains.follow import Follower
from lastcall_cli.drill import assumptions
from lastcall_cli.drill.canary import NAMESPACE
from lastcall_cli.drill.choice import harms_of
from lastcall_cli.drill.measures import Answer, Measures
from tests.support.rules import settings


@pytest.mark.parametrize(
    ("records", "hook", "status"),
    [(1, True, "ok"), (2, True, "failed"), (1, None, "failed"), (None, True, "not checked")],
)
def test_the_evictions_and_the_hook_must_be_one_record(records, hook, status):
    measures = Measures(drain=SimpleNamespace(gate=True, hook=hook), records=records)
    assert assumptions.one_record(measures).status == status


def lag_assumption(last_flow_at, failures):
    """NlbMinDrain is 2m, and the node was deregistered between the looks at 0 and at 2."""
    measures = Measures(local_pod="here")
    measures.record_state("local", "healthy", asked_at=0, answered_at=1)
    measures.record_state("local", "draining", asked_at=1.5, answered_at=2)
    measures.answers = {"local": [Answer(last_flow_at, "here")]}
    for name, sent_at in failures.items():
        measures.answers.setdefault(name, []).append(Answer(sent_at, error="RemoteDisconnected"))
    return assumptions.nlb_lag(measures, settings(nlb_min_drain="2m"))


@pytest.mark.parametrize(
    ("last_flow_at", "failures"),
    [
        pytest.param(123, {"local": 124}, id="the local pod fails"),
        pytest.param(123, {}, id="the local pod turns unhealthy before any request fails"),
        pytest.param(121, {"instance": 130}, id="too close to tell, but another NLB fails"),
        pytest.param(120.5, {"ip": 130}, id="the last healthy look was answered late"),
    ],
)
def test_a_lag_beyond_the_setting_is_always_told_with_its_remedy(last_flow_at, failures):
    lag = lag_assumption(last_flow_at, failures)

    assert lag.status == "failed"
    assert "that long or longer. Raise NlbMinDrain from 2m to 3m" in lag.text


@pytest.mark.parametrize(
    ("last_flow_at", "failures", "status"),
    [
        (121, {}, "ok"),
        (121, {"url": 130}, "ok"),
        (40, {"instance": 130}, "ok"),
        (40, {"local": 50}, "not checked"),
    ],
)
def test_the_setting_is_not_blamed_without_a_sign_of_a_longer_lag(last_flow_at, failures, status):
    lag = lag_assumption(last_flow_at, failures)

    assert lag.status == status
    assert "Raise" not in lag.text


def test_a_harm_is_known_by_its_subject_and_the_canarys_do_not_count():
    def harms(*subjects_and_texts):
        disruptions = [
            Disruption(kind="last-replica", subject=subject, text=text, remedy="", at=0)
            for subject, text in subjects_and_texts
        ]
        drain = SimpleNamespace(instance_id="i-1")
        forecast = SimpleNamespace(drain=drain, pods=[], disruptions=disruptions)
        group = SimpleNamespace(protected=())
        node = SimpleNamespace(annotations={})
        return harms_of(group, node, forecast)

    first = harms(("Deployment my-lastcall-drill/cart", "my-lastcall-drill/cart-1 stops"))
    second = harms(
        ("Deployment my-lastcall-drill/cart", "my-lastcall-drill/cart-2 stops"),
        (f"Deployment {NAMESPACE}/ip", "it stops"),
        (f"{NAMESPACE}/local-1", "it stops"),
    )

    assert list(first.values()) == ["my-lastcall-drill/cart-1 stops"]
    assert second.keys() == first.keys()


def test_each_line_of_a_drain_is_told_once_even_when_its_timeline_is_full():
    drain = Drain(instance_id="i-1", group="g", started_at=0, deadline=1, ceiling=1)
    journal = SimpleNamespace(read_open=lambda: SimpleNamespace(drains=[drain]))
    follower = Follower(journal, "i-1", 0)
    told = []

    for at in range(MAX_TIMELINE + 5):
        drain.note(at, "The same words")
        drain.trim()
        told += [entry.at for entry in (*follower.take_news(), *follower.take_news())]

    assert told == list(range(MAX_TIMELINE + 5))
