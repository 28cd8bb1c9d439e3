"""`lastcall undo`: lists lastcall's marks, asks, and takes them off."""

from collections.abc import Sequence

from lastcall.errors import ApiError, LastcallError
from lastcall.kube import gate
from lastcall.kube.client import Kube
from lastcall.text import counted
from lastcall_cli.commands.drains.marks_left import MarkLeft, find_marks
from lastcall_cli.kube.kubeconfig import open_cluster
from lastcall_cli.options import Exit, Format
from lastcall_cli.output import confirm, say, show_json, show_table

_LIMITS = (
    "A stack that still runs puts its marks back. For that, use `lastcall reopen`.",
    "Targets that lastcall deregistered are not registered again. A controller does that for its "
    "own load balancers. For one that was made by hand, register them yourself.",
    "A ReplicaSet that gets a pod back removes the pod that is too many, with no handover.",
)


def undo_marks(
    names: Sequence[str], context: str | None, output: Format, *, dry_run: bool, yes: bool
) -> Exit:
    kube = open_cluster(context)
    found = find_marks(kube, names)
    warnings = [*(_LIMITS if found else ()), *_about_the_gate(kube)]
    if output is Format.TEXT and found:
        rows = ([mark.kind, mark.name, mark.change] for mark in found)
        show_table(["KIND", "NAME", "CHANGE"], rows)
    else:  # Whoever is asked must see the list, also with JSON.
        for mark in found:
            say(f"{mark.kind} {mark.name}: {mark.change}", stderr=True)
    for warning in warnings:
        say(warning, "yellow", stderr=True)
    if found and not dry_run:
        confirm(f"Make {counted(len(found), 'change')}?", yes=yes)
    changes = [_make(mark, dry_run=dry_run) for mark in found]
    if output is Format.JSON:
        show_json({"changes": changes, "warnings": warnings})
    elif found:
        made = sum(change["applied"] is True for change in changes)
        say(f"Made {made} of {counted(len(found), 'change')}.")
    else:
        say("No mark of lastcall was found.")
    return Exit.NO if any(change["error"] for change in changes) else Exit.OK


def _make(mark: MarkLeft, *, dry_run: bool) -> dict[str, object]:
    """Makes the change, and returns it as JSON. A failure is shown, and stops no other change."""
    shown = {"kind": mark.kind, "name": mark.name, "change": mark.change}
    try:
        if not dry_run:
            mark.undo()
    except LastcallError as error:
        say(f"{mark.kind} {mark.name}: {error}", "red", stderr=True)
        return {**shown, "applied": False, "error": str(error)}
    return {**shown, "applied": not dry_run, "error": None}


def _about_the_gate(kube: Kube) -> list[str]:
    try:
        if not gate.is_configured(kube):
            return []
        state = "is still there"
    except ApiError as error:
        state = f"may still be there, as {error}"
    command = f"kubectl delete mutatingwebhookconfiguration {gate.CONFIGURATION}"
    return [f"The gate's webhook configuration {state}. To remove it: {command}"]
