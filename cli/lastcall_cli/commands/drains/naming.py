"""Finds drains by the name that an operator has for a node."""

from lastcall.aws.journal import Journal
from lastcall.drain.model.record import Drain
from lastcall.errors import LastcallError


def is_named(drain: Drain, name: str | None) -> bool:
    """Whether this is the drain's instance id, its Node's name, or the first part of that.

    None names every drain.
    """
    node = drain.node or drain.instance_id
    return name is None or name.strip().lower().removeprefix("node/") in (
        drain.instance_id,
        node,
        node.partition(".")[0],
    )


def title(drain: Drain) -> str:
    return f"{drain.node} ({drain.instance_id})" if drain.node else drain.instance_id


def title_with_evictor(drain: Drain) -> str:
    if drain.gate is None:
        return title(drain)
    return f"{drain.node} ({drain.instance_id}, evictor {drain.gate.evictor})"


def short_name(drain: Drain) -> str:
    return (drain.node or drain.instance_id).partition(".")[0]


def evictor_of(drain: Drain) -> str | None:
    """Whose evictions the gate holds, held or observed."""
    return str(drain.gate.evictor) if drain.gate else drain.observed_evictor or None


def setting_of(drain: Drain) -> str:
    """Its group, and its evictor if it has one."""
    group = f"in group {drain.group}" if drain.group else "in no group"
    return group + (f", with the evictor {evictor_of(drain)}" if evictor_of(drain) else "")


def find_open_drain(journal: Journal, name: str) -> Drain:
    found = [drain for drain in journal.read_open().drains if is_named(drain, name)]
    if not found:
        raise LastcallError(
            f"No drain is open for {name!r}. See the open ones with `lastcall status`, "
            "and finished ones with `lastcall history`."
        )
    if len(found) > 1:
        raise LastcallError(f"{name!r} could be {' or '.join(map(title, found))}. Give its id.")
    return found[0]
