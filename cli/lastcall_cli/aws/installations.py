"""Finds lastcall's installations in a region, whether CloudFormation or Terraform deployed them.

The search goes through SQS triggers and CloudFormation stacks. It never lists Lambda functions,
because that permission shows the environment variables of every function in the region.
"""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

from lastcall.aws.session import Aws
from lastcall.errors import DeniedError, LastcallError
from lastcall.settings import load_settings
from lastcall.type_aliases import Json
from lastcall_cli.aws.stack_resources import read_function, triggers, variables_of
from lastcall_cli.aws.stacks import DeployedStack, list_stacks, read_stack

HANDLER = "lastcall.app.handler"


@dataclass(frozen=True)
class Installation:
    """One deployment of lastcall, which serves one cluster.

    Its settings are read only on request, so that one installation with invalid settings does not
    make the search for the others fail.
    """

    cluster: str
    name: str  # The stack's, or else the function's.
    read: Callable[[], DeployedStack]


@dataclass
class Search:
    """Searches for lastcall's installations with whichever AWS permissions the caller has.

    A denied call is recorded in `denials`, and is never taken to mean "not installed".
    """

    aws: Aws
    denials: list[DeniedError] = field(default_factory=list)
    _by_function: dict[str, Installation] = field(default_factory=dict)

    def all(self) -> list[Installation]:
        """Returns the installations, sorted by cluster. If a call was denied, there may be more."""
        self._try(self._search_triggers)
        installations = self._try(self._search_stacks)
        if self.denials and not installations:
            raise self.denials[0]
        return installations

    def for_cluster(self, cluster: str) -> Installation | None:
        """Returns a cluster's installation, or None if it is certain that there is none."""
        by_name = partial(self._add_function, _terraform_name(cluster))
        for search in (self._search_triggers, by_name, self._search_stacks):
            if installation := find_installation(self._try(search), cluster):
                return installation
        if self.denials:
            raise self.denials[0]
        return None

    def _try(self, search: Callable[[], None]) -> list[Installation]:
        """Runs one kind of search, and returns all installations that are known so far."""
        try:
            search()
        except DeniedError as denial:
            self.denials.append(denial)
        return sorted(self._by_function.values(), key=attrgetter("cluster", "name"))

    def _search_triggers(self) -> None:
        for trigger in triggers(self.aws):
            source = trigger.get("EventSourceArn", "")
            if not source.endswith(".fifo"):
                continue
            function = trigger["FunctionArn"].split(":")[6]
            try:
                self._add_function(function)
            except DeniedError as denial:
                # The Terraform module names the queue after the function. Any other function
                # either is not lastcall's, or will be found through its stack.
                if source.endswith(f":{function}.fifo"):
                    self.denials.append(denial)

    def _add_function(self, name: str) -> None:
        function = read_function(self.aws, name)
        if function and function.get("Handler") == HANDLER:
            variables = function.get("Environment", {}).get("Variables", {})
            cluster = variables.get("LASTCALL_CLUSTER_NAME", f"unknown ({name})")
            self._by_function[name] = Installation(cluster, name, partial(_as_stack, function))

    def _search_stacks(self) -> None:
        for cluster, name, function in list_stacks(self.aws):
            self._by_function.setdefault(
                function, Installation(cluster, name, partial(read_stack, self.aws, name))
            )


def find_installation(among: Iterable[Installation], cluster: str) -> Installation | None:
    """Returns the installation that serves a cluster, or None. Raises if there are several."""
    serving = [installation for installation in among if installation.cluster == cluster]
    if len(serving) > 1:
        raise LastcallError(
            f"lastcall is installed more than once for cluster {cluster}, and the installations "
            f"would fight over its nodes: {', '.join(other.name for other in serving)}. "
            "Remove all but one, or choose one with --stack."
        )
    return serving[0] if serving else None


def _terraform_name(cluster: str) -> str:
    """Returns the name that infra/terraform/main.tf gives a cluster's function by default."""
    digest = hashlib.sha1(cluster.encode(errors="replace"), usedforsecurity=False).hexdigest()
    return f"lastcall-{cluster}" if len(cluster) <= 32 else f"lastcall-{cluster[:23]}-{digest[:8]}"


def _as_stack(function: Json) -> DeployedStack:
    """Derives an installation's settings and outputs from its Lambda function's configuration."""
    name = function["FunctionName"]
    variables = variables_of(function)
    outputs = {
        "FunctionName": name,
        "GateFunctionName": variables.get("LASTCALL_GATE_FUNCTION", ""),
        "RoleArn": function["Role"],
        "LogGroupName": function.get("LoggingConfig", {}).get("LogGroup", f"/aws/lambda/{name}"),
    }
    return DeployedStack(name, load_settings(variables), outputs, is_stack=False)
