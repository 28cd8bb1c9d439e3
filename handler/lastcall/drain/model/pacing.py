"""When to look again."""

import math

from lastcall.drain.model.record import Drain, Hook

TICK = 60.0
AT_THE_TICK = math.inf
_LONGEST_POLL = 45.0


def poll(now: float, since: float, share: float = 0.04, least: float = 1.0) -> float:
    """Backs off with the wait, so that being late costs at most `share` of the time waited."""
    interval = max(least, (now - since) * share)
    return now + interval if interval <= _LONGEST_POLL else AT_THE_TICK


def poll_session(now: float, drain: Drain) -> float:
    """Sessions last hours, so they soon cost nothing but the tick."""
    return poll(now, max(drain.started_at, drain.progress_at), share=0.5, least=2.0)


def retry(now: float, since: float) -> float:
    return poll(now, since, share=0.25, least=2.0)


def heartbeat_wanted(hook: Hook, now: float) -> bool:
    return now >= hook.heartbeat_at + min(hook.heartbeat_timeout / 3, 2 * TICK)


def heartbeat_needed_by(hook: Hook) -> float:
    """Only a short timeout needs a wake-up for this. A long one is served by the ticks."""
    return hook.heartbeat_at + hook.heartbeat_timeout / 3
