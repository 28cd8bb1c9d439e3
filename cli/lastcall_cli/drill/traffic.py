"""Steady requests, each on a new connection and none tried twice."""

import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import urllib3

PER_SECOND = 10
_TIMEOUT = 5.0
_MOST_BYTES = 256


@dataclass(frozen=True)
class Answer:
    sent_at: float  # Monotonic, as are all of a drill's times.
    body: str = ""
    error: str = ""


def get(url: str) -> Answer:
    """Sends one request. A status below 500 is an answer: the request has reached the app."""
    sent_at = time.monotonic()
    try:
        with urllib3.PoolManager(timeout=_TIMEOUT, retries=False) as pool:
            reply = pool.request("GET", url, redirect=False, preload_content=False)
            body = reply.read(_MOST_BYTES).decode(errors="replace").strip()
            reply.close()
    except (urllib3.exceptions.HTTPError, OSError) as error:
        return Answer(sent_at, error=_kind_of(error))
    return Answer(sent_at, body, f"HTTP {reply.status}" if reply.status >= 500 else "")


@contextmanager
def load(urls: Mapping[str, str]) -> Iterator[dict[str, list[Answer]]]:
    """Sends requests while the block runs.

    It gives the answers by name. They are all in once the block has ended.
    """
    answers: dict[str, list[Answer]] = {name: [] for name in urls}
    stopped = threading.Event()

    def ask(name: str) -> None:
        answers[name].append(get(urls[name]))

    def send(pool: ThreadPoolExecutor) -> None:
        while not stopped.wait(1 / PER_SECOND):
            for name in urls:
                pool.submit(ask, name)

    with ThreadPoolExecutor(int(len(urls) * PER_SECOND * _TIMEOUT * 2), "drill") as pool:
        sender = threading.Thread(target=send, args=(pool,), daemon=True)
        sender.start()
        try:
            yield answers
        finally:
            stopped.set()
            sender.join()


def _kind_of(error: BaseException) -> str:
    """Names the first cause of a failure by its class, as its text has the address."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return type(error).__name__
