"""Kills the function in the middle of a pass."""

import threading

from botocore.client import BaseClient

from lastcall.kube.client import Kube
from lastcall_sandbox.aws.account import FUNCTION_KEY
from lastcall_sandbox.aws.functions import CrashError


class Killed(BaseException):
    pass


class Killer:
    """Kills the function just before or after its write number `number`.

    From then on, the calls of the function's other threads fail too.
    """

    def __init__(self, cluster, patch, number, moment, counts=lambda name: True):
        self.victim = None
        self._dead = False
        self._left = number
        self._moment = moment
        self._counts = counts
        self._lock = threading.Lock()
        aws = BaseClient._make_api_call
        kube = Kube.request
        invoke = cluster.function._invoke

        def call_aws(client, name, params):
            if client._request_signer._credentials.access_key != FUNCTION_KEY:
                return aws(client, name, params)
            writes = not name.startswith(("Describe", "Query"))
            return self._call(name, writes, lambda: aws(client, name, params))

        def call_kube(client, method, url, *rest, **named):
            return self._call(
                url, method != "GET", lambda: kube(client, method, url, *rest, **named)
            )

        def invoke_or_die(payload):
            try:
                return invoke(payload)
            except Killed:
                self._dead = False
                cluster.function.stop()
                raise CrashError("killed") from None

        patch.setattr(BaseClient, "_make_api_call", call_aws)
        patch.setattr(Kube, "request", call_kube)
        patch.setattr(cluster.function, "_invoke", invoke_or_die)

    def _call(self, name, writes, call):
        writes = writes and self._counts(name)
        with self._lock:
            if self._dead:
                raise Killed
            fatal = writes and self._left == 0
            self._left -= writes
            if fatal:
                self._dead = True
                self.victim = name
        if not fatal:
            return call()
        if self._moment == "after":
            call()
        raise Killed
