"""This release reads, with no loss, what each earlier release stored."""

import json

import pytest

from lastcall.drain.model.migration import drain_from_format_1
from lastcall.drain.model.record import Drain
from lastcall.drain.model.teardown_marker import Marker
from lastcall.drain.outcome.progress import record_waits
from lastcall.events import Command, SpotWarning, WakeUp
from lastcall.messages import read_events
from tests.support.formats import assert_opens_whole
from tests.support.paths import FORMATS
from tests.support.scenes.stack_formats import stored as stored

MARKERS = sorted((FORMATS / "teardown-marker").glob("*.json"))
WAITS = sorted((FORMATS / "waits").glob("*.json"))


def test_queued_messages_open_whole(stored):
    instance = "i-0123456789abcdef0"
    sent = 1798000000
    assert read_events(stored["wake_up"]) == [WakeUp(sent + 0.5, 2, (SpotWarning(instance, sent),))]
    assert read_events(stored["command"]) == [
        Command("6d1f", "extend", instance, "operator", sent, 3600)
    ]


@pytest.mark.parametrize("file", MARKERS, ids=lambda file: f"format {file.stem}")
def test_a_teardown_marker_opens_whole(file):
    data = json.loads(file.read_text())
    marker = Marker.from_data(data)
    assert marker.step == "release"
    assert marker.deadline == 1798001800
    assert len(marker.keep) == 2
    assert data.items() <= marker.to_data().items()


@pytest.mark.parametrize("file", WAITS, ids=lambda file: file.stem)
def test_a_wait_that_a_release_began_is_counted_on(file):
    drain = Drain.model_validate(drain_from_format_1(json.loads(file.read_text())))
    assert_opens_whole(file.read_text(), drain)

    record_waits(drain, [], drain.started_at + 1000)

    assert [wait.seconds for wait in drain.waits] == [940, 940]
