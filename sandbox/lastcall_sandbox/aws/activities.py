"""Auto Scaling's record of why it removed each instance."""

import math
import uuid
from datetime import UTC, datetime
from typing import Any

from lastcall.clock import Clock, format_time, parse_time
from lastcall_sandbox.aws.cloud import Params


class Activities:
    """Answers DescribeScalingActivities for the instances that the sandbox has removed."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._all: list[dict[str, Any]] = []

    def record_removal(self, group: str, instance_id: str, cause: str) -> None:
        now = self._clock.now()
        self._all.append(
            {
                "ActivityId": str(uuid.uuid4()),
                "AutoScalingGroupName": group,
                "Description": f"Terminating EC2 instance: {instance_id}",
                "Cause": f"At {format_time(now)} instance {instance_id} was taken out of service "
                f"in response to {cause}.",
                "StartTime": datetime.fromtimestamp(now, UTC),
                "StatusCode": "Successful",
            }
        )

    def describe(self, params: Params) -> object:
        bounds = {
            criterion["Name"]: parse_time(criterion["Values"][0])
            for criterion in params.get("Filters", [])
        }
        start = bounds.get("StartTimeLowerBound") or 0.0
        end = bounds.get("StartTimeUpperBound") or math.inf
        return {
            "Activities": [
                activity
                for activity in reversed(self._all)
                if params.get("AutoScalingGroupName") in (None, activity["AutoScalingGroupName"])
                and start <= activity["StartTime"].timestamp() <= end
            ]
        }
