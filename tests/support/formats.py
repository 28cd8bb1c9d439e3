"""Compares a stored record with what this release has read from it."""

import json

from pydantic import BaseModel

from lastcall.aws.journal import serialise
from lastcall.drain.model.record import Drain


def assert_opens_whole(body, record):
    """Format 2 moves a drain's fields, so each stored value must be found somewhere in it."""
    assert _values(json.loads(body)) <= _values(json.loads(serialise(record)), with_keys=True)
    assert _unknown_fields(record) == []


def _values(value, *, with_keys=False):
    if isinstance(value, dict):
        value = [*value.values(), *(value if with_keys else ())]
    if isinstance(value, list):
        return set().union(*(_values(each, with_keys=with_keys) for each in value))
    return {value}


def _unknown_fields(value):
    if isinstance(value, BaseModel):
        return [*value.model_extra, *_unknown_fields(list(vars(value).values()))]
    if isinstance(value, dict):
        value = list(value.values())
    return (
        [name for each in value for name in _unknown_fields(each)]
        if isinstance(value, list)
        else []
    )


def assert_all_open_whole(items, records):
    """Takes journal items, and the records that were read from them in any order."""
    assert len(records) == len(items)
    drains = [one for one in records if isinstance(one, Drain)]
    for item in items:
        body = json.loads(item["body"]["S"])
        key = body.get("instance_id"), body.get("started_at")
        if "deadline" in body:
            (drain,) = [one for one in drains if (one.instance_id, one.started_at) == key]
            assert_opens_whole(item["body"]["S"], drain)
        else:
            assert body in [json.loads(serialise(one)) for one in records]
