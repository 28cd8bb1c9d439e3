"""This release reads, with no loss, what the gate and its drains stored in earlier releases."""

import json

from lastcall.events import WakeUp
from lastcall.messages import read_events, write_message
from tests.support.paths import FORMATS

STORED = json.loads((FORMATS / "gate/1.json").read_text())


def test_the_gates_message_opens_whole_and_can_travel_in_a_wake_up():
    (eviction,) = read_events(STORED["eviction"])
    wake_up = WakeUp(1.0, notices=(eviction,))
    written = json.loads(write_message(eviction))

    assert written["detail"].items() >= STORED["eviction"]["detail"].items()
    assert read_events(write_message(wake_up)) == [wake_up]
