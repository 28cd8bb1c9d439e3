"""Reads an installation of lastcall from the sandbox's account, so that the sandbox can run it."""

import json
from typing import Any

from lastcall.clock import Clock
from lastcall_sandbox.aws.account import ACCOUNT, FUNCTION_KEY, GATE_KEY
from lastcall_sandbox.aws.bus import Bus
from lastcall_sandbox.aws.cloud import Cloud
from lastcall_sandbox.aws.iam import Role


class DeployedFunction:
    """A Lambda function and its role. `key` is the access key that it calls AWS with."""

    def __init__(self, cloud: Cloud, function_name: str, key: str) -> None:
        self._cloud = cloud
        self.key = key
        self.function_name = function_name
        function = self._model = cloud.backend("lambda").get_function(function_name)
        self.function_arn: str = function.function_arn
        self.role_arn: str = function.role
        self.variables: dict[str, str] = dict(function.environment_vars)
        self.function: dict[str, Any] = {
            "Handler": function.handler,
            "Timeout": function.timeout,
            "MemorySize": function.memory_size,
            "RecursiveLoop": cloud.recursion.get(function_name, "Terminate"),
        }
        role = cloud.iam.get_role_by_arn(function.role)
        self.role_id: str = role.id
        policies = role.policies.values()
        self.role = Role(cloud, {"Policies": [{"PolicyDocument": json.loads(p)} for p in policies]})

    @property
    def exists(self) -> bool:
        with self._cloud.lock:
            functions = self._cloud.backend("lambda").list_functions()
            return any(function.function_name == self.function_name for function in functions)

    @property
    def kubernetes_groups(self) -> list[str] | None:
        """The groups of the role's EKS access entry, or None if the role has no entry."""
        entry = self._cloud.access_entries.get(self.role_arn)
        return None if entry is None else list(entry["kubernetesGroups"])

    @property
    def code(self) -> bytes:
        return bytes(self._model.code_bytes)


class Deployment(DeployedFunction, Bus):
    """lastcall's main function with its role and queue, whichever tool deployed them."""

    def __init__(self, cloud: Cloud, clock: Clock, function_name: str) -> None:
        Bus.__init__(self, cloud, clock)
        DeployedFunction.__init__(self, cloud, function_name, FUNCTION_KEY)
        (mapping,) = cloud.mappings_of(self.function_arn)
        self.batch_size: int = mapping.batch_size
        self.queue_arn: str = mapping.event_source_arn
        queue = cloud.backend("sqs").queues[self.queue_arn.rpartition(":")[2]]
        self.queue_url = f"{cloud.endpoint}/{ACCOUNT}/{queue.name}"
        self.visibility_timeout = int(queue.visibility_timeout)

    def find_gate(self) -> DeployedFunction | None:
        """Returns the gate's function as the account has it now, or None."""
        name = self.variables.get("LASTCALL_GATE_FUNCTION")
        with self._cloud.lock:
            roles = {role.arn for role in self._cloud.iam.roles.values()}
            for function in self._cloud.backend("lambda").list_functions():
                if function.function_name == name and function.role in roles:
                    return DeployedFunction(self._cloud, function.function_name, GATE_KEY)
        return None

    @property
    def is_triggered(self) -> bool:
        """Whether messages on the queue reach the function now."""
        enabled = any(mapping.enabled for mapping in self._cloud.mappings_of(self.function_arn))
        return enabled and self._model.reserved_concurrency != 0
