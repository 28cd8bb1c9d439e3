"""Auto Scaling: a group's own account of why an instance left. AWS keeps it for six weeks."""

from typing import TYPE_CHECKING

from lastcall.aws.session import Aws, calling
from lastcall.clock import format_time

if TYPE_CHECKING:
    from mypy_boto3_autoscaling import AutoScalingClient


def cause_of_leaving(
    aws: Aws, group: str, instance_id: str, start: float, end: float
) -> str | None:
    """Of the latest activity between these times that removes the instance."""
    client: AutoScalingClient = aws.client("autoscaling")
    with calling("autoscaling:DescribeScalingActivities"):
        for page in client.get_paginator("describe_scaling_activities").paginate(
            AutoScalingGroupName=group,
            IncludeDeletedGroups=True,
            Filters=[
                {"Name": "StartTimeLowerBound", "Values": [format_time(start)]},
                {"Name": "StartTimeUpperBound", "Values": [format_time(end)]},
            ],
        ):
            for activity in page["Activities"]:
                what = activity.get("Description", "")
                if instance_id in what and not what.startswith("Launching"):
                    return activity["Cause"]
    return None
