"""Works backwards from the deadline to the time at which each pod must be told to stop."""

from collections.abc import Sequence

from lastcall.drain.record import Drain
from lastcall.drain.residents import Judged

_MARGIN = 10.0
_WARNING = 30 * 60.0


def stop_times(drain: Drain, holding: Sequence[Judged]) -> dict[str, float]:
    """By pod UID. Each leaves room for the pod's grace period and for the waves after it."""
    hold = drain.deadline - drain.started_at
    end = drain.deadline - min(_MARGIN, hold / 10)
    longest: dict[int, float] = {}
    for each in holding:
        longest[each.verdict.wave] = max(longest.get(each.verdict.wave, 0.0), each.pod.grace)

    times = {}
    for each in holding:
        later = sum(grace for wave, grace in longest.items() if wave > each.verdict.wave)
        # One DaemonSet with a huge grace period must not cost people their sessions.
        latest = end - each.pod.grace
        if latest < drain.started_at:
            # The grace period cannot fit. Share the hold between waiting and stopping.
            latest = drain.started_at + hold / 2
        room = min(later, hold / 4, (latest - drain.started_at) / 2)
        times[each.pod.uid] = latest - room
    return times


def is_near_deadline(drain: Drain, now: float) -> bool:
    """Whether to page, while there is time to act. Nobody can act on a Spot warning."""
    stops = [each.until for each in drain.blockers if each.can_be_forced]
    first = min([drain.deadline, *filter(None, stops)])
    return not drain.spot and first - now <= min(_WARNING, (first - drain.started_at) / 2)
