"""Measures the built package: its size, its import time, and what an idle stack costs."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks import measure
from lastcall.packaging import build_zip
from lastcall_sandbox.artifact import Artifact, build_artifact
from lastcall_sandbox.aws.template import source
from lastcall_sandbox.rig import Rig
from lastcall_sandbox.sandbox import Sandbox

_RUNS = 9
_TICKS_A_MONTH = 730 * 60
# Lambda keeps five long polls of 20 seconds open on the queue.
_POLLS_A_MONTH = 5 * 3 * _TICKS_A_MONTH
_TICK_SECONDS = 0.5  # Billed time. Several times what it takes here, to allow for real latency.
_LOG_BYTES = 1000  # Of a tick, with the lines that Lambda adds.


def _import_time(artifact: Artifact, modules: str) -> float:
    code = f"import time; t = time.perf_counter(); import {modules}; print(time.perf_counter() - t)"
    runs = (
        subprocess.check_output([*artifact.command, "-c", code], cwd=artifact.package, env={})
        for _ in range(_RUNS)
    )
    return statistics.median(map(float, runs))


def _help_time() -> float:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run(
            [Path(sys.executable).with_name("lastcall"), "--help"], capture_output=True, check=True
        )
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(_RUNS))


def _alarms() -> float:
    alarms = [
        resource
        for resource in source()["Resources"].values()
        if resource["Type"].endswith("::Alarm") and "Gate" not in resource["Condition"]
    ]
    reads = (
        sum("MetricStat" in query for query in alarm["Properties"].get("Metrics", [])) or 1
        for alarm in alarms
    )
    return sum(reads) * measure.ALARM_MONTH


def run(rig: Rig, checkout: Path) -> str:
    with tempfile.TemporaryDirectory() as folder, Sandbox(rig) as sandbox:
        artifact = build_artifact(checkout, Path(folder))
        artifact.deploy(sandbox)
        sandbox.add_node()
        tick = {"detail-type": "Scheduled Event"}
        sandbox.function.invoke(tick)
        sandbox.interceptor.calls.clear()
        sandbox.function.billed_seconds = 0
        sandbox.function.invoke(tick)
        sandbox.run(lambda: sandbox.function.metrics)
        metrics = sandbox.function.metrics[-1]["_aws"]["CloudWatchMetrics"][0]["Metrics"]
        assert len(json.dumps(sandbox.function.metrics[-1])) < _LOG_BYTES
        per_tick = (
            _TICK_SECONDS * measure.gigabytes(sandbox) * measure.GB_SECOND
            + measure.INVOCATION
            + 3 * measure.FIFO_REQUEST
            + measure.READ_UNIT
            + _LOG_BYTES / 1e9 * measure.LOG_GB
        )
        idle = (
            _TICKS_A_MONTH * per_tick
            + _POLLS_A_MONTH * measure.FIFO_REQUEST
            + len(metrics) * measure.METRIC_MONTH
        )
        size = sum(path.stat().st_size for path in artifact.package.rglob("*") if path.is_file())
        archive = Path(folder, "lastcall.zip")
        code = checkout / "handler"
        with mock.patch.dict(os.environ, PYTHON=str(artifact.python)):
            build_zip(code / "lastcall", code / "requirements.txt", archive, print)
        rows: list[list[object]] = [
            ["Package, zipped", f"{archive.stat().st_size / 1e6:.1f} MB"],
            ["Package, unzipped", f"{size / 1e6:.0f} MB"],
            ["Imports before a heartbeat", f"{_import_time(artifact, 'lastcall.app'):.2f} s"],
            [
                "Imports for a drain",
                f"{_import_time(artifact, 'lastcall.app, kubernetes.client.api_client'):.2f} s",
            ],
            ["AWS calls of an idle tick", len(sandbox.interceptor.by_function())],
            ["Time of an idle tick", f"{sandbox.function.billed_seconds:.2f} s"],
            ["An idle stack, with its alarms", f"${idle + _alarms():.2f} a month"],
            ["The same, with `CreateAlarms=false`", f"${idle:.2f} a month"],
            ["`lastcall --help`", f"{_help_time():.2f} s"],
        ]
    return measure.markdown(["What", "Measured"], rows)
