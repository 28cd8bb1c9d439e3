"""This release reads, with no loss, what the gate and its drains stored in earlier releases."""

import json

from tests.support.formats import assert_all_open_whole
from tests.support.paths import FORMATS

STORED = json.loads((FORMATS / "gate/1.json").read_text())


def test_the_gates_journal_items_open_whole(cluster):
    for item in STORED["journal"]:
        cluster.cloud.client("dynamodb").put_item(TableName="lastcall-Journal", Item=item)

    contents = cluster.journal.read_open()
    assert_all_open_whole(STORED["journal"], [*contents.drains, *contents.reminders])
    (ask,) = contents.drains[0].gate.asks.values()
    assert ask.is_retried
    assert ask.user == contents.drains[0].gate.user
