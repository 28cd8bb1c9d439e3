"""Waits for the cluster and for AWS, which both take minutes."""

import time
from collections.abc import Callable

from lastcall.durations import format_duration
from lastcall.errors import LastcallError, ThrottledError, UnreachableError
from lastcall_cli.drill.stopping import pause

_FIRST_PAUSE, _LONGEST_PAUSE = 0.3, 5.0


def wait_for(missing: Callable[[], str], patience: float) -> None:
    """Waits until nothing is missing, or raises when the time is up.

    `missing` says what is still to come, and nothing once all is there.
    """
    started = time.monotonic()
    while True:
        try:
            what = missing()
        except (ThrottledError, UnreachableError) as error:
            what = f"an answer ({error})"
        if not what:
            return
        waited = time.monotonic() - started
        if waited > patience:
            raise LastcallError(f"Waited {format_duration(patience)} in vain for {what}.")
        pause(min(_LONGEST_PAUSE, max(_FIRST_PAUSE, waited / 10)))
