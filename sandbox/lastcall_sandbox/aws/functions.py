"""Two ways to run a real handler: as Lambda does, or in this process on the sandbox's clock."""

import io
import json
import logging
import os
import queue
import subprocess
import sys
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from werkzeug import Request, Response

from lastcall.clock import Clock
from lastcall.function import handle, start
from lastcall.gate.webhook import Webhook
from lastcall.reconcile.runtime.runtime import Runtime
from lastcall.settings import Settings
from lastcall_sandbox import processes
from lastcall_sandbox.aws import account, throttle
from lastcall_sandbox.aws.cloud import Cloud
from lastcall_sandbox.aws.deployment import DeployedFunction
from lastcall_sandbox.aws.output import captured
from lastcall_sandbox.errors import SandboxError
from lastcall_sandbox.serving import serve


class CrashError(SandboxError):
    """The invocation raised, died or ran out of time."""


class Function(ABC):
    """Runs a Lambda function, and keeps its output: log `lines`, and CloudWatch `metrics`."""

    def __init__(self, stack: DeployedFunction, clock: Clock, cloud: Cloud) -> None:
        self.lines: list[dict[str, Any]] = []
        self.metrics: list[dict[str, Any]] = []
        self.listeners: list[Callable[[dict[str, Any]], None]] = []
        self.invocations = 0
        self.billed_seconds = 0.0
        self._stack = stack
        self._cloud = cloud
        self._clock = clock
        self._timeout: float = stack.function["Timeout"]
        self._one_at_a_time = threading.Lock()

    def invoke(self, payload: object) -> object:
        """Invokes the function and returns its result. Raises CrashError if it fails."""
        with self._one_at_a_time:
            started = self._clock.now()
            self.invocations += 1
            try:
                return self._invoke(payload)
            finally:
                self.billed_seconds += self._clock.now() - started

    def answer_invoke(self, request: Request) -> Response:
        """Answers a call of the Lambda API's Invoke action."""
        name = self._stack.function_name
        if not self._stack.exists or not request.path.endswith(f"{name}/invocations"):
            headers = {"x-amzn-ErrorType": "ResourceNotFoundException"}
            return Response(json.dumps({"message": "Function not found"}), 404, headers)
        try:
            return Response(json.dumps(self.invoke(json.loads(request.data or "{}"))))
        except CrashError as error:
            headers = {"X-Amz-Function-Error": "Unhandled"}
            return Response(json.dumps({"errorMessage": str(error)}), headers=headers)

    @abstractmethod
    def _invoke(self, payload: object) -> object: ...

    @abstractmethod
    def stop(self) -> None:
        """Stops the function, so that the next invocation is a cold start."""

    def _printed(self, text: str) -> None:
        try:
            line = dict(json.loads(text))
        except (ValueError, TypeError):
            line = {"level": "RAW", "message": text.strip()}
        if "_aws" in line:
            self.metrics.append(line)
            self._put_metrics(line)
            return
        self.lines.append(line)
        for listener in self.listeners:
            listener(line)

    def _put_metrics(self, line: dict[str, Any]) -> None:
        """Stores the metrics of a log line in the embedded metric format, as CloudWatch does."""
        for group in line["_aws"]["CloudWatchMetrics"]:
            dimensions = [{"Name": name, "Value": line[name]} for name in group["Dimensions"][0]]
            data = [
                {"MetricName": name, "Values": line[name], "Dimensions": dimensions}
                for name in (metric["Name"] for metric in group["Metrics"])
            ]
            self._cloud.backend("cloudwatch").put_metric_data(group["Namespace"], data)


class InProcess(Function):
    """Runs lastcall's main function in this process, so that it shares the sandbox's clock."""

    def __init__(self, stack: DeployedFunction, clock: Clock, cloud: Cloud) -> None:
        super().__init__(stack, clock, cloud)
        self._runtime: Runtime | None = None

    def stop(self) -> None:
        self._runtime = None

    def _new_runtime(self, settings: Settings) -> Runtime:
        return Runtime(settings, self._cloud.as_function, self._clock)

    def _invoke(self, payload: object) -> object:
        output = io.StringIO()
        started = self._clock.now()
        for handler in logging.getLogger("lastcall").handlers:
            if isinstance(handler, logging.StreamHandler):
                handler.stream = output
        try:
            with captured(output, this_thread_only=False):
                runtime = self._runtime or start(
                    self._stack.variables, self._new_runtime, payload, self._timeout
                )
                self._runtime = runtime
                handle(runtime, payload, self._timeout)
        except Exception as error:
            raise CrashError(f"The function raised {error!r}") from error
        finally:
            for text in output.getvalue().splitlines():
                self._printed(text)
        if self._clock.now() - started > self._timeout:
            raise CrashError("The function ran past its timeout")
        return None


class GateInProcess(Function):
    """Runs the gate's function in this process, so that it shares the sandbox's clock."""

    def __init__(self, stack: DeployedFunction, clock: Clock, cloud: Cloud) -> None:
        super().__init__(stack, clock, cloud)
        self._webhook: Webhook | None = None

    def stop(self) -> None:
        self._webhook = None

    def _invoke(self, payload: Any) -> object:
        output = io.StringIO()
        try:
            with captured(output, this_thread_only=True):
                self._webhook = self._webhook or Webhook(
                    self._stack.variables, self._cloud.as_gate, _NeverSkips(self._clock)
                )
                return json.loads(json.dumps(self._webhook.handle(payload)))
        except Exception as error:
            raise CrashError(f"The gate raised {error!r}") from error
        finally:
            for text in output.getvalue().splitlines():
                self._printed(text)


class _NeverSkips(Clock):
    """The sandbox's clock, but with sleeps that take real time.

    Skipping time waits for all running timers, and one of them may be the evictor that is waiting
    for the gate's answer.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    def now(self) -> float:
        return self._clock.now()


class UnderLambda(Function):
    """Runs a function in its own process, under AWS's Lambda runtime interface client.

    This class serves the Lambda Runtime API that the client polls.
    """

    def __init__(self, stack: DeployedFunction, clock: Clock, cloud: Cloud) -> None:
        super().__init__(stack, clock, cloud)
        # To run a built package instead of the checkout, change these three.
        self.python = [sys.executable]
        self.task_root: Path | None = None
        self.variables: Mapping[str, str] = {}
        self.cpu_share: float | None = None  # Of one core, from the next cold start on.
        self._process: subprocess.Popen[bytes] | None = None
        self._running = ExitStack()
        self._requests: queue.Queue[object] = queue.Queue()
        self._results: queue.Queue[object] = queue.Queue()

    @property
    def peak_memory(self) -> int:
        """The largest resident memory of the function's current process, in bytes."""
        assert self._process is not None
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    @property
    def cpu_seconds(self) -> float:
        assert self._process is not None
        fields = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def stop(self) -> None:
        self._running.close()
        self._process = None

    def _invoke(self, payload: object) -> object:
        if self._process is None:
            self._start()
        self._requests.put(payload)
        try:
            result = self._results.get(timeout=self._timeout + 10)  # Lambda gives 10s to start.
        except queue.Empty:
            result = CrashError("The function ran past its timeout")
        if isinstance(result, CrashError):
            self.stop()
            raise result
        return result

    def _start(self) -> None:
        self._requests = queue.Queue()
        self._results = queue.Queue()
        address = self._running.enter_context(serve(Request.application(self._runtime_api)))
        env = {
            **account.variables(self._cloud.endpoint, self._stack.key),
            **self._stack.variables,
            **self.variables,
            "AWS_LAMBDA_RUNTIME_API": address,
            "AWS_LAMBDA_FUNCTION_NAME": self._stack.function_name,
            "PYTHONUNBUFFERED": "1",
        }
        command = [*self.python, "-m", "awslambdaric", self._stack.function["Handler"]]
        self._process = processes.start(command, subprocess.PIPE, env, self.task_root or Path("/"))
        reader = threading.Thread(
            target=self._read, args=(self._process, self._results), daemon=True
        )
        reader.start()
        self._running.callback(self._requests.put, _STOP)
        self._running.callback(reader.join)
        self._running.callback(processes.stop, self._process)
        if self.cpu_share is not None:
            arguments = [throttle.__file__, str(self._process.pid), str(self.cpu_share)]
            throttler = processes.start([sys.executable, "-IS", *arguments], subprocess.DEVNULL)
            self._running.callback(processes.stop, throttler)

    def _read(self, process: subprocess.Popen[bytes], results: "queue.Queue[object]") -> None:
        assert process.stdout is not None
        text = b""
        with process.stdout as output:
            for text in output:
                self._printed(text.decode(errors="replace"))
        results.put(
            CrashError(f"The function died, after printing {text.decode(errors='replace')!r}")
        )

    def _runtime_api(self, request: Request) -> Response:
        if request.method == "POST":
            result = json.loads(request.data)
            if request.path.endswith("/error"):
                result = CrashError(f"The function raised: {result.get('errorMessage')}")
            self._results.put(result)
            return Response(status=202)
        payload = self._requests.get()
        if payload is _STOP:
            return Response(status=500)
        headers = {
            "Lambda-Runtime-Aws-Request-Id": str(uuid.uuid4()),
            "Lambda-Runtime-Deadline-Ms": str(int((time.time() + self._timeout) * 1000)),
            "Lambda-Runtime-Invoked-Function-Arn": self._stack.function_arn,
        }
        return Response(json.dumps(payload), headers=headers, content_type="application/json")


_STOP = object()
