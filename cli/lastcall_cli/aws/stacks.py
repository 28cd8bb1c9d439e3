"""Reads lastcall's CloudFormation stack, from which the commands take their settings."""

from collections.abc import Iterator
from dataclasses import dataclass

from lastcall.aws.session import Aws, items
from lastcall.errors import LastcallError, suppress_codes
from lastcall.settings import Settings, load_settings, parameter, variable
from lastcall.type_aliases import Json

_OUTPUTS = {"QueueUrl", "TableName", "FunctionName"}  # Every finished lastcall stack has these.


class NoStackError(LastcallError):
    """CloudFormation has no stack of the given name."""


@dataclass(frozen=True)
class DeployedStack:
    """The settings of one lastcall installation, and the names of its resources."""

    name: str
    settings: Settings
    outputs: dict[str, str]
    is_stack: bool = True  # If False, it was found by its function, and has that function's name.


def read_stack(aws: Aws, name: str) -> DeployedStack:
    """Reads lastcall's settings from a CloudFormation stack's parameters and outputs."""
    stack = describe_stack(aws, name)
    if stack is None:
        raise NoStackError(
            f"There is no stack {name!r} in {aws.session.region_name}. "
            "Name lastcall's CloudFormation stack with --stack, and check --region and --profile."
        )
    outputs = _values(stack, "Output")
    if not outputs.keys() >= _OUTPUTS:
        raise LastcallError(
            f"Stack {name!r} ({stack['StackStatus']}) is not a finished lastcall stack. "
            "Wait until its deploy has finished, or name another stack with --stack."
        )
    values = _values(stack, "Parameter") | outputs
    variables = {variable(key): values.get(parameter(key), "") for key in Settings.model_fields}
    return DeployedStack(name, load_settings(variables), outputs)


def list_stacks(aws: Aws) -> Iterator[tuple[str, str, str]]:
    """Yields the names of the cluster, the stack and the function, for each lastcall stack."""
    for stack in items(aws, "cloudformation:DescribeStacks", "Stacks"):
        parameters = _values(stack, "Parameter")
        outputs = _values(stack, "Output")
        if parameters.keys() >= {"ClusterName", "HookName"} and outputs.keys() >= _OUTPUTS:
            yield parameters["ClusterName"], stack["StackName"], outputs["FunctionName"]


def describe_stack(aws: Aws, name: str) -> Json | None:
    """Returns CloudFormation's description of a stack, or None if there is no such stack."""
    with suppress_codes("ValidationError"):
        return dict(next(items(aws, "cloudformation:DescribeStacks", "Stacks", StackName=name)))
    return None


def _values(stack: Json, kind: str) -> dict[str, str]:
    """Returns a stack's parameters or outputs as a dict. `kind` is "Parameter" or "Output"."""
    return {pair[f"{kind}Key"]: pair.get(f"{kind}Value", "") for pair in stack.get(f"{kind}s", [])}
