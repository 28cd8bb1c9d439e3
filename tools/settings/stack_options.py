"""The parameters that shape the stack, and that the function never sees."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from lastcall.settings import TopicArn

# JSON Schema's writeOnly makes a parameter NoEcho, and a variable sensitive.
_Secret = Annotated[
    str,
    Field(
        pattern=r"^[A-Za-z0-9_-]{32,128}$",
        title="32 to 128 letters, digits, _ and -",
        json_schema_extra={"writeOnly": True},
    ),
]


class StackOptions(BaseModel):
    """The stack's own parameters. The docstring below each field becomes its description."""

    alarm_topic_arn: TopicArn | None = None
    """An SNS topic that the alarms notify. Without one, they only change state."""
    create_alarms: bool = True
    """`false` leaves the alarms out, for those who alert on the metrics themselves."""
    create_dashboard: bool = False
    """`true` adds a CloudWatch dashboard."""

    create_access_entry: bool = True
    """Set to `false` if the cluster uses only aws-auth, then add the output `AwsAuthEntry`,
    and with the gate `GateAwsAuthEntry`."""
    permissions_boundary_arn: str | None = Field(
        default=None,
        pattern=r"^arn:[a-z-]+:iam::(aws|[0-9]{12}):policy/.+$",
        title="the ARN of a managed policy",
    )
    """A managed policy that bounds the roles of the function and the gate. It must allow
    [what they do](permissions.md)."""
    kms_key_arn: str | None = Field(
        default=None,
        pattern=r"^arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+$",
        title="the ARN of a KMS key",
    )
    """[A key of your own](permissions.md#your-own-kms-key) for the queues, the journal, the logs,
    the functions' variables and the gate's secret."""
    subnet_ids: list[str] = []
    """For a private endpoint, subnets in the cluster's VPC that can reach AWS's APIs."""
    security_group_ids: list[str] = []
    """With `SubnetIds`, security groups that the control plane admits on port 443. Terraform
    takes four at most."""
    architecture: Literal["arm64", "x86_64"] = "arm64"
    """The function's processor: `arm64` or `x86_64`. One build serves both."""
    memory_size: int = Field(default=1769, ge=256, le=10240)
    """In MB. Lambda gives processor time in proportion. This is a whole core, for fleets."""
    log_retention_days: Literal[
        1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1827, 3653
    ] = 30
    """How long the function's logs are kept."""

    gate_vpc_id: str | None = Field(default=None, pattern=r"^vpc-[0-9a-f]+$", title="a VPC's id")
    """For the private gate, the cluster's VPC."""
    gate_subnet_ids: list[str] = []
    """Subnets of that VPC for the gate's interface endpoint, each in another zone."""
    gate_source_group_id: str | None = Field(
        default=None, pattern=r"^sg-[0-9a-f]+$", title="a security group's id"
    )
    """A security group of the control plane. The endpoint admits only its members."""
    gate_endpoint_id: str | None = Field(
        default=None, pattern=r"^vpce-[0-9a-f]+$", title="a VPC endpoint's id"
    )
    """An interface endpoint for `execute-api` that you have already, in place of `GateVpcId`,
    `GateSubnetIds` and `GateSourceGroupId`."""
    gate_token: _Secret | None = None
    """The secret in the gate's URL. By default, one is generated."""
    gate_previous_token: _Secret | None = None
    """A second secret that the gate accepts, while you [rotate](install.md#rotate-the-secret)."""
