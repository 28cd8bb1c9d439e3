"""Groups refused pods by who refuses. A budget that holds sixty pods is one problem, not sixty."""

from collections.abc import Iterable

from lastcall.drain.model.record import Blocker

_NAMED = 2


def grouped(blockers: Iterable[Blocker]) -> list[Blocker]:
    """The same blockers, with one for all the pods that a budget or a webhook holds."""
    groups: dict[object, list[Blocker]] = {}
    for place, blocker in enumerate(blockers):
        groups.setdefault(blocker.refuser or place, []).append(blocker)
    return [group[0] if len(group) == 1 else _merged(group) for group in groups.values()]


def _merged(group: list[Blocker]) -> Blocker:
    first, more = group[0], len(group) - _NAMED
    names = ", ".join(blocker.subject for blocker in group[:_NAMED]) + f" and {more} more" * (
        more > 0
    )
    return first.model_copy(
        update={
            "subject": first.refuser,
            "text": f"{len(group)} pods ({names}): {first.cause}",
            "until": min((blocker.until for blocker in group if blocker.until), default=None),
        }
    )
