"""DynamoDB: the journal of open and finished drains. docs/formats.md gives the format."""

import gzip
import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from lastcall.aws.session import Aws, call, items
from lastcall.clock import format_time
from lastcall.drain.model.migration import drain_from_format_1
from lastcall.drain.model.record import Drain
from lastcall.drain.model.reminders import KINDS, Reminder
from lastcall.drain.model.words import Stored
from lastcall.durations import DAY
from lastcall.errors import ApiError, ConflictError, ThrottledError
from lastcall.events import Event, Eviction
from lastcall.messages import read_events, write_message
from lastcall.settings import Settings
from lastcall.text import digest
from lastcall.type_aliases import Json

FORMAT = 2  # Of a drain. The other items have not changed since format 1, so they say 1.
_KEEP_DRAINS = 30 * DAY
_KEEP_HINTS = DAY
_ONE_HINT_EACH = 4  # Seconds. kured asks again with no pause, and kubectl after 5.
_COMPRESS_OVER = 8 * 1024  # Each pass reads all open drains, and a page holds 1 MB.


_UNREADABLE = (KeyError, ValueError, TypeError, AttributeError, OSError, EOFError, zlib.error)


@dataclass
class Contents:
    """The journal's open drains, and the other items that passes keep beside them."""

    drains: list[Drain] = field(default_factory=list)
    reminders: list[Reminder] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)  # Why, by instance id or item key.
    bodies: dict[str, str] = field(default_factory=dict)  # Each drain's JSON, as it is stored.


class Journal:
    """One cluster's items in DynamoDB: its drains, and the evictions that the gate reports."""

    def __init__(self, aws: Aws, settings: Settings) -> None:
        self._aws = aws
        self._table = settings.table_name
        cluster = settings.cluster_name
        self._open = f"open#{cluster}"
        self._done = f"done#{cluster}"
        self._hints = f"hints#{cluster}"  # IAM lets the gate write only here.

    def read_open(self, parsed: Mapping[tuple[str, int], Drain] | None = None) -> Contents:
        """Reads the open drains and the reminders. An unreadable item hides no other item.

        `parsed` has drains by their stored body and revision, which saves parsing them again.
        """
        contents = Contents()
        for item in self._query(self._open):
            kind, _, key = item["sk"]["S"].partition("#")
            try:
                if kind == "drain":
                    body = contents.bodies[key] = _body(item)
                    known = (parsed or {}).get((body, int(item["revision"]["N"])))
                    contents.drains.append(known or _drain(item))
                elif kind in KINDS:
                    contents.reminders.append(_reminder(item))
            except _UNREADABLE as error:
                # An unreadable reminder must not be taken for its instance's drain.
                contents.unreadable[key if kind == "drain" else f"{kind}#{key}"] = _first_line(
                    error
                )
        return contents

    def read_reminders(self, keys: Mapping[type[Reminder], str]) -> list[Reminder]:
        """Reads these reminders, if they exist. It is the only read that the gate's role allows."""
        wanted = [_key(self._open, f"{kind.KIND}#{key}") for kind, key in keys.items()]
        request = {self._table: {"Keys": wanted, "ConsistentRead": True}}
        reply = call(self._aws, "dynamodb:BatchGetItem", RequestItems=request)
        if reply.get("UnprocessedKeys"):
            raise ThrottledError("dynamodb:BatchGetItem", "some items were not read")
        return list(map(_reminder, reply["Responses"].get(self._table, ())))

    def read_finished(
        self, skipped: Callable[[str], object] = lambda why: None, since: float | None = None
    ) -> Iterator[Drain]:
        """The finished drains, newest first. `skipped` is called for each unreadable record.

        `since` is compared with each drain's end. Only a record's expiry gives that time, because
        its key has the start.
        """
        for item in self._query(self._done, expires_from=(since or 0) + _KEEP_DRAINS):
            try:
                yield _drain(item)
            except _UNREADABLE as error:
                skipped(_first_line(error))

    def read_again(self, drain: Drain) -> Drain | None:
        """The drain's record as it is now, whether open or finished. None if there is none."""
        stored = chain(
            self._query(self._open, f"drain#{drain.instance_id}"),
            self._query(self._done, _done_key(drain.instance_id, drain.started_at)),
        )
        try:
            return next(
                (new for new in map(_drain, stored) if new.started_at == drain.started_at), None
            )
        except _UNREADABLE as error:
            raise ApiError("reading the drain's record", _first_line(error)) from error

    def find_finished(self, instance_id: str, started_at: float) -> Drain | None:
        """A finished drain's record. None if it is missing or unreadable."""
        with suppress(*_UNREADABLE):
            return next(
                map(_drain, self._query(self._done, _done_key(instance_id, started_at))), None
            )
        return None

    def save(self, drain: Drain) -> None:
        """Stores an open drain. Raises ConflictError if its record changed since it was read."""
        item = _drain_item(self._open, f"drain#{drain.instance_id}", drain, drain.revision + 1)
        self._write("PutItem", Item=item, **_unchanged(drain))
        drain.revision += 1

    def finish(self, drain: Drain) -> None:
        """Moves a drain to the history. A crash between the two writes only repeats the first."""
        self.add_to_history(drain)
        key = _key(self._open, f"drain#{drain.instance_id}")
        self._write("DeleteItem", Key=key, **_unchanged(drain))

    def add_to_history(self, drain: Drain) -> None:
        key = _done_key(drain.instance_id, drain.started_at)
        self._write("PutItem", Item=_drain_item(self._done, key, drain, drain.revision))

    def keep(self, reminder: Reminder) -> None:
        key = f"{reminder.KIND}#{reminder.key}"
        self._write("PutItem", Item=_item(self._open, key, reminder, reminder.expires_at))

    def drop(self, reminder: Reminder) -> None:
        self._write("DeleteItem", Key=_key(self._open, f"{reminder.KIND}#{reminder.key}"))

    def leave_hint(self, hint: Eviction) -> None:
        """Stores a hint of the gate for the next pass.

        It replaces an equal hint of a moment ago.
        """
        content = digest(repr(replace(hint, asked_at=0)), 32)
        item = _key(self._hints, f"{int(hint.asked_at // _ONE_HINT_EACH)}#{content}")
        item["expires_at"] = {"N": str(int(hint.asked_at + _KEEP_HINTS))}
        self._write("PutItem", Item=item | {"body": {"S": write_message(hint)}})

    def try_leaving_hint(self) -> None:
        """Raises if the gate could not store its report of an eviction. Nothing is written."""
        with suppress(ConflictError):
            probe = _key(self._hints, "probe")
            self._write("PutItem", Item=probe, ConditionExpression="attribute_exists(pk)")

    def read_hints(self, most: int) -> dict[str, Event]:
        """The oldest evictions that the gate has reported, by their keys in the table.

        A value that is not an `Eviction` could not be read.
        """
        return {
            item["sk"]["S"]: read_events(item.get("body", {}).get("S"))[0]
            for item in islice(self._query(self._hints), most)
        }

    def drop_hints(self, keys: Sequence[str]) -> None:
        """Deletes up to 25 of the gate's eviction reports.

        A report that DynamoDB skips is read again by the next pass, which is safe.
        """
        requests = [{"DeleteRequest": {"Key": _key(self._hints, key)}} for key in keys]
        call(self._aws, "dynamodb:BatchWriteItem", RequestItems={self._table: requests})

    def _write(self, operation: str, **params: object) -> None:
        call(self._aws, f"dynamodb:{operation}", TableName=self._table, **params)

    def _query(self, partition: str, key: str = "", expires_from: float = 0) -> Iterator[Json]:
        """A partition's items, or the one with this key. The history comes newest first."""
        values = {":pk": {"S": partition}}
        params = {"KeyConditionExpression": "pk = :pk"}
        if key:
            values[":sk"] = {"S": key}
            params["KeyConditionExpression"] += " AND sk = :sk"
        if expires_from:
            values[":from"] = {"N": str(int(expires_from))}
            params["FilterExpression"] = "expires_at >= :from"
        return items(
            self._aws,
            "dynamodb:Query",
            "Items",
            TableName=self._table,
            ExpressionAttributeValues=values,
            ConsistentRead=True,
            ScanIndexForward=partition != self._done,
            **params,
        )


def serialise(record: Stored) -> str:
    """A record's JSON, as the journal stores it."""
    return record.model_dump_json(exclude_defaults=True, exclude={"revision"})


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _done_key(instance_id: str, started_at: float) -> str:
    return f"{format_time(started_at)}#{instance_id}"


def _key(partition: str, key: str) -> Json:
    return {"pk": {"S": partition}, "sk": {"S": key}}


def _item(partition: str, key: str, record: Stored, expires_at: float) -> Json:
    body = serialise(record)
    stored = {"S": body} if len(body) <= _COMPRESS_OVER else {"B": gzip.compress(body.encode(), 3)}
    return _key(partition, key) | {
        "format": {"N": str(FORMAT if isinstance(record, Drain) else 1)},
        "expires_at": {"N": str(int(expires_at))},
        "body": stored,
    }


def _drain_item(partition: str, key: str, drain: Drain, revision: int) -> Json:
    item = _item(partition, key, drain, (drain.released_at or drain.ceiling) + _KEEP_DRAINS)
    # Copies, for people who read the table in the AWS console.
    shown = {"node": drain.node, "stage": drain.stage, "outcome": drain.outcome}
    item |= {name: {"S": str(value)} for name, value in shown.items() if value}
    return item | {"revision": {"N": str(revision)}}


def _body(item: Json) -> str:
    version = int(item["format"]["N"])
    if version > FORMAT:
        raise ValueError(f"its format is {version}, and this release reads up to {FORMAT}")
    body = item["body"]
    return str(body["S"]) if "S" in body else gzip.decompress(body["B"]).decode()


def _drain(item: Json) -> Drain:
    if item["format"]["N"] == "1":
        drain = Drain.model_validate(drain_from_format_1(json.loads(_body(item))))
    else:
        drain = Drain.model_validate_json(_body(item))
    drain.revision = int(item["revision"]["N"])
    return drain


def _reminder(item: Json) -> Reminder:
    """Parses a journal item that is not a drain.

    Up to release 0.3.0, some kinds had their key and expiry only as DynamoDB attributes.
    """
    kind, _, key = item["sk"]["S"].partition("#")
    fields = {"key": key, "expires_at": item["expires_at"]["N"], **json.loads(_body(item))}
    return KINDS[kind].model_validate(fields)


def _unchanged(drain: Drain) -> Json:
    """The DynamoDB condition that the stored drain is still the one that was read."""
    if drain.revision == 0:
        return {"ConditionExpression": "attribute_not_exists(pk)"}
    return {
        "ConditionExpression": "revision = :revision",
        "ExpressionAttributeValues": {":revision": {"N": str(drain.revision)}},
    }
