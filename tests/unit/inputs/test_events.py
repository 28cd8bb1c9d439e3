import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastcall.events import Event, HookEvent, Ignored, SpotWarning, Tick, WakeUp
from lastcall.messages import MAX_MESSAGE_LENGTH, read_events, write_message
from lastcall_sandbox import DATA
from tests.support.events import FIELDS, HOOK, TICK, bridged, in_sns, in_sns_in_sqs, in_sqs

EXPECTED = HookEvent("i-0123456789abcdef0", "workers", "lastcall")
WORDS = [*FIELDS, *FIELDS.values(), HOOK, "Records", "body", "Sns", "Message", "detail", "time"]
WORDS += ["detail-type", "lastcall Wake-up", "lastcall Command", "due", "warnings", "instance-id"]
WORDS += ["EC2 Spot Instance Interruption Warning", "Event", "AWS Health Event", "notices"]
WORDS += ["EC2 Instance Rebalance Recommendation", "EC2 Instance-launch Lifecycle Action"]
TEXT = st.sampled_from(WORDS) | st.text(max_size=8)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(TEXT, inner, max_size=5)
        | inner.map(json.dumps)
    ),
)


@pytest.mark.parametrize("wrap", [lambda each: each, in_sqs, in_sns, in_sns_in_sqs])
@pytest.mark.parametrize("message", [FIELDS, bridged(FIELDS)], ids=["flat", "eventbridge"])
def test_a_hook_event_reads_the_same_in_every_envelope(wrap, message):
    assert read_events(wrap(message)) == [EXPECTED]


@pytest.mark.parametrize("sample", sorted((DATA / "events").glob("*.json")), ids=lambda p: p.stem)
def test_each_sample_is_accepted(sample):
    (event,) = read_events(json.loads(sample.read_text()))
    assert not isinstance(event, Ignored)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ({"Event": "autoscaling:TEST_NOTIFICATION"}, "test notification"),
        ({"LifecycleTransition": "autoscaling:TEST_NOTIFICATION"}, "test notification"),
        ({"Event": "autoscaling:EC2_INSTANCE_TERMINATE"}, "a notice"),
        ({**FIELDS, "LifecycleTransition": "autoscaling:DOZING"}, "DOZING"),
        (bridged(FIELDS, "EC2 Instance Launch Successful"), "Launch Successful"),
        (bridged({"instance-id": 1}, "EC2 Instance Rebalance Recommendation"), "rebalance"),
        (bridged({**FIELDS, "EC2InstanceId": "i-1,status.phase=Running"}), "EC2InstanceId"),
        (bridged({**FIELDS, "AutoScalingGroupName": None}), "AutoScalingGroupName"),
        (bridged("text"), "no detail"),
        ('{\n  "a": ,', "line 2 column 8"),
        ("[" * 100_000, "too deep"),
        ("x" * (MAX_MESSAGE_LENGTH + 1), "longer than"),
        ([1], "not a JSON object"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_record_that_starts_no_drain_says_why_and_hides_no_other(message, reason):
    ignored, hook, tick = read_events(in_sqs(message, FIELDS, TICK))
    assert reason in ignored.reason
    assert hook == EXPECTED
    assert tick == Tick()


@given(ANY_JSON, st.sampled_from(WORDS))
def test_any_json_gives_events_and_never_an_error(value, kind):
    for payload in (value, in_sqs(value), bridged(value, kind)):
        events = read_events(payload)
        assert events
        assert all(isinstance(event, Event) for event in events)


@given(st.floats(1, 4e9), st.integers(0, 9), st.integers(1, 4 * 10**9))
def test_a_wake_up_survives_the_queue(due, failed, issued_at):
    wake_up = WakeUp(due, failed, (SpotWarning("i-1", issued_at),))
    assert read_events(in_sqs(write_message(wake_up))) == [wake_up]
