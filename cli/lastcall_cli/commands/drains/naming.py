"""How a drain is named: by the operator in a command's arguments, and in what commands print."""

from lastcall.drain.model.record import Drain
from lastcall.text import first_label


def normalised(name: str) -> str:
    """The name of a node as an operator typed it, without spaces, capitals or kubectl's `node/`."""
    return name.strip().lower().removeprefix("node/")


def is_named(drain: Drain, name: str | None) -> bool:
    """Whether `name` is the drain's instance id, its Node's name, or that name's first part.

    None matches every drain.
    """
    names = drain.instance_id, drain.node, short_name(drain)
    return name is None or normalised(name) in names


def title(drain: Drain) -> str:
    """Names a drain in a message: by its Node, its instance id, and its evictor if it has one."""
    if drain.evictor:
        return f"{drain.node} ({drain.instance_id}, evictor {drain.evictor})"
    return f"{drain.node} ({drain.instance_id})" if drain.node else drain.instance_id


def short_name(drain: Drain) -> str:
    """The name of the drain's Node without its domain, or else the instance id."""
    return first_label(drain.node or drain.instance_id)


def in_group(drain: Drain) -> str:
    """The words "in group NAME" for the drain's Auto Scaling group, or "in no group"."""
    return f"in group {drain.group}" if drain.group else "in no group"
