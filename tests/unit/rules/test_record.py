"""The record opens whatever a later release puts in it, and each field has one writer."""

import ast
import json
import re
from collections import defaultdict
from pathlib import Path

import lastcall
from lastcall.aws.journal import serialise
from lastcall.drain.model import record
from lastcall.drain.model.pod_state import PodState
from lastcall.drain.model.record import Drain
from tests.support.rules import Scene, pod

SOURCE = Path(lastcall.__file__).parent
MUTATORS = {"append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
RECORDS = (
    *(record.Drain, record.Hook, record.Membership, record.Scan),
    *(record.InstanceFacts, record.Timing, record.Closing, record.Progress, record.Orders),
    PodState,
)


def test_words_that_only_a_newer_release_knows_are_kept():
    scene = Scene()
    scene.plan(pod())
    body = json.loads(serialise(scene.drain)) | {"stage": "teleport", "outcome": "splendid"}
    body["blockers"][0] |= {"stage": "teleport", "kind": "weather"}
    body["balancers"] = {"arn": {"name": "web", "kind": "gwlb", "state": "dozing", "seen_at": 1.0}}

    drain = Drain.model_validate_json(json.dumps(body))

    assert drain.stage == "teleport"
    assert drain.outcome == "splendid"
    assert json.loads(serialise(drain)) == body


def written_attributes(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in MUTATORS:
            target = node.func.value
        elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            target = node.value if isinstance(node, ast.Subscript) else node
        else:
            continue
        if isinstance(target, ast.Attribute):
            yield target


def records_behind(owner, classes):
    """Any variable may hold any record, unless its name is that of a class or ends one."""
    words = re.findall("[a-z]+", ast.unparse(owner).rpartition(".")[2].lower())
    if named := [kind for kind in RECORDS if kind.__name__.lower() in words[-1:]]:
        return named
    is_another = any(word == "self" or word in classes for word in words)
    return () if is_another else RECORDS


def test_each_field_has_one_module_that_writes_it():
    trees = {file: ast.parse(file.read_text()) for file in SOURCE.rglob("*.py")}
    classes = {
        re.findall("[A-Z][^A-Z]*", node.name)[-1].lower()
        for tree in trees.values()
        for node in tree.body
        if isinstance(node, ast.ClassDef)
    }
    writers = defaultdict(set)
    for file, tree in trees.items():
        for target in written_attributes(tree):
            for kind in records_behind(target.value, classes):
                if target.attr in kind.model_fields:
                    writers[f"{kind.__name__}.{target.attr}"].add(str(file.relative_to(SOURCE)))

    assert len(writers) > 50
    assert {field: files for field, files in writers.items() if len(files) > 1} == {}
