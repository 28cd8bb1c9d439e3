"""Finds the fewest changes that close a workload's gaps, by playing its drain with them."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

from lastcall.drain.model.words import DisruptionKind as Kind
from lastcall.kube.client import Json
from lastcall.settings import Settings
from lastcall_cli.check import changes
from lastcall_cli.check.app import App
from lastcall_cli.check.changes import Change
from lastcall_cli.check.inventory import Inventory
from lastcall_cli.check.kinds import API_VERSIONS, Key

_MOST_CHANGES = 4
ACCEPTABLE = {Kind.LAST_REPLICA, Kind.UNCOVERED_LAG, Kind.DIED_SERVING}

GapsOf = Callable[[App], Set[str]]


@dataclass(frozen=True)
class Remedy:
    steps: Sequence[str]
    patches: Sequence[Json]  # One for each object to change. Each names its object.
    accepts: bool = False  # It closes nothing, or not all.


def fewest_changes(
    app: App, gaps: Set[str], gaps_of: GapsOf, settings: Settings
) -> tuple[list[Change], bool] | None:
    """The changes, and whether they end in accepting a gap, which is the last resort."""
    level: list[tuple[list[Change], App, Set[str]]] = [([], app, gaps)]
    tried: set[frozenset[str]] = set()
    accepting = None
    for _ in range(_MOST_CHANGES):
        deeper = []
        for made, changed, left in level:
            if accepting is None and left <= ACCEPTABLE:
                accepting = [*made, changes.acceptance(changed, left)], True
            for change in changes.proposals(changed, left, settings):
                texts = frozenset(step.text for step in (*made, change))
                if texts not in tried:
                    tried.add(texts)
                    if not (then_left := gaps_of(change.app)):
                        return [*made, change], False
                    deeper.append(([*made, change], change.app, then_left))
        level = deeper
    return accepting


def remedy_of(app: App, made: Sequence[Change], inventory: Inventory, *, accepts: bool) -> Remedy:
    """A patch of the pod template restarts the pods, so one that may lose data gets none."""
    patches: dict[Key | None, Json] = {}
    steps = [change.text for change in made]
    is_risky = app.spec.may_lose_data and any(change.restarts for change in made)
    if is_risky:
        steps.append("A change to its pod template restarts it without its data. A waiver does not")
    for change in made:
        if change.patch is not None and not (is_risky and change.restarts):
            so_far = patches.get(change.target) or _naming(change.target, inventory)
            patches[change.target] = _merged(so_far, change.patch)
    return Remedy(steps, list(patches.values()), accepts)


def _naming(key: Key | None, inventory: Inventory) -> Json:
    if key is None:
        return {}
    where = {} if key in inventory.without_namespace else {"namespace": key.namespace}
    metadata = {"name": key.name, **where}
    return {"apiVersion": API_VERSIONS[key.kind], "kind": key.kind, "metadata": metadata}


def _merged(first: Json, second: Json) -> Json:
    return first | {
        key: _merged(first[key], value) if isinstance(first.get(key), dict) else value
        for key, value in second.items()
    }
