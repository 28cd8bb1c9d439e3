"""When a pass should check a drain again, and for how long it retries a failing read or write.

Polls slow down as a wait grows, until only the tick that comes each minute is left.
"""

import math

from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import Source
from lastcall.drain.model.record import MAX_TEXT, Drain, Failure, Hook

TICK = 60.0
LEASE = 105.0  # For so long after a look the gate holds evictions. It outlasts a late tick.
AT_THE_TICK = math.inf

_LONGEST_POLL = 45.0
_ONE_MESSAGE_EACH = 2.0
_PATIENCE = 30.0


def poll(now: float, since: float, share: float = 0.04, least: float = 1.0) -> float:
    """When to check a wait again that began at `since`.

    The interval is `share` of the time waited so far, so being late costs at most that share.
    """
    interval = max(least, (now - since) * share)
    return now + interval if interval <= _LONGEST_POLL else AT_THE_TICK


def poll_session(now: float, drain: Drain) -> float:
    """When to check a drain's sessions again. Sessions last hours, so the checks soon slow down."""
    return poll(now, max(drain.started_at, drain.timing.progress_at), share=0.5, least=2.0)


def retry(now: float, since: float) -> float:
    """When to try again a call that has been failing since `since`."""
    return poll(now, since, share=0.25, least=2.0)


def heartbeat_wanted(hook: Hook, now: float) -> bool:
    """Whether a pass that is running anyway should send the lifecycle action a heartbeat."""
    return now >= hook.heartbeat_at + min(hook.heartbeat_timeout / 3, 2 * TICK)


def heartbeat_needed_by(hook: Hook) -> float:
    """When the lifecycle action needs its next heartbeat, even if that takes an extra pass."""
    return hook.heartbeat_at + hook.heartbeat_timeout / 3


def hints_announced_until(now: float) -> float:
    """The end of the short period in which the gate's reports of evictions share one message.

    A pass must look for more reports after that time.
    """
    return now - now % _ONE_MESSAGE_EACH + _ONE_MESSAGE_EACH


def record_result(drain: Drain, of: Source | Mark, cause: str | None, now: float) -> None:
    """Records why a read or a write to the Node failed, or that it succeeded if `cause` is None."""
    if cause is None:
        drain.failures.pop(of, None)
    elif of not in drain.failures:
        drain.failures[of.value] = Failure(since=now, cause=cause[:MAX_TEXT])


def give_up_at(drain: Drain, on: Source | Mark) -> float:
    """When the drain stops waiting for a read, or a write to the Node, that keeps failing."""
    failure = drain.failures.get(on)
    if not failure:
        return math.inf
    return failure.since + min(_PATIENCE, (drain.deadline - drain.started_at) / 4)
