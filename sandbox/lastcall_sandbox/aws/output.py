"""Keeps apart what two functions print, when both run in this process at once."""

import io
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Switch(io.TextIOBase):
    """Replaces sys.stdout while any output is captured, and routes each write by thread."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.real = sys.stdout
        self.targets: dict[int | None, io.StringIO] = {}  # By thread. None is for all others.

    def write(self, text: str) -> int:
        own = self.targets.get(threading.get_ident())
        return (own or self.targets.get(None) or self.real).write(text)


_switch = _Switch()


@contextmanager
def captured(output: io.StringIO, *, this_thread_only: bool) -> Iterator[None]:
    """Sends stdout to `output`: that of this thread, or of all threads with no own capture."""
    key = threading.get_ident() if this_thread_only else None
    with _switch.lock:
        if not _switch.targets:
            _switch.real = sys.stdout
            sys.stdout = _switch
        _switch.targets[key] = output
    try:
        yield
    finally:
        with _switch.lock:
            del _switch.targets[key]
            if not _switch.targets:
                sys.stdout = _switch.real
