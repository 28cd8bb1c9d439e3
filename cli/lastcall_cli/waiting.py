"""How long-running commands wait for the cluster and for AWS.

`polls` paces the attempts of a wait. `defer_signals` lets Ctrl-C stop a command only while it
pauses between two API calls: a KeyboardInterrupt inside urllib3 can leave its connection pool
locked, and the command's clean-up would then hang.
"""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from time import time

_LONGEST_PAUSE = 5.0
_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_received: SimpleQueue[int] = SimpleQueue()  # Unlike an Event, it may be used by a signal handler.


def polls(until: float, interval: float) -> Iterator[None]:
    """Yields at once, and then after each pause until the time `until`.

    The first pause lasts `interval` seconds. Later pauses grow, so that a long wait stays cheap.
    """
    yield
    started = time()
    while (now := time()) < until:
        pause(min(interval + (now - started) / 25, _LONGEST_PAUSE, until - now))
        yield


def pause(seconds: float = 0) -> None:
    """Sleeps, or raises KeyboardInterrupt if `defer_signals` has caught a signal.

    Each signal interrupts one pause. With no argument, this only checks for a signal.
    """
    with suppress(Empty):
        _received.get(timeout=seconds)
        raise KeyboardInterrupt


@contextmanager
def defer_signals() -> Iterator[None]:
    """Holds SIGINT, SIGTERM and SIGHUP back until the next call of `pause`.

    A signal that the process ignores, as under `nohup`, stays ignored. Like any code that sets
    signal handlers, this must run in the main thread.
    """
    with ExitStack() as stack:
        stack.callback(_forget_signals)
        for number in _SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                before = signal.signal(number, lambda number, _: _received.put(number))
                stack.callback(signal.signal, number, before)
        yield


def _forget_signals() -> None:
    while not _received.empty():
        _received.get()
