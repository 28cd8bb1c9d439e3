"""Runs a lastcall that the user deploys into the sandbox's account, as with Terraform."""

import io
import tempfile
import threading
import zipfile
from contextlib import ExitStack
from pathlib import Path

from werkzeug import Request, Response

from lastcall_cli.aws.installations import HANDLER
from lastcall_sandbox.artifact import runnable
from lastcall_sandbox.aws.deployment import Deployment
from lastcall_sandbox.aws.functions import UnderLambda
from lastcall_sandbox.sandbox import Sandbox


class Host:
    """Runs both functions with the zip, variables, role and access entry that are deployed.

    It checks for a new deploy before each invocation. The sandbox must run in real time.
    """

    def __init__(self, sandbox: Sandbox, exits: ExitStack) -> None:
        self._sandbox = sandbox
        self._folder = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="lastcall-")))
        self._serving = threading.Lock()
        self._is_closed = False
        exits.callback(self._close)
        self._running: object = None
        self._deploys = 0
        sandbox.stack.delete()
        sandbox.interceptor.stand_ins["lambda:InvokeFunction"] = self._answer_invoke
        sandbox.repeat(self._serve_unless_closed, 0.05)

    def _close(self) -> None:
        """Stops both functions before their folder is deleted."""
        self._is_closed = True
        self._sandbox.function.stop()  # So as not to wait for an invocation.
        with self._serving:
            self._sandbox.function.stop()
            self._sandbox.serve_gate(None)

    def _serve_unless_closed(self) -> bool:
        with self._serving:
            return not self._is_closed and self._apply_deploy() and self._sandbox.trigger.deliver()

    def _answer_invoke(self, request: Request) -> Response:
        with self._serving:
            self._apply_deploy()
        return self._sandbox.function.answer_invoke(request)

    def _apply_deploy(self) -> bool:
        """Switches to the latest deploy, if it is new. Returns whether a function is deployed."""
        sandbox = self._sandbox
        with sandbox.cloud.lock:
            deployment = self._find()
            gate = deployment.find_gate() if deployment else None
            state = deployment and (
                deployment.code,
                deployment.variables,
                deployment.function,
                gate and gate.variables,
            )
        if deployment is None:
            sandbox.function.stop()
            self._running = None
            return False
        sandbox.grant(deployment)
        if state != self._running:
            self._deploys += 1
            package = self._folder / str(self._deploys)
            with zipfile.ZipFile(io.BytesIO(deployment.code)) as files:
                files.extractall(package)
            artifact = runnable(package)
            sandbox.serve(deployment)
            artifact.deploy(sandbox)
            sandbox.interceptor.stand_ins["lambda:InvokeFunction"] = self._answer_invoke
            if sandbox.serve_gate(gate):
                for environment in sandbox.webhook.environments:
                    assert isinstance(environment, UnderLambda)
                    artifact.run_in(environment)
            self._running = state
            return self._apply_deploy()  # The deploy may have changed in those seconds.
        authenticator = sandbox.rig.control_plane.authenticator
        authenticator.gate_groups = gate.kubernetes_groups if gate else None
        return True

    def _find(self) -> Deployment | None:
        cloud = self._sandbox.cloud
        queues = {queue.queue_arn for queue in cloud.backend("sqs").queues.values()}
        roles = {role.arn for role in cloud.iam.roles.values()}
        for function in cloud.backend("lambda").list_functions():
            sources = [
                mapping.event_source_arn for mapping in cloud.mappings_of(function.function_arn)
            ]
            is_complete = len(sources) == 1 and sources[0] in queues and function.role in roles
            if function.handler == HANDLER and is_complete:
                return Deployment(cloud, self._sandbox.clock, function.function_name)
        return None
