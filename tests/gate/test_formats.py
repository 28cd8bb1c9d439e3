"""This release reads, with no loss, what the gate and its drains stored in earlier releases."""

import json
from pathlib import Path

from lastcall.events import WakeUp
from lastcall.messages import read_events, write_message
from tests.support import planes
from tests.support.formats import assert_all_open_whole

STORED = json.loads((Path(__file__).parents[1] / "stack/formats/gate/1.json").read_text())


@planes.MODEL
def test_the_gates_journal_items_open_whole(cluster):
    for item in STORED["journal"]:
        cluster.cloud.client("dynamodb").put_item(TableName="lastcall-Journal", Item=item)

    contents = cluster.journal.read_open()
    assert_all_open_whole(STORED["journal"], [*contents.drains, *contents.reminders])
    (ask,) = contents.drains[0].gate.asks.values()
    assert ask.is_retried
    assert ask.user == contents.drains[0].gate.user


def test_the_gates_message_opens_whole_and_can_travel_in_a_wake_up():
    (eviction,) = read_events(STORED["eviction"])
    wake_up = WakeUp(1.0, notices=(eviction,))
    written = json.loads(write_message(eviction))

    assert written["detail"].items() >= STORED["eviction"]["detail"].items()
    assert read_events(write_message(wake_up)) == [wake_up]
