"""An Auto Scaling group's scaling activities, which say why an instance left.

AWS keeps the activities for six weeks.
"""

from lastcall.aws.session import Aws, items
from lastcall.clock import format_time


def cause_of_leaving(
    aws: Aws, group: str, instance_id: str, start: float, end: float
) -> str | None:
    """The cause of the latest activity between two times that removed the instance, or None."""
    for description, cause in items(
        aws,
        "autoscaling:DescribeScalingActivities",
        "Activities[].[Description, Cause]",
        AutoScalingGroupName=group,
        IncludeDeletedGroups=True,
        Filters=[
            {"Name": "StartTimeLowerBound", "Values": [format_time(start)]},
            {"Name": "StartTimeUpperBound", "Values": [format_time(end)]},
        ],
    ):
        if instance_id in (description or "") and not description.startswith("Launching"):
            return str(cause)
    return None
