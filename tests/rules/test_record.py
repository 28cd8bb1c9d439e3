"""The record opens whatever a later release puts in it, and each field has one writer."""

import ast
import json
from collections import defaultdict
from pathlib import Path

import lastcall
from lastcall.aws.journal import serialise
from lastcall.drain.model import record
from lastcall.drain.model.record import Drain
from tests.support.rules import Scene, pod

SOURCE = Path(lastcall.__file__).parent
MUTATORS = {"append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
RECORDS = {
    "drain": record.Drain,
    "hook": record.Hook,
    "known": record.Membership,
    "membership": record.Membership,
    "scan": record.Scan,
}


def test_words_that_only_a_newer_release_knows_are_kept():
    scene = Scene()
    scene.plan(pod())
    body = json.loads(serialise(scene.drain)) | {"stage": "teleport", "outcome": "splendid"}
    body["blockers"][0] |= {"stage": "teleport", "kind": "weather"}
    body["balancers"] = {"arn": {"name": "web", "kind": "gwlb", "state": "dozing", "seen_at": 1.0}}

    drain = Drain.model_validate_json(json.dumps(body))

    assert (drain.stage, drain.outcome) == ("teleport", "splendid")
    assert json.loads(serialise(drain)) == body


def written_fields(source):
    """Knows a record by the name of its variable, which is the same all through the code."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in MUTATORS:
            target = node.func.value
        elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            target = node.value if isinstance(node, ast.Subscript) else node
        else:
            continue
        if isinstance(target, ast.Attribute):
            owner = ast.unparse(target.value).rpartition(".")[2].lstrip("_")
            if owner in RECORDS and target.attr in RECORDS[owner].model_fields:
                yield f"{RECORDS[owner].__name__}.{target.attr}"


def test_every_way_of_writing_a_field_is_seen():
    source = "drain.a, drain.dead = x\ndrain.cut += x\ndrain.moving[x] = 1\nx.drain.forced.pop()"
    expected = {"Drain.dead", "Drain.cut", "Drain.moving", "Drain.forced"}
    assert set(written_fields(source + "\nx = drain.spot")) == expected


def test_each_field_has_one_module_that_writes_it():
    writers = defaultdict(set)
    for file in SOURCE.rglob("*.py"):
        for field in written_fields(file.read_text()):
            writers[field].add(str(file.relative_to(SOURCE)))

    assert len(writers) > 50
    assert {field: files for field, files in writers.items() if len(files) > 1} == {}
