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
