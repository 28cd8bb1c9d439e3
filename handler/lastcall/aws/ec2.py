"""EC2: where an instance is, whether it still runs, and what maintenance it is due for."""

from collections.abc import Sequence

from lastcall.aws.session import Aws, chunks, items, timestamp
from lastcall.drain.model.observed import Instance, ScheduledEvent

_EVENT_CODES = (
    "instance-reboot",
    "instance-retirement",
    "instance-stop",
    "system-maintenance",
    "system-reboot",
)
_OVER = ("[Completed]", "[Canceled]")  # EC2 still lists such an event, for up to a week.


def describe_instances(aws: Aws, instance_ids: Sequence[str]) -> dict[str, Instance]:
    """The instances, by id. EC2 is eventually consistent, so a missing id proves nothing."""
    return {
        instance["InstanceId"]: Instance(
            instance["State"]["Name"],
            instance.get("VpcId"),
            instance.get("PrivateDnsName") or None,
            timestamp(instance, "LaunchTime"),
            tuple(group["GroupId"] for group in instance.get("SecurityGroups", ())),
        )
        for some in chunks(instance_ids, 200)
        # With InstanceIds in place of a filter, one unknown id would fail the whole call.
        for instance in items(
            aws,
            "ec2:DescribeInstances",
            "Reservations[].Instances[]",
            Filters=[{"Name": "instance-id", "Values": some}],
        )
    }


def scheduled_events(aws: Aws) -> list[ScheduledEvent]:
    """The maintenance that is still to come for any instance of the account and region."""
    return [
        ScheduledEvent(
            status["InstanceId"],
            event.get("InstanceEventId", event["Code"]),
            event["Code"],
            timestamp(event, "NotBefore"),
            timestamp(event, "NotAfter"),
        )
        for status in items(
            aws,
            "ec2:DescribeInstanceStatus",
            "InstanceStatuses",
            Filters=[{"Name": "event.code", "Values": _EVENT_CODES}],
            IncludeAllInstances=True,
        )
        for event in status.get("Events", ())
        if not event.get("Description", "").startswith(_OVER)
    ]
