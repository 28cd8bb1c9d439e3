"""EC2: where an instance is, whether it still runs, and what maintenance it is due for."""

from collections.abc import Sequence

from lastcall.aws.session import Aws, chunks, items, timestamp
from lastcall.drain.model.observed import Instance
from lastcall.drain.model.reminders import Scheduled
from lastcall.durations import DAY
from lastcall.text import digest
from lastcall.type_aliases import Json

_EVENT_CODES = (
    "instance-reboot",
    "instance-retirement",
    "instance-stop",
    "system-maintenance",
    "system-reboot",
)
_KEPT_FOR = 30 * DAY  # In the journal, past the start of a maintenance window.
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


def scheduled_events(aws: Aws, now: float) -> list[Scheduled]:
    """The maintenance that is still to come for any instance of the account and region."""
    return [
        _scheduled(status["InstanceId"], event, now)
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


def _scheduled(instance_id: str, event: Json, now: float) -> Scheduled:
    event_id = event.get("InstanceEventId") or event["Code"]
    starts_at = timestamp(event, "NotBefore")
    return Scheduled(
        key=f"{instance_id}#{digest(event_id, 16)}",
        expires_at=max(now, starts_at or now) + _KEPT_FOR,
        instance_id=instance_id,
        event=event_id,
        code=event["Code"],
        starts_at=starts_at,
        ends_at=timestamp(event, "NotAfter"),
    )
