"""Serves moto on a loopback port. moto's state is global, so a process has one Cloud."""

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from moto.autoscaling.responses import AutoScalingResponse
from moto.backends import get_backend
from moto.core.responses import ActionResult, BaseResponse
from moto.core.utils import camelcase_to_underscores
from moto.ec2.responses import EC2Response
from moto.eks.responses import EKSResponse
from moto.elb.responses import ELBResponse
from moto.elbv2.responses import ELBV2Response

from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall_sandbox.aws.account import ACCOUNT, ADMIN_KEY, FUNCTION_KEY, GATE_KEY, REGION, ZONE
from lastcall_sandbox.aws.corrections import correct_moto
from lastcall_sandbox.aws.direct import direct_session
from lastcall_sandbox.aws.interceptor import Interceptor
from lastcall_sandbox.aws.shortcuts import moto_server
from lastcall_sandbox.serving import serve

Params = dict[str, Any]

_RESPONSES: dict[str, type[BaseResponse]] = {
    "autoscaling": AutoScalingResponse,
    "ec2": EC2Response,
    "eks": EKSResponse,
    "elb": ELBResponse,
    "elbv2": ELBV2Response,
}
_STATEFUL = ("autoscaling", "dynamodb", "elb", "elbv2", "events", "sqs")
_OF_A_DEPLOYMENT = ("cloudwatch", "lambda", "logs")
_SLOW_TO_LOAD = ("apigateway", "apigatewayv2")


class Cloud:
    """The sandbox's AWS account, with clients for an administrator and for each function."""

    def __init__(self, stack: ExitStack) -> None:
        self.lock = threading.RLock()
        self.interceptor = Interceptor(moto_server(), self.lock)
        self.endpoint = f"http://{stack.enter_context(serve(self.interceptor))}"
        self._session = direct_session(ADMIN_KEY, self.endpoint, self.interceptor)
        # Made once, because clients are slow to make and hold no state.
        self.admin = Aws(direct_session(ADMIN_KEY, self.endpoint, self.interceptor), self.endpoint)
        self.as_function = Aws(
            direct_session(FUNCTION_KEY, self.endpoint, self.interceptor), self.endpoint
        )
        self._clients: dict[str, Any] = {}
        self._clients_lock = threading.Lock()
        # What moto does not keep.
        self.stacks: list[Any] = []
        self.access_entries: dict[str, dict[str, Any]] = {}  # By principal.
        self.recursion: dict[str, str] = {}  # By function.
        self.iam: Any = get_backend("iam")[ACCOUNT]["aws"]
        correct_moto()
        ec2 = self.backend("ec2")
        self.vpc_id: str = ec2.create_vpc("10.0.0.0/16").id
        self.subnet_id: str = ec2.create_subnet(self.vpc_id, "10.0.0.0/17", None, ZONE).id

    @cached_property
    def as_gate(self) -> Aws:
        return Aws(direct_session(GATE_KEY, self.endpoint, self.interceptor), self.endpoint)

    def client(self, service: Any) -> Any:
        """Returns a boto3 client that has an administrator's rights."""
        with self._clients_lock:
            if service not in self._clients:
                self._clients[service] = self._session.client(service, endpoint_url=self.endpoint)
            return self._clients[service]

    def backend(self, service: Any) -> Any:
        """Returns moto's model of a service, for changes that should not count as API calls."""
        return get_backend(service)[ACCOUNT][REGION]

    def mappings_of(self, function_arn: str) -> list[Any]:
        """Returns the function's event source mappings."""
        mappings = list(self.backend("lambda")._event_source_mappings.values())
        return [mapping for mapping in mappings if mapping.function_arn == function_arn]

    def answer(self, service: str, action: str, stand_in: Callable[[Params], object]) -> None:
        """Lets `stand_in` answer an action. moto still parses the call and writes the reply."""

        def method(response: Any) -> ActionResult:
            # moto parses the query protocol, but not the path of a REST call.
            if service == "eks":
                params = {key: response._get_param(key) for key in ("name", "nodegroupName")}
            else:
                params = response.params
            return ActionResult(stand_in(params) or {})

        setattr(_RESPONSES[service], camelcase_to_underscores(action), method)

    def reset(self, clock: Clock) -> None:
        """Empties the account for the next sandbox. The VPC and its subnet stay."""
        with self.lock:
            for service in (*_STATEFUL, *_OF_A_DEPLOYMENT):
                self.backend(service).reset()
            for resources in (self.stacks, self.access_entries, self.recursion, self.iam.roles):
                resources.clear()
            for service in _SLOW_TO_LOAD:
                if f"moto.{service}.models" in sys.modules:
                    self.backend(service).reset()
            for backend in get_backend("route53")[ACCOUNT].values():
                backend.reset()
            ec2 = self.backend("ec2")
            for resources in (ec2.reservations, ec2.enis, ec2.volumes, ec2.tags):
                resources.clear()
            groups = ec2.groups[self.vpc_id]
            for key in [key for key, group in groups.items() if group.name != "default"]:
                del groups[key]
            self.interceptor.reset(clock)
