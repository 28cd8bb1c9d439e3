"""CloudFormation: the deployed stack, from which commands take their settings."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from lastcall.aws.session import Aws, calling
from lastcall.errors import ApiError, LastcallError
from lastcall.settings import Settings, load_settings, parameter, variable

if TYPE_CHECKING:
    from mypy_boto3_cloudformation import CloudFormationClient


@dataclass(frozen=True)
class DeployedStack:
    name: str
    settings: Settings
    parameters: dict[str, str]
    outputs: dict[str, str]


def read_stack(aws: Aws, name: str) -> DeployedStack:
    try:
        with calling("cloudformation:DescribeStacks"):
            client: CloudFormationClient = aws.client("cloudformation")
            stack = client.describe_stacks(StackName=name)["Stacks"][0]
    except ApiError as error:
        if error.code != "ValidationError":
            raise
        raise LastcallError(
            f"There is no stack {name!r} in {aws.session.region_name}. "
            "Name yours with --stack, and check --region and --profile."
        ) from error
    parameters = {
        each["ParameterKey"]: each["ParameterValue"] for each in stack.get("Parameters", [])
    }
    outputs = {each["OutputKey"]: each["OutputValue"] for each in stack.get("Outputs", [])}
    if not {"QueueUrl", "TableName", "FunctionName"} <= outputs.keys():
        raise LastcallError(
            f"Stack {name!r} ({stack['StackStatus']}) is not a finished lastcall stack. "
            "Wait for its deploy, or name another with --stack."
        )
    values = parameters | outputs
    variables = {variable(each): values.get(parameter(each), "") for each in Settings.model_fields}
    return DeployedStack(name, load_settings(variables), parameters, outputs)
