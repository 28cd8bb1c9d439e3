"""Who refuses an eviction. One budget that holds sixty pods is one problem, not sixty."""

import re
from collections.abc import Iterable

from lastcall.drain.model.record import Blocker
from lastcall.drain.model.words import BlockerKind

_BUDGET = re.compile(r"The disruption budget ([a-z0-9][-a-z0-9.]*) ")
_WEBHOOK = re.compile(r'webhook "([a-z0-9][-a-z0-9.]*)"')
_NAMED = 2


def refuser(pod_title: str, cause: str) -> str:
    """The budget or the webhook, or else the pod itself."""
    if webhook := _WEBHOOK.search(cause):
        return f"webhook {webhook[1]}"
    if budget := _BUDGET.search(cause):
        return f"budget {pod_title.partition('/')[0]}/{budget[1]}"
    return pod_title


def subject_of(blocker: Blocker) -> str:
    is_refusal = blocker.kind is BlockerKind.REFUSAL
    return refuser(blocker.subject, blocker.text) if is_refusal else blocker.subject


def grouped(blockers: Iterable[Blocker]) -> list[Blocker]:
    """The same blockers, with one for all the pods that a budget or a webhook holds."""
    groups: dict[object, list[Blocker]] = {}
    for place, blocker in enumerate(blockers):
        key = subject_of(blocker) if blocker.kind is BlockerKind.REFUSAL else place
        groups.setdefault(key, []).append(blocker)
    return [group[0] if len(group) == 1 else _merged(group) for group in groups.values()]


def _merged(group: list[Blocker]) -> Blocker:
    first, more = group[0], len(group) - _NAMED
    names = ", ".join(one.subject for one in group[:_NAMED]) + f" and {more} more" * (more > 0)
    cause = first.text.removeprefix(f"{first.subject}: ")
    return first.model_copy(
        update={
            "subject": subject_of(first),
            "text": f"{len(group)} pods ({names}): {cause}",
            "until": min((one.until for one in group if one.until), default=None),
        }
    )
