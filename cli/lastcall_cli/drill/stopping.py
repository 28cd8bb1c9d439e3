"""Lets a signal stop the drill between two calls, and never inside one.

A KeyboardInterrupt inside urllib3 can leave its pool locked, and the clean-up would then hang.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]
_received: SimpleQueue[int] = SimpleQueue()  # Unlike an Event, it may be used by a signal handler.


@contextmanager
def at_pauses_only() -> Iterator[None]:
    """Keeps Ctrl-C, `kill` and a closed terminal for the next `pause`. `nohup` still holds."""
    with ExitStack() as stack:
        stack.callback(_forget)
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if signal.getsignal(number) is not signal.SIG_IGN:
                    before = signal.signal(number, lambda number, _: _received.put(number))
                    stack.callback(signal.signal, number, before)
        yield


def pause(seconds: float) -> None:
    """Sleeps, or raises KeyboardInterrupt once for each signal that has come."""
    with suppress(Empty):
        _received.get(timeout=seconds)
        raise KeyboardInterrupt


def stop_if_asked() -> None:
    pause(0)


def _forget() -> None:
    while not _received.empty():
        _received.get()
