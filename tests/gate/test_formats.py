"""What the gate and its drains have stored opens, whole, in this release."""

import json
from pathlib import Path

from lastcall.aws.journal import serialise
from lastcall.events import WakeUp, read_events, write_eviction, write_wake_up
from tests.support import planes

STORED = json.loads((Path(__file__).parents[1] / "stack/formats/gate/1.json").read_text())


def by_key(body):
    return body["key"]


@planes.MODEL
def test_its_journal_items_open_whole(cluster):
    for item in STORED["journal"]:
        cluster.cloud.client("dynamodb").put_item(TableName="lastcall-Journal", Item=item)

    contents = cluster.journal.read_open()
    stored = {item["body"]["S"] for item in STORED["journal"]}
    (drain,) = contents.drains
    (drains_body,) = [body for body in stored if "timeline" in body]
    expected = json.loads(drains_body)
    (key,) = expected["gate"].pop("asked")
    ask = {"user": drain.gate.user, "first_at": drain.gate.since, "is_retried": True}
    expected["gate"]["asks"] = {key: ask}

    assert json.loads(serialise(drain)) == expected
    assert not drain.gate.model_extra
    assert sorted(map(json.loads, map(serialise, contents.reminders)), key=by_key) == sorted(
        map(json.loads, stored - {drains_body}), key=by_key
    )


def test_its_message_opens_whole_and_can_travel_in_a_wake_up():
    (eviction,) = read_events(STORED["eviction"])
    wake_up = WakeUp(1.0, notices=(eviction,))
    written = json.loads(write_eviction(eviction))

    assert written["detail"].items() >= STORED["eviction"]["detail"].items()
    assert read_events(write_wake_up(wake_up)) == [wake_up]
