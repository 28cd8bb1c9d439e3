"""A program that holds a process to a share of one core, by pausing it. It needs no root.

This imitates the processor time that Lambda gives a function. The program runs in a process of its
own, because the sandbox's threads would make its timing uneven.
"""

import os
import signal
import sys
import time
from contextlib import suppress

_PERIOD = 0.1  # Time that was not used can be saved up for this long, as in a cgroup.
_LOOK_EVERY = 0.005


def throttle(pid: int, share: float) -> None:
    clock = (~pid << 3) | 2  # What clock_getcpuclockid(3) gives on Linux.
    credit = 0.0
    used = time.clock_gettime(clock)
    now = time.monotonic()
    while True:
        time.sleep(_LOOK_EVERY)
        was_used = used
        before = now
        used = time.clock_gettime(clock)
        now = time.monotonic()
        credit = min(credit + share * (now - before) - (used - was_used), share * _PERIOD)
        if credit < 0:
            os.kill(pid, signal.SIGSTOP)
            time.sleep(-credit / share + _LOOK_EVERY * 2)
            os.kill(pid, signal.SIGCONT)


if __name__ == "__main__":
    with suppress(OSError):  # The process has ended.
        throttle(int(sys.argv[1]), float(sys.argv[2]))
