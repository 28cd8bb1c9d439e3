"""Finds lastcall's installations, whatever deployed them.

It never lists functions, since that right shows the variables of every one in the region.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from lastcall.aws.session import Aws
from lastcall.errors import DeniedError, LastcallError
from lastcall.settings import Settings, load_settings, parameter, variable
from lastcall_cli.aws.functions import fifo_consumers, read_function
from lastcall_cli.aws.stacks import DeployedStack, list_stacks, read_stack

HANDLER = "lastcall.app.handler"


@dataclass(frozen=True)
class Installation:
    """Its settings are read apart, so that bad ones in one installation hide no other."""

    cluster: str
    name: str
    read: Callable[[], DeployedStack]


@dataclass
class Search:
    """Looks in each place that the caller may read. A denial is never taken for "not there"."""

    aws: Aws
    denials: list[DeniedError] = field(default_factory=list)
    _by_function: dict[str, Installation] = field(default_factory=dict)

    def all(self) -> list[Installation]:
        """The installations, by cluster. If `denials` has any afterwards, there may be more."""
        self._look(self._triggers)
        self._look(self._stacks)
        if self.denials and not self._by_function:
            raise self.denials[0]
        return self._found()

    def for_cluster(self, cluster: str) -> Installation | None:
        for place in (self._triggers, partial(self._function, _usual_name(cluster)), self._stacks):
            self._look(place)
            if found := find_installation(self._found(), cluster):
                return found
        if self.denials:
            raise self.denials[0]
        return None

    def _found(self) -> list[Installation]:
        return sorted(self._by_function.values(), key=lambda found: (found.cluster, found.name))

    def _look(self, place: Callable[[], None]) -> None:
        try:
            place()
        except DeniedError as denial:
            self.denials.append(denial)

    def _triggers(self) -> None:
        for function, queue in fifo_consumers(self.aws):
            try:
                self._function(function)
            except DeniedError as denial:
                # The Terraform module gives both one name. Any other is a stack's, or not ours.
                if queue == f"{function}.fifo":
                    self.denials.append(denial)

    def _function(self, name: str) -> None:
        function = read_function(self.aws, name)
        if function is not None and function.get("Handler") == HANDLER:
            self._by_function[name] = _installation(function)

    def _stacks(self) -> None:
        for cluster, name, function in list_stacks(self.aws):
            found = Installation(cluster, name, partial(read_stack, self.aws, name))
            self._by_function.setdefault(function, found)


def _usual_name(cluster: str) -> str:
    """The name that infra/terraform/main.tf gives the function by default."""
    digest = hashlib.sha1(cluster.encode(errors="replace"), usedforsecurity=False).hexdigest()
    return f"lastcall-{cluster if len(cluster) <= 32 else f'{cluster[:23]}-{digest[:8]}'}"


def find_installation(among: Iterable[Installation], cluster: str) -> Installation | None:
    found = [installation for installation in among if installation.cluster == cluster]
    if len(found) > 1:
        raise LastcallError(
            f"Cluster {cluster} has more than one installation, and they would fight over its "
            f"nodes: {', '.join(other.name for other in found)}. "
            "Remove one, or name one with --stack."
        )
    return next(iter(found), None)


def _installation(function: Mapping[str, Any]) -> Installation:
    name, environment = function["FunctionName"], function.get("Environment", {})
    variables = environment.get("Variables", {})

    def read() -> DeployedStack:
        if "Error" in environment:
            cause = environment["Error"].get("Message", "").rstrip(".")
            raise LastcallError(f"The settings of function {name} cannot be read: {cause}.")
        settings = load_settings(variables)
        outputs = {
            "FunctionName": name,
            "QueueUrl": settings.queue_url,
            "TableName": settings.table_name,
            "GateFunctionName": variables.get(variable("gate_function"), ""),
            "RoleArn": function["Role"],
            "LogGroupName": function.get("LoggingConfig", {}).get(
                "LogGroup", f"/aws/lambda/{name}"
            ),
        }
        given = {parameter(key): variables.get(variable(key), "") for key in Settings.model_fields}
        return DeployedStack(name, settings, given, outputs, is_stack=False)

    return Installation(variables.get(variable("cluster_name"), f"unknown ({name})"), name, read)
