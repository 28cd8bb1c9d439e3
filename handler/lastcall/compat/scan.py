"""The search of release 02a7f15, for a program that makes its own passes.

AWS cannot be asked which target groups hold an instance, so each must be read. That can take many
passes. All drains share the readings: a drain joins the circle of sorted ids wherever the search
is, and is done when the search comes round to that place again.
"""

from collections.abc import Collection, Sequence

from lastcall.drain.record import Scan


def remaining(scan: Scan, ids: Sequence[str]) -> list[str]:
    """The ids still to be read, in order. `ids` is sorted."""
    if scan.done:
        return []
    first, last = scan.first, scan.last
    if first is None or last is None:
        return list(ids)
    if last < first:
        return [each for each in ids if last < each < first]
    return [each for each in ids if each > last] + [each for each in ids if each < first]


def advance(scan: Scan, ids: Sequence[str], read: Collection[str]) -> None:
    """Moves past the ids that were read in this pass."""
    todo = remaining(scan, ids)
    if scan.first is None:
        starts = [at for at, each in enumerate(todo) if each in read and todo[at - 1] not in read]
        if starts:
            todo = todo[starts[0] :] + todo[: starts[0]]
    for each in todo:
        if each not in read:
            return
        scan.first, scan.last = scan.first or each, each
    scan.first, scan.last, scan.done = None, None, True
