"""How a drain is named: by the operator in a command's arguments, and in what commands print."""

from lastcall.drain.model.record import Drain


def is_named(drain: Drain, name: str | None) -> bool:
    """Whether `name` is the drain's instance id, its Node's name, or that name's first part.

    None matches every drain.
    """
    names = drain.instance_id, drain.node, short_name(drain)
    return name is None or name.strip().lower().removeprefix("node/") in names


def title(drain: Drain) -> str:
    """Names a drain in a message: by its Node, its instance id, and its evictor if it has one."""
    if evictor := evictor_of(drain):
        return f"{drain.node} ({drain.instance_id}, evictor {evictor})"
    return f"{drain.node} ({drain.instance_id})" if drain.node else drain.instance_id


def short_name(drain: Drain) -> str:
    """The name of the drain's Node without its domain, or else the instance id."""
    return (drain.node or drain.instance_id).partition(".")[0]


def evictor_of(drain: Drain) -> str | None:
    """The tool, such as Karpenter or kubectl, whose evictions the gate held or observed."""
    return drain.gate.evictor if drain.gate else drain.observed_evictor or None


def in_group(drain: Drain) -> str:
    """The words "in group NAME" for the drain's Auto Scaling group, or "in no group"."""
    return f"in group {drain.group}" if drain.group else "in no group"
