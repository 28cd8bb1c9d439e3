"""What a drill measures, and the steady HTTP requests by which it detects harm.

All times are from this machine's monotonic clock, so no clock skew with AWS can distort them.
"""

import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import urllib3

from lastcall.drain.model.record import Drain

UNLISTED = "unlisted"  # The state of a target that its target group no longer lists.
REQUESTS_PER_SECOND = 10
_REQUEST_TIMEOUT = 5.0
_MOST_BYTES = 256


class Answer(NamedTuple):
    """The result of one HTTP request: the start of its body, or the kind of its failure."""

    sent_at: float
    body: str = ""
    error: str = ""


@dataclass
class StateSpan:
    """A stretch of time in which a load balancer's target was in one health state."""

    state: str
    first_at: float  # The state had begun by then.
    last_at: float  # The state had not ended before then.


class FirstEviction(NamedTuple):
    """How the API server answered the drill's first request to evict one pod."""

    was_held: bool  # The gate refused it.
    seconds: float


@dataclass
class Measures:
    """Everything that a drill has observed. None means that something was not observed."""

    started_at: float = 0.0  # When the drill terminated the instance, or began to evict its pods.
    not_waiting_at: float = 0.0  # The last time at which the instance did not yet wait on a hook.
    waiting_at: float | None = None  # When the instance was first seen to wait on a hook.
    recorded_at: float | None = None  # When its drain was first seen in the journal.
    drain: Drain | None = None
    gone_at: float | None = None  # When its Auto Scaling group no longer listed the instance.
    wake_ups: list[float] = field(default_factory=list)  # How long each queue message took.
    targets: dict[str, list[StateSpan]] = field(default_factory=dict)  # By workload.
    answers: dict[str, list[Answer]] = field(default_factory=dict)  # By workload.
    local_pod: str = ""  # The DaemonSet's pod on the leaving node.

    # From the second lifecycle hook, which the drill adds beside lastcall's.
    side_by_side: bool | None = None  # Both hooks had an open action at the same time.
    still_held: bool | None = None  # The instance still waited once the second was completed.
    closed_heartbeat: tuple[str, str] | None = None  # AWS's error code and text. Empty: no error.
    hook_error: str = ""

    # From a drill of the gate.
    evictions: dict[str, FirstEviction] | None = None  # By pod. None in a drill of the hook.
    records: int | None = None  # How many journal records the node's departure has left.

    def record_state(self, workload: str, state: str, asked_at: float, answered_at: float) -> None:
        """Records a target's health state, which held at some time between the two times given."""
        spans = self.targets.setdefault(workload, [])
        if spans and spans[-1].state == state:
            spans[-1].last_at = asked_at
        else:
            spans.append(StateSpan(state, answered_at, asked_at))

    def failures(self, workload: str) -> list[Answer]:
        """The requests to a workload that failed after the node began to leave."""
        answers = self.answers.get(workload, [])
        return [answer for answer in answers if answer.error and answer.sent_at >= self.started_at]


def send_request(url: str) -> Answer:
    """Sends one GET request on a new connection, with no retry.

    Any status below 500 counts as a success, because the request has reached the application.
    """
    sent_at = time.monotonic()
    try:
        with urllib3.PoolManager(timeout=_REQUEST_TIMEOUT, retries=False) as pool:
            reply = pool.request("GET", url, redirect=False, preload_content=False)
            body = reply.read(_MOST_BYTES).decode(errors="replace").strip()
            reply.close()
    except (urllib3.exceptions.HTTPError, OSError) as error:
        return Answer(sent_at, error=_root_cause(error))
    return Answer(sent_at, body, f"HTTP {reply.status}" if reply.status >= 500 else "")


@contextmanager
def steady_requests(urls: Mapping[str, str]) -> Iterator[dict[str, list[Answer]]]:
    """Sends ten requests a second to each URL while the `with` block runs.

    It yields the answers, under the same names as the URLs. They are complete after the block.
    """
    answers: dict[str, list[Answer]] = {name: [] for name in urls}
    stopped = threading.Event()

    def ask(name: str) -> None:
        answers[name].append(send_request(urls[name]))

    def keep_sending() -> None:
        while not stopped.wait(1 / REQUESTS_PER_SECOND):
            for name in urls:
                pool.submit(ask, name)

    with ThreadPoolExecutor(int(len(urls) * REQUESTS_PER_SECOND * _REQUEST_TIMEOUT * 2)) as pool:
        sender = pool.submit(keep_sending)
        try:
            yield answers
        finally:
            stopped.set()
            sender.result()


def _root_cause(error: BaseException) -> str:
    """The class name of a failure's first cause. Its text is left out, because that has the URL."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return type(error).__name__
