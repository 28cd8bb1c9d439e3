"""Whether a group's hook lets lastcall do its work. `doctor` and `hooks` both go by this."""

from lastcall.drain.departure.opening import time_allowed
from lastcall.drain.model import pacing
from lastcall.drain.model.observed import Group, HookSettings
from lastcall.drain.model.policy import Policy
from lastcall.durations import format_duration
from lastcall.settings import Settings
from lastcall_cli.aws.hooks import LifecycleHook

# If an event is lost, the next tick finds the instance. One more tick allows for a failed pass.
SHORTEST_TIMEOUT = 2 * pacing.TICK


USUAL = LifecycleHook(
    1800, "CONTINUE"
)  # As in infra/. AWS's limit of 48 hours needs no longer timeout.
# Without lastcall, each launch waits this long, and then goes on.
USUAL_LAUNCH = LifecycleHook(180, "CONTINUE", on_termination=False)


def launch_fault(hook: LifecycleHook) -> str | None:
    if hook.default_result != USUAL_LAUNCH.default_result:
        return f"its default result is {hook.default_result}, so no node joins if lastcall fails"
    if hook.heartbeat_timeout < SHORTEST_TIMEOUT:
        timeout = format_duration(hook.heartbeat_timeout)
        return f"its timeout of {timeout} can run out between two heartbeats"
    return None


def wanted_hold(group: Group, settings: Settings) -> float:
    return Policy.of(group, settings).max_hold


def longest_hold(hook: LifecycleHook) -> float:
    """The ceiling that a drain would be given."""
    timeout = hook.heartbeat_timeout
    return time_allowed(HookSettings(timeout, min(48 * 3600, 100 * timeout)))


def real_hold(hook: LifecycleHook, group: Group, settings: Settings) -> float:
    """The time until a drain's deadline."""
    return min(wanted_hold(group, settings), longest_hold(hook))


def timeout_fault(hook: LifecycleHook, group: Group, settings: Settings) -> str | None:
    """What is wrong with the hook's timeout, if another would fix it."""
    timeout = format_duration(hook.heartbeat_timeout)
    wanted, allowed = wanted_hold(group, settings), longest_hold(hook)
    # Once 100 timeouts reach AWS's limit of 48 hours, a longer one gains nothing.
    if allowed < wanted and 100 * hook.heartbeat_timeout < 48 * 3600:
        return (
            f"its timeout of {timeout} allows a hold of {format_duration(allowed)}, "
            f"but the maximum hold is {format_duration(wanted)}"
        )
    if hook.heartbeat_timeout < SHORTEST_TIMEOUT:
        return f"its timeout of {timeout} can run out before a lost event is noticed"
    return None


def result_fault(hook: LifecycleHook, settings: Settings) -> str | None:
    if hook.default_result == USUAL.default_result or settings.at_deadline == "abandon":
        return None
    return (
        f"its default result is {hook.default_result}, so a timeout cuts other hooks short "
        "and can leave the instance retained"
    )


def faults(hook: LifecycleHook, group: Group, settings: Settings) -> list[str]:
    found = timeout_fault(hook, group, settings), result_fault(hook, settings)
    return [problem for problem in found if problem]


def fitted(hook: LifecycleHook | None, group: Group, settings: Settings) -> LifecycleHook:
    """The hook as it should be. What fits is kept, so as not to fight the tool that made it."""
    if hook is None:
        return USUAL
    return LifecycleHook(
        (USUAL if timeout_fault(hook, group, settings) else hook).heartbeat_timeout,
        (USUAL if result_fault(hook, settings) else hook).default_result,
    )
