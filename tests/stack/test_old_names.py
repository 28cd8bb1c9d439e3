"""A program that was written against an earlier release still imports, and still runs."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from lastcall.drain.observed import Observation
from lastcall.old_names import OLD_NAMES
from tests.support.api import arguments
from tests.support.rules import NOW, OPEN_NODE, Scene, pod

RELEASES = sorted((Path(__file__).parent / "releases").glob("*.txt"))


def resolve(path):
    module, _, names = path.partition(":")
    thing = import_module(module)
    for name in filter(None, names.split(".")):
        thing = getattr(thing, name)
    return thing


def positional(names):
    return [name.rstrip("=") for name in (names[: names.index("*")] if "*" in names else names)]


def takes_the_same_calls(old, new):
    required = {name for name in new if not name.endswith("=") and name != "*"}
    return (
        positional(new)[: len(positional(old))] == positional(old)
        and {name.rstrip("=") for name in old} - {"*"} <= {name.rstrip("=") for name in new}
        and required <= set(old)
    )


def fault_of(line):
    path, callable_, listed = line.partition("(")
    try:
        now = arguments(resolve(path))
    except (ImportError, AttributeError) as error:
        return f"{line}: {error}"
    old = list(filter(None, listed.rstrip(")").split(",")))
    if callable_ and (now is None or not takes_the_same_calls(old, now)):
        return f"{line} now takes {now}"
    return None


@pytest.mark.parametrize("release", RELEASES, ids=lambda file: file.stem)
def test_everything_that_a_release_had_imports_and_takes_its_arguments(release):
    lines = release.read_text().splitlines()
    assert len(lines) > 1000
    assert list(filter(None, map(fault_of, lines))) == []


@pytest.mark.parametrize(
    "line",
    [
        "lastcall.nowhere",
        "lastcall.clock:nothing",
        "lastcall.clock:parse_time()",
        "lastcall.clock:parse_time(value)",
        "lastcall.clock:parse_time(text=)",
        "lastcall.clock:parse_time(text,*,zone=)",
    ],
)
def test_a_lost_name_or_a_changed_argument_is_noticed(line):
    assert fault_of(line)


def test_the_table_lists_only_names_that_a_release_had():
    released = {line.partition("(")[0] for file in RELEASES for line in file.read_text().split()}
    of_instances = {name for name in OLD_NAMES if "." in name.partition(":")[2]}
    assert OLD_NAMES.keys() - of_instances - released == set()


def test_an_old_module_is_the_new_one_so_that_patching_it_works():
    assert import_module("lastcall.intake") is import_module("lastcall.reconcile.intake")


def test_each_old_name_imports_in_a_new_process_that_began_with_the_function():
    modules = [name.partition(":") for name in OLD_NAMES]
    lines = [
        f"from {m} import {n.partition('.')[0]}" if n else f"import {m}" for m, _, n in modules
    ]
    program = "import sys, lastcall.app\nassert 'lastcall.compat' not in sys.modules\n"
    subprocess.run([sys.executable, "-c", program + "\n".join(lines)], check=True)


def test_a_program_that_makes_its_own_passes_is_never_told_to_look_again_at_once():
    scene, decide = Scene(), resolve("lastcall.drain.decide:decide")
    resolve("lastcall.drain.closing:closed")(scene.drain, NOW, labelled=True)
    seen = Observation(OPEN_NODE, (pod("session", None),), volumes=())
    assert decide(scene.drain, seen, scene.settings, NOW).next_look > NOW
