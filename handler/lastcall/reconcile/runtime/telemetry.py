"""Log lines and CloudWatch metrics."""

import json
import logging
import sys
import threading
from collections import Counter
from collections.abc import Mapping
from typing import Any

from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import Outcome
from lastcall.errors import LastcallError
from lastcall.type_aliases import Json

NAMESPACE = "lastcall"
_NONE = "-"


class Telemetry:
    """Writes the function's log lines and metrics. The threads of a pass may share it."""

    def __init__(self, cluster: str, logger: logging.Logger | None = None) -> None:
        self._cluster = cluster
        self._logger = logger or Logger(service="lastcall")
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def info(self, message: str, drain: Drain | None = None, **fields: Any) -> None:
        self._logger.info(message, extra=self._fields(drain, fields), stacklevel=3)

    def warning(self, message: str, drain: Drain | None = None, **fields: Any) -> None:
        self._logger.warning(message, extra=self._fields(drain, fields), stacklevel=3)

    def failure(
        self, message: str, error: Exception, drain: Drain | None = None, **fields: Any
    ) -> None:
        """Logs an error, and counts it in the Errors metric. Only a bug gets a traceback."""
        self.count("Errors")
        self._logger.error(
            message,
            exc_info=None if isinstance(error, LastcallError) else error,
            extra=self._fields(drain, {**fields, "error": str(error)}),
            stacklevel=3,
        )

    def ignored(self, reason: str, instance_id: str | None) -> None:
        """Logs and counts an event that starts no work."""
        self.count("EventsIgnored")
        self.info("Event ignored", reason=reason, instance=instance_id or _NONE, stage="confirm")

    def released(self, drain: Drain, held: float) -> None:
        """Logs a finished drain, and sends its outcome and the time it was held as metrics."""
        outcome = str(drain.outcome)
        self.info(
            "Drain finished",
            drain,
            outcome=outcome,
            reason=drain.reason,
            held_seconds=round(held, 1),
            forced=drain.forced,
            disruptions=[disruption.text for disruption in drain.disruptions],
        )
        self.count("DrainsWithDisruptions", drain.alarms and drain.outcome is not Outcome.OBSERVED)
        self._send({"Drains": 1, "TimeHeld": held}, outcome=outcome)

    def count(self, name: str, amount: int = 1) -> None:
        with self._lock:
            self._counts[name] += amount

    def flush(self) -> None:
        """Sends the counts as metrics. Zeros are left out, because CloudWatch charges for them."""
        with self._lock:
            counts = +self._counts
            self._counts.clear()
        if counts:
            self._send(counts)

    def _send(self, values: Mapping[str, float], **dimensions: str) -> None:
        metrics = EphemeralMetrics(namespace=NAMESPACE)
        for name, text in {"cluster": self._cluster, **dimensions}.items():
            metrics.add_dimension(name, text)
        for name, value in values.items():
            is_time = name.endswith(("Seconds", "TimeHeld"))
            metrics.add_metric(name, MetricUnit.Seconds if is_time else MetricUnit.Count, value)
        # One write, because `print` makes two, and another thread's line can come between them.
        sys.stdout.write(json.dumps(metrics.serialize_metric_set(), separators=(",", ":")) + "\n")

    def _fields(self, drain: Drain | None, fields: Json) -> Json:
        return {
            "cluster": self._cluster,
            "instance": drain.instance_id if drain else _NONE,
            "node": (drain and drain.node) or _NONE,
            "stage": drain.stage if drain else _NONE,
            **fields,
        }
