"""EC2: where an instance is, and whether it still runs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lastcall.aws.session import Aws, calling, chunks
from lastcall.drain.observed import Instance

if TYPE_CHECKING:
    from mypy_boto3_ec2 import EC2Client


def describe_instances(aws: Aws, instance_ids: Sequence[str]) -> dict[str, Instance]:
    """Leaves out unknown ids. EC2 is eventually consistent, so that proves nothing."""
    client: EC2Client = aws.client("ec2")
    found = {}
    for some in chunks(instance_ids, 200):
        with calling("ec2:DescribeInstances"):
            # With InstanceIds instead of a filter, one unknown id would fail the whole call.
            pages = client.get_paginator("describe_instances").paginate(
                Filters=[{"Name": "instance-id", "Values": some}]
            )
            for each in pages.search("Reservations[].Instances[]"):
                found[each["InstanceId"]] = Instance(
                    each["State"]["Name"],
                    each.get("VpcId"),
                    each.get("PrivateDnsName") or None,
                    each["LaunchTime"].timestamp() if "LaunchTime" in each else None,
                )
    return found
