"""A drain of format 1 means the same in format 2."""

import copy
import json

from lastcall.drain.model.migration import drain_from_format_1
from lastcall.drain.model.record import Drain
from lastcall.drain.outcome import progress
from lastcall.drain.outcome.settling import summarise
from tests.support.formats import assert_opens_whole

BARE = {"instance_id": "i-1", "group": "g", "started_at": 0.5, "deadline": 900, "ceiling": 990}
OWNER = {
    "api_version": "apps/v1",
    "kind": "Deployment",
    "namespace": "a",
    "name": "web",
    "uid": "u",
}
BUSY = BARE | {
    "spot": True,
    "labelled_at": 3.5,
    "due_at": 2.5,
    "progress_at": 8.5,
    "forcing_pods": ["a/notebook"],
    "stopping": {"uid-old": "a/old"},
    "sessions": {"uid-notebook": "a/notebook"},
    "to_force": {"uid-notebook": "a/notebook"},
    "refusals": {"uid-web": "its budget"},
    "refusers": {"uid-web": {"title": "budget a/web", "is_budget": True}},
    "refused_since": {"uid-web": 7.5},
    "detached": ["uid-web"],
    "unlisted": {"uid-web": {"seen_at": 6.5, "taken_out": {"arn": [{"Id": "10.0.0.1"}]}}},
    "refused_means": {"uid-web": {"label": "a webhook undoes it"}},
    "exposures": {"uid-web": {"pod": "a/web-1", "lag_of": "a/web", "lag": 3.25, "stopping": True}},
    "workloads": {"a/web-1": "Deployment a/web"},
    "owners": {"Deployment a/web": OWNER},
}
STAGES = [
    {"at": 1, "text": "Stage leave-balancers: waiting for web"},
    {"at": 61, "text": "Stage sessions: waiting for a/notebook"},
]


def migrated(old):
    return Drain.model_validate(drain_from_format_1(copy.deepcopy(old)))


def test_no_value_is_lost():
    assert_opens_whole(json.dumps(BUSY), migrated(BUSY))


def test_one_pods_facts_come_together_in_its_entry():
    pods = migrated(BUSY).pods

    web = pods["uid-web"]
    assert web.refusal.since == 7.5
    assert web.refusal.by.is_budget
    assert web.unlisting.seen_at == 6.5
    assert web.may_be_detached
    assert web.is_to_stop
    assert web.owner.name == "web"
    assert web.ending is None
    assert pods["uid-notebook"].is_session
    assert pods["uid-notebook"].is_to_be_forced
    assert pods["uid-old"].ending == "stopped"


def test_the_other_fields_go_to_their_groups():
    drain = migrated(BUSY)

    assert drain.departure.has_fixed_end
    assert drain.closing.labelled_at == 3.5
    assert drain.progress.due_at == 2.5
    assert drain.timing.progress_at == 8.5
    assert drain.orders.forces("a/notebook")


def test_stages_that_only_the_timeline_names_become_waits():
    drain = migrated(BARE | {"timeline": STAGES, "released_at": 661})

    assert [(wait.stage, wait.seconds) for wait in drain.waits] == [
        ("leave-balancers", 60),
        ("sessions", 600),
    ]


def test_the_last_such_stage_of_an_open_drain_is_counted_on():
    drain = migrated(BARE | {"timeline": STAGES})

    progress.record_waits(drain, [], 661)

    assert [wait.seconds for wait in drain.waits] == [60, 600]


def test_a_release_that_recorded_no_disruptions_is_not_taken_to_have_had_none():
    hook = {"name": "lastcall", "heartbeat_timeout": 300, "heartbeat_at": 1}
    old = BARE | {"node": "n", "residents": [], "outcome": "clean", "hook": hook}

    assert summarise(migrated(old))["disruption_count"] is None
    hook["heard_by"] = "event"
    assert summarise(migrated(old))["disruption_count"] == 0
