"""Events in the shapes that AWS sends."""

import json

from lastcall.events import HintsLeft
from lastcall.messages import write_message

HOOK = "EC2 Instance-terminate Lifecycle Action"
FIELDS = {
    "LifecycleActionToken": "0f6b3c1e-58d2-4a97-b6e4-2c9d71a0835f",
    "AutoScalingGroupName": "workers",
    "LifecycleHookName": "lastcall",
    "EC2InstanceId": "i-0123456789abcdef0",
    "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
}
TICK = {"source": "aws.events", "detail-type": "Scheduled Event", "detail": {}}
HOOK_TYPE = "EC2 Instance-terminate Lifecycle Action"
HEALTH_TYPE = "AWS Health Event"
REBALANCE_TYPE = "EC2 Instance Rebalance Recommendation"
SPOT_TYPE = "EC2 Spot Instance Interruption Warning"
TICK_TYPE = "Scheduled Event"
WAKE_UP_TYPE = "lastcall Wake-up"
HINTS_MESSAGE = write_message(HintsLeft())


def bridged(detail, kind=HOOK):
    return {"source": "aws.autoscaling", "detail-type": kind, "detail": detail}


def in_sqs(*bodies):
    texts = [body if isinstance(body, str) else json.dumps(body) for body in bodies]
    return {"Records": [{"eventSource": "aws:sqs", "body": text} for text in texts]}


def in_sns(message):
    return {"Records": [{"EventSource": "aws:sns", "Sns": {"Message": json.dumps(message)}}]}


def in_sns_in_sqs(message):
    return in_sqs({"Type": "Notification", "Message": json.dumps(message)})
