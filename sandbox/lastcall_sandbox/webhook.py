"""The real gate in a sandbox: its function behind API Gateway, and its webhook in the cluster."""

import json
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import yaml
from werkzeug import Request, Response

from lastcall.clock import Clock
from lastcall_sandbox import DATA
from lastcall_sandbox.aws.api_gateway import HttpApi, PrivateRestApi, error
from lastcall_sandbox.aws.cloud import Cloud
from lastcall_sandbox.aws.deployment import DeployedFunction
from lastcall_sandbox.aws.functions import CrashError, Function, GateInProcess, UnderLambda
from lastcall_sandbox.aws.template import Template
from lastcall_sandbox.cluster.admin import Admin, Json, RefusedError, collection, path_of
from lastcall_sandbox.cluster.cluster import GATE_CONFIGURATION
from lastcall_sandbox.timing import wait_until

_PLACEHOLDER = "https://gate.invalid/SECRET"
_NO_SUCH_POD = "is-the-gate-in-force"


@dataclass
class Review:
    """One call from the API server to the gate, and its result."""

    at: float
    request: Json = field(repr=False)  # `request` and `response` are the AdmissionReview's.
    response: Json | None  # None if the call failed.
    status: int  # The HTTP status.
    seconds: float

    @property
    def name(self) -> str:
        return str(self.request.get("name", ""))

    @property
    def user(self) -> str:
        return str(self.request.get("userInfo", {}).get("username", ""))

    @property
    def is_refused(self) -> bool:
        return self.response is not None and not self.response["allowed"]

    @property
    def is_made_dry(self) -> bool:
        """Whether the gate allowed the eviction, but turned it into a dry run."""
        return self.response is not None and "patch" in self.response


class HostedGate:
    """Runs the gate's function behind API Gateway, and records each call in `calls`.

    Lambda starts an execution environment for each concurrent call. Here calls queue for a few
    environments, because many cold starts on one machine would be slower than any on AWS.
    """

    def __init__(
        self,
        deployed: DeployedFunction,
        template: Template,
        cloud: Cloud,
        clock: Clock,
        admin: Admin,
        *,
        fast: bool,
    ) -> None:
        self.deployed = deployed
        variables = self.deployed.variables
        self.url = f"{variables['LASTCALL_GATE_ENDPOINT']}/{variables['LASTCALL_GATE_TOKEN']}"
        self.calls: list[Review] = []
        self.lines: list[dict[str, Any]] = []
        self.crashes: list[CrashError] = []
        self.fails: Callable[[Json], object] = lambda request: False
        api = PrivateRestApi if template.parameters["Gate"] == "private" else HttpApi
        self.api = api(template, clock, self._submit)
        self.environments: list[Function] = []
        runner = GateInProcess if fast else UnderLambda
        self._new_environment = partial(runner, self.deployed, clock, cloud)
        self._idle: list[Function] = []
        self._clock = clock
        self._admin = admin
        self._probes = 0
        self.scale_to(2)

    def scale_to(self, count: int) -> None:
        """Raises the number of execution environments. No call may be under way."""
        while len(self.environments) < count:
            environment = self._new_environment()
            environment.lines = self.lines
            self.environments.append(environment)
            self._idle.append(environment)
        self._pool = ThreadPoolExecutor(len(self.environments), "gate")

    def install(self, exits: ExitStack) -> None:
        """Applies infra/gate.yaml, and deletes its objects again when the sandbox ends."""
        for manifest in self._manifests():
            exits.callback(self._admin.attempt, "DELETE", path_of(manifest))
        self.turn_on()

    def turn_on(self) -> None:
        for manifest in self._manifests():
            self._admin.attempt("DELETE", path_of(manifest))
            marks = manifest["metadata"].setdefault("annotations", {})
            marks["kubectl.kubernetes.io/last-applied-configuration"] = json.dumps(manifest)
            self._admin.create(manifest)
        wait_until(self.is_in_force, "the gate's webhook to be in force")

    def turn_off(self) -> None:
        self._admin.attempt("DELETE", GATE_CONFIGURATION)
        wait_until(lambda: not self.is_in_force(), "the gate's webhook to be removed")

    def is_in_force(self) -> bool:
        """Whether the API server calls the gate. This probe never reaches the gate's function."""
        before = self._probes
        path = f"{collection('v1', 'Pod', 'default')}/{_NO_SUCH_POD}/eviction"
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction"}
        with suppress(RefusedError):
            self._admin.request("POST", path, eviction | {"metadata": {"name": _NO_SUCH_POD}})
        return self._probes > before

    def restart(self) -> None:
        """Stops the function, so that the next calls start cold and read its variables again."""
        for environment in self.environments:
            environment.stop()

    def answer(self, request: Request) -> Response:
        began = self._clock.now()
        admission = _part("request", request.get_data()) or {}
        if admission.get("name") == _NO_SUCH_POD:
            self._probes += 1
            return error(503, "Service Unavailable")
        if not self.deployed.exists or self.fails(admission):
            response = error(503, "Service Unavailable")
        else:
            response = self.api.answer(request)
        answer = _part("response", response.get_data()) if response.status_code == 200 else None
        took = self._clock.now() - began
        self.calls.append(Review(began, admission, answer, response.status_code, took))
        return response

    def _submit(self, event: object) -> Future[object]:
        return self._pool.submit(self._invoke, event)

    def _invoke(self, event: object) -> object:
        environment = self._idle.pop()  # The one that ran last, so that few have to start.
        try:
            return environment.invoke(event)
        except CrashError as crash:
            self.crashes.append(crash)
            raise
        finally:
            self._idle.append(environment)

    def _manifests(self) -> list[Json]:
        return list(json.loads(_manifests_as_json().replace(_PLACEHOLDER, self.url)))

    def close(self) -> None:
        self.fails = lambda request: True
        self._pool.shutdown(cancel_futures=True)
        self.restart()


@cache
def _manifests_as_json() -> str:
    """Returns infra/gate.yaml as JSON, which each sandbox can parse far faster than YAML."""
    return json.dumps(list(yaml.safe_load_all((DATA / "gate.yaml").read_text())))


def _part(key: str, body: bytes) -> Json | None:
    """Returns one key of a JSON body, or None, because anyone can send anything to the URL."""
    try:
        return dict(json.loads(body)[key])
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
