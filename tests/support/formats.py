"""Compares a stored record with what this release has read from it."""

import json

from pydantic import BaseModel

from lastcall.aws.journal import serialise
from lastcall.drain.model.record import Drain


def assert_opens_whole(body, record):
    """Asserts that the record holds every stored value, in any field: format 2 moves fields."""
    assert _values(json.loads(body)) <= _values(json.loads(serialise(record)), with_keys=True)
    assert _unknown_fields(record) == []


def _values(value, *, with_keys=False):
    if isinstance(value, dict):
        value = [*value.values(), *(value if with_keys else ())]
    if isinstance(value, list):
        return set().union(*(_values(item, with_keys=with_keys) for item in value))
    return {value}


def _unknown_fields(value):
    if isinstance(value, BaseModel):
        return [*value.model_extra, *_unknown_fields(list(vars(value).values()))]
    if isinstance(value, dict):
        value = list(value.values())
    return (
        [name for item in value for name in _unknown_fields(item)]
        if isinstance(value, list)
        else []
    )


def assert_all_open_whole(items, records):
    """Asserts that the records, in any order, hold everything that the journal items stored."""
    assert len(records) == len(items)
    drains = [record for record in records if isinstance(record, Drain)]
    for item in items:
        body = json.loads(item["body"]["S"])
        key = body.get("instance_id"), body.get("started_at")
        if "deadline" in body:
            (drain,) = [drain for drain in drains if (drain.instance_id, drain.started_at) == key]
            assert_opens_whole(item["body"]["S"], drain)
        else:
            assert any(body.items() <= json.loads(serialise(record)).items() for record in records)
