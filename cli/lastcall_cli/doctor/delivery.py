"""Checks the way of each event: from its rule, through the queue, to the function."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from lastcall.probes.findings import CheckOutput, Finding, Severity, error
from lastcall.settings import Settings
from lastcall.text import counted
from lastcall_cli.aws import delivery as links
from lastcall_cli.aws.delivery import Queue, Rule
from lastcall_cli.aws.functions import reserved_concurrency
from lastcall_cli.doctor.facts import ClusterFacts

_TICKS_WITHIN = 600.0  # A metric takes minutes to show.
_REDEPLOY = (
    "Apply the Terraform module again. CloudFormation does not undo a change by hand: find it with "
    "`aws cloudformation detect-stack-drift`."
)


@dataclass(frozen=True)
class _EventKind:
    name: str
    loss: str
    severity: Severity
    source: str = ""  # Empty for the tick.
    detail_type: str = ""
    detail: Mapping[str, str] = field(default_factory=dict)


def delivery(seen: ClusterFacts, function: str) -> CheckOutput:
    aws, settings = seen.aws, seen.settings
    queue = links.read_queue(aws, settings.queue_url)
    rules = links.rules_to(aws, queue.arn)
    faults: dict[str, Finding] = {}
    for kind in _kinds(settings):
        carriers = [rule for rule in rules if _carries(seen, rule, kind)]
        if fault := _fault_of(kind, carriers, queue, settings):
            faults.setdefault(fault.subject, fault)  # One rule carries several kinds.
    yield from faults.values()
    broken = list(_trigger_faults(seen, function, queue))
    yield from broken
    if not (faults or broken):
        yield from _proof(seen, function)


def lets_in(statements: Sequence[Mapping[str, Any]], rule_arn: str) -> bool:
    """Whether a queue's policy lets a rule send. Conditions on other keys are not judged."""

    def applies(statement: Mapping[str, Any]) -> bool:
        principal = statement.get("Principal", {})
        services = principal if principal == "*" else principal.get("Service", principal.get("AWS"))
        return (
            _among("events.amazonaws.com", services)
            and _among("sqs:SendMessage", statement.get("Action"))
            and all(
                _among(rule_arn, wanted) != ("Not" in operator)
                for operator, tests in statement.get("Condition", {}).items()
                for key, wanted in tests.items()
                if key.lower() == "aws:sourcearn"
            )
        )

    effects = {
        statement.get("Effect")
        for statement in statements
        if applies(statement) and not (statement.get("Effect") == "Deny" and _is_partial(statement))
    }
    return effects == {"Allow"}


def _is_partial(statement: Mapping[str, Any]) -> bool:
    keys = {key.lower() for tests in statement.get("Condition", {}).values() for key in tests}
    return bool(keys - {"aws:sourcearn"})


def _among(value: str, patterns: str | Sequence[str] | None) -> bool:
    listed = [patterns] if isinstance(patterns, str) else patterns or []
    return any(fnmatchcase(value.lower(), pattern.lower()) for pattern in listed)


def _kinds(settings: Settings) -> Iterator[_EventKind]:
    group, hook = "aws.autoscaling", {"LifecycleHookName": settings.hook_name}
    yield _EventKind("ticks", "Waiting instances get no heartbeat, and die undrained", "error")
    loss, event = "Drains start late, or never", "EC2 Instance-terminate Lifecycle Action"
    yield _EventKind("terminations", loss, "error", group, event, hook)
    loss, event = "Spot nodes die undrained", "EC2 Spot Instance Interruption Warning"
    yield _EventKind("Spot warnings", loss, "error", "aws.ec2", event)
    loss = "Nodes in a reclaimed reservation die undrained"
    event = "EC2 Capacity Reservation Instance Interruption Warning"
    yield _EventKind("capacity reservation warnings", loss, "warning", "aws.ec2", event)
    if settings.follow_maintenance:
        detail = {"service": "EC2", "eventTypeCategory": "scheduledChange"}
        loss = "It is noticed only at the next tick"
        yield _EventKind("maintenance", loss, "warning", "aws.health", "AWS Health Event", detail)
    if settings.on_rebalance != "ignore":
        event = "EC2 Instance Rebalance Recommendation"
        yield _EventKind(
            "rebalance advice", "OnRebalance does nothing", "warning", "aws.ec2", event
        )


def _carries(seen: ClusterFacts, rule: Rule, kind: _EventKind) -> bool:
    if not kind.source:
        return rule.schedule == "rate(1 minute)"
    return links.matches(seen.aws, rule, kind.source, kind.detail_type, kind.detail)


def _fault_of(
    kind: _EventKind, rules: list[Rule], queue: Queue, settings: Settings
) -> Finding | None:
    """Why this kind of event does not reach the queue. None if any of the rules works."""
    faults = [_flaw(rule, queue, settings) for rule in rules]
    if None in faults:
        return None
    subject, problem, fix = kind.name, f"No rule sends {kind.name} to the queue", _REDEPLOY
    if flaw := next(iter(faults), None):
        subject, fix = rules[0].name, flaw[1]
        problem = f"Rule {subject}, which sends {kind.name}, {flaw[0]}"
    return Finding(
        severity=kind.severity, subject=subject, problem=f"{problem}. {kind.loss}.", fix=fix
    )


def _flaw(rule: Rule, queue: Queue, settings: Settings) -> tuple[str, str] | None:
    if not rule.enabled:
        return "is disabled", f"Run `aws events enable-rule --name {shlex.quote(rule.name)}`."
    if rule.target.get("SqsParameters", {}).get("MessageGroupId") != settings.cluster_name:
        return f"does not use the message group {settings.cluster_name}", _REDEPLOY
    if rule.target.keys() & {"Input", "InputPath", "InputTransformer"}:
        return "changes the event on its way", _REDEPLOY
    if not lets_in(queue.statements, rule.arn):
        return "is not let in by the queue's policy", _REDEPLOY
    if not queue.deduplicates_by_content:
        return "needs the queue's content-based deduplication, which is off", _REDEPLOY
    return None


def _trigger_faults(seen: ClusterFacts, function: str, queue: Queue) -> Iterator[Finding]:
    trigger, loss = (
        next(iter(links.triggers(seen.aws, function, queue.arn)), None),
        "No node drains",
    )
    if trigger is None:
        yield error(function, f"The queue does not trigger function {function}. {loss}.", _REDEPLOY)
    elif trigger.state not in ("Enabled", "Enabling", "Creating", "Updating"):
        fix = f"Run `aws lambda update-event-source-mapping --uuid {trigger.uuid} --enabled`."
        yield error(function, f"The queue's trigger is {trigger.state.lower()}. {loss}.", fix)
    elif trigger.filters:
        yield error(function, "The queue's trigger has a filter, which drops events.", _REDEPLOY)
    if reserved_concurrency(seen.aws, function) == 0:
        fix = f"Run `aws lambda delete-function-concurrency --function-name {function}`."
        yield error(function, f"Function {function} has a reserved concurrency of 0. {loss}.", fix)


def _proof(seen: ClusterFacts, function: str) -> CheckOutput:
    """Checks that ticks arrive. Only a tick that came the whole way is counted."""
    now = seen.clock.now()
    ticks = links.ticks_between(seen.aws, seen.settings.cluster_name, now - _TICKS_WITHIN, now + 60)
    if ticks:
        yield f"In the last 10 minutes, {counted(ticks, 'tick')} came the whole way."
    elif now < links.deployed_at(seen.aws, function) + _TICKS_WITHIN:
        yield "Each link is in order. The function is too new for a tick to show in CloudWatch."
    else:
        problem = "Each link looks right, but the function has counted no tick for 10 minutes."
        fix = "Look at its log, at its Throttles metric, and in the dead-letter queues."
        yield error(function, problem, fix)
