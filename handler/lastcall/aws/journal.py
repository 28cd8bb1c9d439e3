"""DynamoDB: the journal of open and finished drains. docs/formats.md gives the format."""

import gzip
import hashlib
import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from lastcall.aws.session import Aws, calling
from lastcall.clock import format_time
from lastcall.drain.model.migration import drain_from_format_1
from lastcall.drain.model.record import Drain, Leftover, Parked
from lastcall.drain.model.reminders import KINDS, Reminder
from lastcall.drain.model.stored import Stored
from lastcall.errors import ApiError, ConflictError, ThrottledError
from lastcall.events import read_hint, write_eviction
from lastcall.notices import Eviction
from lastcall.settings import Settings

if TYPE_CHECKING:
    from mypy_boto3_dynamodb import DynamoDBClient

FORMAT = 2  # Of a drain. The other items are the same as in format 1, and say 1.
_DAY = 24 * 3600
_KEEP_DRAINS = 30 * _DAY
_KEEP_PARKED = 400 * _DAY
_KEEP_HINTS = _DAY
_ONE_HINT_EACH = 4  # Seconds. kured asks again with no pause, and kubectl after 5.
_COMPRESS_OVER = 8 * 1024  # Each pass reads all open drains, and a page holds 1 MB.

Item = dict[str, Any]

_UNREADABLE = (KeyError, ValueError, TypeError, AttributeError, OSError, EOFError, zlib.error)


@dataclass
class Contents:
    drains: list[Drain] = field(default_factory=list)
    parked: list[Parked] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)  # Instance id -> why.
    bodies: dict[str, str] = field(default_factory=dict)  # Of the drains, as they are stored.
    leftovers: list[Leftover] = field(default_factory=list)
    reminders: list[Reminder] = field(default_factory=list)


class Journal:
    def __init__(self, aws: Aws, settings: Settings) -> None:
        self._aws = aws
        self._table = settings.table_name
        self._open = f"open#{settings.cluster_name}"
        self._done = f"done#{settings.cluster_name}"
        self._hints = f"hints#{settings.cluster_name}"  # IAM lets the gate write only here.

    @property
    def _client(self) -> "DynamoDBClient":
        client: DynamoDBClient = self._aws.client("dynamodb")
        return client

    def read_open(self, known: Mapping[str, tuple[str, Drain]] | None = None) -> Contents:
        """Reads all that is open. One record that cannot be read hides no other.

        `known` has a body and a drain by instance id. While that body is stored, it is not parsed.
        """
        contents = Contents()
        for item in self._query(self._open):
            kind, _, instance_id = item["sk"]["S"].partition("#")
            try:
                if kind == "drain":
                    body, drain = (known or {}).get(instance_id, ("", None))
                    is_known = drain and str(drain.revision) == item["revision"]["N"]
                    if not (drain and is_known and body == _body(item)):
                        body, drain = _body(item), _drain(item)
                    contents.drains.append(drain)
                    contents.bodies[instance_id] = body
                elif kind == "parked":
                    contents.parked.append(Parked.model_validate_json(_body(item)))
                elif kind == "leftover":
                    contents.leftovers.append(Leftover.model_validate_json(_body(item)))
                elif kind in KINDS:
                    contents.reminders.append(KINDS[kind].model_validate_json(_body(item)))
            except _UNREADABLE as error:
                # A reminder that cannot be read must not pass for its instance's drain.
                key = item["sk"]["S"] if kind in KINDS else instance_id
                contents.unreadable[key] = _first_line(error)
        return contents

    def read_reminders(self, keys: Mapping[type[Reminder], str]) -> list[Reminder]:
        """Those of them that exist, in one call. It is the only read that the gate may make."""
        wanted = [_key(self._open, f"{kind.KIND}#{key}") for kind, key in keys.items()]
        with calling("dynamodb:BatchGetItem"):
            reply = self._client.batch_get_item(
                RequestItems={self._table: {"Keys": wanted, "ConsistentRead": True}}
            )
        if reply.get("UnprocessedKeys"):
            raise ThrottledError("dynamodb:BatchGetItem", "some items were not read")
        items: list[Item] = reply["Responses"].get(self._table, [])
        return [
            KINDS[item["sk"]["S"].partition("#")[0]].model_validate_json(_body(item))
            for item in items
        ]

    def read_finished(
        self, skipped: Callable[[str], object] = lambda why: None, since: float | None = None
    ) -> Iterator[Drain]:
        """Newest first. `skipped` is told of each record that cannot be read.

        `since` goes by the end, which a record's expiry gives. Its key has only the start.
        """
        expiry = None if since is None else int(since + _KEEP_DRAINS)
        for item in self._query(self._done, newest_first=True, expires_from=expiry):
            try:
                drain = _drain(item)
            except _UNREADABLE as error:
                skipped(_first_line(error))
            else:
                yield drain

    def read_again(self, drain: Drain) -> Drain | None:
        """The same drain as it is now, whether open or finished."""
        for partition, key in (
            (self._open, f"drain#{drain.instance_id}"),
            (self._done, _done_key(drain.instance_id, drain.started_at)),
        ):
            with calling("dynamodb:GetItem"):
                reply = self._client.get_item(
                    TableName=self._table,
                    Key=_key(partition, key),
                    ConsistentRead=True,
                )
            try:
                found = _drain(reply["Item"]) if "Item" in reply else None
            except _UNREADABLE as error:
                raise ApiError("reading the drain's record", _first_line(error)) from error
            if found and found.started_at == drain.started_at:
                return found
        return None

    def find_finished(self, instance_id: str, started_at: float) -> Drain | None:
        """Finds a drain in the history by a query, the only read that the function may make."""
        with calling("dynamodb:Query"):
            reply = self._client.query(
                TableName=self._table,
                KeyConditionExpression="pk = :pk AND sk = :sk",
                ExpressionAttributeValues={
                    ":pk": {"S": self._done},
                    ":sk": {"S": _done_key(instance_id, started_at)},
                },
                ConsistentRead=True,
            )
        try:
            return next(map(_drain, reply["Items"]), None)
        except _UNREADABLE:
            return None

    def save(self, drain: Drain) -> None:
        """Stores it. Raises ConflictError if the record changed since it was read."""
        item = _drain_item(self._open, f"drain#{drain.instance_id}", drain, drain.revision + 1)
        self._put(item, **_unchanged(drain))
        drain.revision += 1

    def save_over(self, released: Drain, drain: Drain) -> None:
        """Saves a new drain in the place of the same instance's last one."""
        self.add_to_history(released)
        drain.revision = released.revision
        self.save(drain)

    def finish(self, drain: Drain) -> None:
        """Moves a drain to the history. A crash between the two writes only repeats the first."""
        self.add_to_history(drain)
        self._delete(f"drain#{drain.instance_id}", **_unchanged(drain))

    def add_to_history(self, drain: Drain) -> None:
        self._put(
            _drain_item(
                self._done, _done_key(drain.instance_id, drain.started_at), drain, drain.revision
            )
        )

    def park(self, parked: Parked) -> None:
        key = f"parked#{parked.instance_id}"
        self._put(_item(self._open, key, parked, parked.parked_at + _KEEP_PARKED))

    def unpark(self, instance_id: str) -> None:
        self._delete(f"parked#{instance_id}")

    def add_leftover(self, leftover: Leftover) -> None:
        key = f"leftover#{leftover.instance_id}"
        self._put(_item(self._open, key, leftover, leftover.released_at + _KEEP_PARKED))

    def remove_leftover(self, instance_id: str) -> None:
        self._delete(f"leftover#{instance_id}")

    def keep(self, reminder: Reminder) -> None:
        key = f"{reminder.KIND}#{reminder.key}"
        self._put(_item(self._open, key, reminder, reminder.expires_at))

    def drop(self, reminder: Reminder) -> None:
        self._delete(f"{reminder.KIND}#{reminder.key}")

    def leave_hint(self, hint: Eviction) -> None:
        """Stores a hint for the next pass, in place of an equal one of a moment ago."""
        digest = hashlib.sha256(repr(replace(hint, asked_at=0)).encode()).hexdigest()
        item = _key(self._hints, f"{int(hint.asked_at // _ONE_HINT_EACH)}#{digest[:32]}")
        item["expires_at"] = {"N": str(int(hint.asked_at + _KEEP_HINTS))}
        self._put(item | {"body": {"S": write_eviction(hint)}})

    def try_leaving_hint(self) -> None:
        """Raises if a hint could not be stored. The condition fails, so nothing is written."""
        with suppress(ConflictError):
            self._put(_key(self._hints, "probe"), ConditionExpression="attribute_exists(pk)")

    def read_hints(self, most: int) -> dict[str, Eviction | None]:
        """The oldest hints, by their keys. None stands for one that cannot be read."""
        items = islice(self._query(self._hints), most)
        return {item["sk"]["S"]: read_hint(item.get("body", {}).get("S", "")) for item in items}

    def drop_hints(self, keys: Sequence[str]) -> None:
        """Removes up to 25 hints. One that DynamoDB passes over is read again, which is safe."""
        requests: list[Any] = [{"DeleteRequest": {"Key": _key(self._hints, key)}} for key in keys]
        with calling("dynamodb:BatchWriteItem"):
            self._client.batch_write_item(RequestItems={self._table: requests})

    def _put(self, item: Item, **condition: Any) -> None:
        with calling("dynamodb:PutItem"):
            self._client.put_item(TableName=self._table, Item=item, **condition)

    def _delete(self, key: str, **condition: Any) -> None:
        with calling("dynamodb:DeleteItem"):
            self._client.delete_item(TableName=self._table, Key=_key(self._open, key), **condition)

    def _query(
        self, partition: str, *, newest_first: bool = False, expires_from: int | None = None
    ) -> Iterator[Item]:
        values: Item = {":pk": {"S": partition}}
        chosen: Item = {}
        if expires_from is not None:
            values[":from"] = {"N": str(expires_from)}
            chosen = {"FilterExpression": "expires_at >= :from"}
        with calling("dynamodb:Query"):
            for page in self._client.get_paginator("query").paginate(
                TableName=self._table,
                KeyConditionExpression="pk = :pk",
                ExpressionAttributeValues=values,
                ConsistentRead=True,
                ScanIndexForward=not newest_first,
                **chosen,
            ):
                yield from page["Items"]


def serialise(record: Stored) -> str:
    return record.model_dump_json(exclude_defaults=True, exclude={"revision"})


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _done_key(instance_id: str, started_at: float) -> str:
    return f"{format_time(started_at)}#{instance_id}"


def _key(partition: str, key: str) -> Item:
    return {"pk": {"S": partition}, "sk": {"S": key}}


def _item(partition: str, key: str, record: Stored, expires_at: float) -> Item:
    body = serialise(record)
    stored = {"S": body} if len(body) <= _COMPRESS_OVER else {"B": gzip.compress(body.encode(), 3)}
    return _key(partition, key) | {
        "format": {"N": str(FORMAT if isinstance(record, Drain) else 1)},
        "expires_at": {"N": str(int(expires_at))},
        "body": stored,
    }


def _drain_item(partition: str, key: str, drain: Drain, revision: int) -> Item:
    item = _item(partition, key, drain, (drain.released_at or drain.ceiling) + _KEEP_DRAINS)
    # Copies, for people who read the table in the AWS console.
    shown = {"node": drain.node, "stage": drain.stage, "outcome": drain.outcome}
    item |= {name: {"S": str(value)} for name, value in shown.items() if value}
    return item | {"revision": {"N": str(revision)}}


def _body(item: Item) -> str:
    version = int(item["format"]["N"])
    if version > FORMAT:
        raise ValueError(f"its format is {version}, and this release reads up to {FORMAT}")
    body = item["body"]
    return str(body["S"]) if "S" in body else gzip.decompress(body["B"]).decode()


def _drain(item: Item) -> Drain:
    if item["format"]["N"] == "1":
        drain = Drain.model_validate(drain_from_format_1(json.loads(_body(item))))
    else:
        drain = Drain.model_validate_json(_body(item))
    drain.revision = int(item["revision"]["N"])
    return drain


def _unchanged(drain: Drain) -> dict[str, Any]:
    if drain.revision == 0:
        return {"ConditionExpression": "attribute_not_exists(pk)"}
    return {
        "ConditionExpression": "revision = :revision",
        "ExpressionAttributeValues": {":revision": {"N": str(drain.revision)}},
    }
