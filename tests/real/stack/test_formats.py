"""This release reads, with no loss, what each earlier release stored."""

import json

import pytest

from lastcall.drain.model.pod_state import PodState
from lastcall.drain.model.record import Drain
from lastcall.drain.model.reminders import Parked
from lastcall.events import Maintenance, Rebalance, WakeUp
from lastcall.messages import read_events, write_message
from tests.support.formats import assert_all_open_whole
from tests.support.paths import FORMATS
from tests.support.scenes.stack_formats import stored as stored
from tests.support.shop import Shop

EARLY = sorted((FORMATS / "early").glob("*.json"))
TABLE = "lastcall-Journal"


def test_journal_records_open_whole(cluster, stored):
    for item in stored["journal"]:
        cluster.cloud.client("dynamodb").put_item(TableName=TABLE, Item=item)

    contents = cluster.journal.read_open()
    records = [*contents.drains, *contents.reminders, *cluster.finished_drains()]

    assert_all_open_whole(stored["journal"], records)


@pytest.mark.parametrize("file", EARLY, ids=lambda file: f"format {file.stem}")
def test_early_drains_reminders_and_their_messages_open_whole(cluster, file):
    stored = json.loads(file.read_text())
    for item in stored["journal"]:
        cluster.cloud.client("dynamodb").put_item(TableName=TABLE, Item=item)

    contents = cluster.journal.read_open()
    records = [*contents.drains, *contents.reminders]

    assert_all_open_whole(stored["journal"], records)
    assert json.loads(write_message(*read_events(stored["command"]))) == stored["command"]
    # A maintenance notice is only a reason to ask EC2, which gives the event's code and times.
    instance = "i-0123456789abcdef0"
    notices = Maintenance(instance, "arn"), Rebalance(instance, 1798000000)
    assert read_events(stored["wake_up"]) == [WakeUp(1798000000, notices=notices)]


def test_marks_on_a_node_can_be_taken_off(cluster, stored):
    cluster.patch_node(stored["node"])
    now = cluster.clock.now()
    instance = cluster.leaving.id
    parked = {"instance_id": instance, "node": cluster.node, "parked_at": now}
    cluster.journal.keep(Parked(key=instance, expires_at=now + 3600, **parked))
    assert cluster.marks() == {"cordon", "taint", "label"}

    cluster.run_for("65s")

    assert cluster.marks() == set()


def test_a_deploy_in_mid_drain_keeps_the_deadline_and_another_releases_fields(cluster):
    shop = Shop(cluster)
    cluster.begin()
    record = cluster.record()
    record.from_a_newer_release = "kept"
    cluster.journal.save(record)

    cluster.stack.variables["LASTCALL_MAX_HOLD"] = "1s"
    cluster.function.stop()

    finished = shop.assert_drained_safely()
    assert finished.deadline == record.deadline
    assert finished.from_a_newer_release == "kept"


def test_a_record_too_large_for_an_item_is_compressed(cluster):
    pods = {f"{number:036}": PodState(pod=f"shop/{'x' * 200}-{number}") for number in range(2000)}
    drain = Drain(instance_id="i-1", group="g", started_at=1, deadline=2, ceiling=2, pods=pods)

    cluster.journal.save(drain)

    assert cluster.open_drains() == [drain]
