"""Where a drain's time went: how long each stage and each blocker held it."""

from collections import Counter
from collections.abc import Collection, Sequence

from lastcall.drain.model.record import Blocker, Drain, TimeSpent
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.outcome import refusals

BLOCKED_AFTER = 15 * 60.0
_MOST_TEXT = 160
_MOST_OF_A_KIND = 5
_MOST_BREAKS = 3
_OTHERS = "others"
_STUCK = (BlockerKind.REFUSAL, BlockerKind.ERROR)
# Each pod has one of these for some seconds, and they would crowd out what matters.
_ROUTINE = {
    BlockerKind.POD: "pods to stop",
    BlockerKind.LAG: "traffic to leave pods that have been replaced",
}

_Key = tuple[Stage, BlockerKind | None, str]


def record_waits(drain: Drain, blockers: Sequence[Blocker], now: float) -> None:
    """Changes the record only when a blocker changes, so that a long wait costs no write."""
    now, known = (
        round(now, 1),
        {(wait.stage, wait.kind, wait.subject): wait for wait in drain.waits},
    )
    current = _current(blockers, known)
    workloads = {blocker.refuser or blocker.subject: blocker.workload for blocker in blockers}
    for key, wait in known.items():
        has_changed = key[2] != _OTHERS and current.get(key) != wait.saying
        if wait.since is not None and (key not in current or has_changed):
            _end(wait, round(max(0.0, now - wait.since), 1), now)
    for (stage, kind, subject), text in current.items():
        spent = known.get((stage, kind, subject))
        if spent is None:
            spent = TimeSpent(stage=stage, kind=kind, subject=subject, text=text, began_at=now)
            spent.workload = workloads.get(subject, "") if subject else ""
            drain.waits.append(spent)
        if spent.since is None:
            spent.since, spent.saying = now, text
            if spent.ended_at is not None and now >= spent.ended_at + 1:
                breaks = [*spent.breaks, (spent.ended_at, now)]
                spent.breaks = sorted(breaks, key=lambda span: span[0] - span[1])[:_MOST_BREAKS]


def longest_wait(drain: Drain) -> TimeSpent | None:
    """The blocker that held it longest, or in an older record the stage."""
    candidates = [wait for wait in drain.waits if wait.kind is not None] or drain.waits
    return max(candidates, key=lambda wait: wait.seconds, default=None)


def blocked_since(drain: Drain, now: float) -> float | None:
    """Since when a budget, a refusal or an error has held it, once that is long enough to page."""
    if drain.outcome is not None or not any(blocker.kind in _STUCK for blocker in drain.blockers):
        return None
    since = min(
        [now, *(refusal.since for refusal in drain.refusals), drain.timing.failing_since or now]
    )
    return since if now - since >= BLOCKED_AFTER else None


def what_blocks(drain: Drain) -> list[Blocker]:
    return refusals.grouped(blocker for blocker in drain.blockers if blocker.kind in _STUCK)


def _current(blockers: Sequence[Blocker], known: Collection[_Key]) -> dict[_Key, str]:
    current: dict[_Key, str] = {}
    counts = Counter(kind for _, kind, _ in known)
    # What a pod's turn waits for mostly has a blocker of its own.
    for blocker in [each for each in blockers if each.kind is not BlockerKind.TURN] or blockers:
        stage, kind = blocker.stage, blocker.kind
        subject, text = blocker.subject, blocker.text
        if kind in _ROUTINE:
            subject, text = "", _ROUTINE[kind]
        elif blocker.refuser:
            subject, text = blocker.refuser, f"{blocker.refuser}: {blocker.cause}"
        key = stage, kind, subject
        if subject and key not in known and key not in current:
            counts[kind] += 1
            if counts[kind] > _MOST_OF_A_KIND:
                subject, text = _OTHERS, f"others, such as {text}"
        current.setdefault((stage, None, ""), "")
        current.setdefault((stage, kind, subject), text[:_MOST_TEXT])
    return current


def _end(wait: TimeSpent, lasted: float, now: float) -> None:
    if lasted > wait.text_stood:
        wait.text, wait.text_stood = wait.saying, lasted
    wait.seconds = round(wait.seconds + lasted, 1)
    wait.since, wait.saying, wait.ended_at = None, "", now
