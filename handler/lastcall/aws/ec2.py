"""EC2: where an instance is, whether it still runs, and what maintenance it is due for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lastcall.aws.session import Aws, calling, chunks
from lastcall.drain.model.observed import Instance, ScheduledEvent

if TYPE_CHECKING:
    from mypy_boto3_ec2 import EC2Client

_EVENT_CODES = (
    *("instance-reboot", "instance-retirement", "instance-stop"),
    *("system-maintenance", "system-reboot"),
)
_OVER = ("[Completed]", "[Canceled]")  # Such an event is still listed, for up to a week.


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
            for described in pages.search("Reservations[].Instances[]"):
                found[described["InstanceId"]] = Instance(
                    described["State"]["Name"],
                    described.get("VpcId"),
                    described.get("PrivateDnsName") or None,
                    described["LaunchTime"].timestamp() if "LaunchTime" in described else None,
                    tuple(group["GroupId"] for group in described.get("SecurityGroups", ())),
                )
    return found


def scheduled_events(aws: Aws) -> list[ScheduledEvent]:
    """The maintenance that is still to come for any instance of the account and region."""
    client: EC2Client = aws.client("ec2")
    with calling("ec2:DescribeInstanceStatus"):
        pages = client.get_paginator("describe_instance_status").paginate(
            Filters=[{"Name": "event.code", "Values": _EVENT_CODES}], IncludeAllInstances=True
        )
        return [
            ScheduledEvent(
                status["InstanceId"],
                event.get("InstanceEventId", event["Code"]),
                event["Code"],
                event["NotBefore"].timestamp() if "NotBefore" in event else None,
                event["NotAfter"].timestamp() if "NotAfter" in event else None,
            )
            for page in pages
            for status in page["InstanceStatuses"]
            for event in status.get("Events", ())
            if not event.get("Description", "").startswith(_OVER)
        ]
