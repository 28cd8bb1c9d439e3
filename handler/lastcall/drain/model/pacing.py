"""When to look again."""

import math

from lastcall.drain.model.record import Drain, Hook

TICK = 60.0
LEASE = 105.0  # For so long after a look the gate holds evictions. It outlasts a late tick.
AT_THE_TICK = math.inf
_LONGEST_POLL = 45.0
_ONE_MESSAGE_EACH = 2.0


def poll(now: float, since: float, share: float = 0.04, least: float = 1.0) -> float:
    """When to look again. Being late then costs at most `share` of the time waited."""
    interval = max(least, (now - since) * share)
    return now + interval if interval <= _LONGEST_POLL else AT_THE_TICK


def poll_session(now: float, drain: Drain) -> float:
    """When to look at sessions again. They last hours, so soon only the tick does."""
    return poll(now, max(drain.started_at, drain.timing.progress_at), share=0.5, least=2.0)


def retry(now: float, since: float) -> float:
    return poll(now, since, share=0.25, least=2.0)


def heartbeat_wanted(hook: Hook, now: float) -> bool:
    return now >= hook.heartbeat_at + min(hook.heartbeat_timeout / 3, 2 * TICK)


def heartbeat_needed_by(hook: Hook) -> float:
    """When the next heartbeat must go. The ticks are enough for all but a short timeout."""
    return hook.heartbeat_at + hook.heartbeat_timeout / 3


def hints_announced_until(now: float) -> float:
    """The end of the period whose hints share one message. A pass must look again after it."""
    return now - now % _ONE_MESSAGE_EACH + _ONE_MESSAGE_EACH
