"""Log lines and CloudWatch metrics."""

import json
import sys
import threading
from collections import Counter
from typing import Any

from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import Outcome
from lastcall.errors import LastcallError

NAMESPACE = "lastcall"
_NONE = "-"


class Telemetry:
    """Safe to use from the threads of a pass."""

    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
        self._logger = Logger(service="lastcall")
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def info(self, message: str, drain: Drain | None = None, **fields: Any) -> None:
        self._logger.info(message, extra=self._fields(drain, fields), stacklevel=3)

    def warning(self, message: str, drain: Drain | None = None, **fields: Any) -> None:
        self._logger.warning(message, extra=self._fields(drain, fields), stacklevel=3)

    def failure(
        self, message: str, error: Exception, drain: Drain | None = None, **fields: Any
    ) -> None:
        """Logs and counts an error. Only a bug gets a traceback."""
        self.count("Errors")
        self._logger.error(
            message,
            exc_info=None if isinstance(error, LastcallError) else error,
            extra=self._fields(drain, {**fields, "error": str(error)}),
            stacklevel=3,
        )

    def ignored(self, reason: str, instance_id: str | None) -> None:
        self.count("EventsIgnored")
        self.info("Event ignored", reason=reason, instance=instance_id or _NONE, stage="confirm")

    def released(self, drain: Drain, held: float) -> None:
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
        metrics = self._metrics()
        metrics.add_dimension("outcome", outcome)
        metrics.add_metric("Drains", MetricUnit.Count, 1)
        metrics.add_metric("TimeHeld", MetricUnit.Seconds, held)
        _write(metrics)

    def count(self, name: str, amount: int = 1) -> None:
        with self._lock:
            self._counts[name] += amount

    def flush(self) -> None:
        """Sends no zeros: CloudWatch charges for each metric in each hour that it has a value."""
        with self._lock:
            counts, self._counts = +self._counts, Counter()
        if counts:
            metrics = self._metrics()
            for name, amount in counts.items():
                unit = MetricUnit.Seconds if name.endswith("Seconds") else MetricUnit.Count
                metrics.add_metric(name, unit, amount)
            _write(metrics)

    def _metrics(self) -> EphemeralMetrics:
        metrics = EphemeralMetrics(namespace=NAMESPACE)
        metrics.add_dimension("cluster", self._cluster)
        return metrics

    def _fields(self, drain: Drain | None, fields: dict[str, Any]) -> dict[str, Any]:
        about = {"cluster": self._cluster, "instance": _NONE, "node": _NONE, "stage": _NONE}
        if drain is not None:
            about |= {"instance": drain.instance_id, "node": drain.node or _NONE}
            about["stage"] = str(drain.stage)
        return about | fields


def _write(metrics: EphemeralMetrics) -> None:
    """Prints them in one piece. `print` takes two, and another thread can come between."""
    sys.stdout.write(json.dumps(metrics.serialize_metric_set(), separators=(",", ":")) + "\n")
