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
    """Follows both functions: zip, variables, role and access entry. For a real-time sandbox."""

    def __init__(self, sandbox: Sandbox, exits: ExitStack) -> None:
        self._sandbox = sandbox
        self._folder = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="lastcall-")))
        self._serving, self._is_closed = threading.Lock(), False
        exits.callback(self._close)
        self._running: object = None
        self._deploys = 0
        sandbox.stack.delete()
        sandbox.interceptor.stand_ins["lambda:InvokeFunction"] = self._answer_invoke
        sandbox.repeat(self._serve_unless_closed, 0.05)

    def _close(self) -> None:
        """Ends the serving before the function's folder is deleted."""
        self._is_closed = True
        self._sandbox.function.stop()  # So as not to wait for an invocation.
        with self._serving:
            self._sandbox.function.stop()
            self._sandbox.serve_gate(None)

    def _serve_unless_closed(self) -> bool:
        with self._serving:
            return not self._is_closed and self._follow() and self._sandbox.trigger.deliver()

    def _answer_invoke(self, request: Request) -> Response:
        with self._serving:
            self._follow()
        return self._sandbox.function.answer_invoke(request)

    def _follow(self) -> bool:
        """Takes up a deploy between two invocations. Returns whether there is a function."""
        sandbox = self._sandbox
        with sandbox.cloud.lock:
            found = self._find()
            gate = found.find_gate() if found else None
            state = found and (found.code, found.variables, found.function, gate and gate.variables)
        if found is None:
            sandbox.function.stop()
            self._running = None
            return False
        sandbox.grant(found)
        if state != self._running:
            self._deploys += 1
            package = self._folder / str(self._deploys)
            with zipfile.ZipFile(io.BytesIO(found.code)) as files:
                files.extractall(package)
            artifact = runnable(package)
            sandbox.serve(found)
            artifact.deploy(sandbox)
            sandbox.interceptor.stand_ins["lambda:InvokeFunction"] = self._answer_invoke
            for environment in sandbox.webhook.environments if sandbox.serve_gate(gate) else ():
                assert isinstance(environment, UnderLambda)
                artifact.run_in(environment)
            self._running = state
            return self._follow()  # That took seconds, in which the deploy may have gone on.
        authenticator = sandbox.rig.control_plane.authenticator
        authenticator.gate_groups = gate.kubernetes_groups if gate else None
        return True

    def _find(self) -> Deployment | None:
        cloud = self._sandbox.cloud
        queues = {queue.queue_arn for queue in cloud.backend("sqs").queues.values()}
        roles = {role.arn for role in cloud.iam.roles.values()}
        for function in cloud.backend("lambda").list_functions():
            sources = [one.event_source_arn for one in cloud.mappings_of(function.function_arn)]
            is_whole = len(sources) == 1 and sources[0] in queues and function.role in roles
            if function.handler == HANDLER and is_whole:
                return Deployment(cloud, self._sandbox.clock, function.function_name)
        return None
