"""Checks the installation itself: the delivery of its events, its versions, and its gate.

An event must match an EventBridge rule, be accepted by the SQS queue, and trigger the function.
The gate is the optional admission webhook that makes evictions by other tools wait for lastcall.
"""

import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from lastcall.errors import ApiError, LastcallError
from lastcall.kube.api_server import rbac_version
from lastcall.kube.gate import has_own_seats
from lastcall.probes.findings import CheckOutput, Finding, Severity, error, sentence, warning
from lastcall.settings import Settings
from lastcall.text import counted, first_few
from lastcall.type_aliases import Json
from lastcall.version import VERSION, version_numbers
from lastcall_cli.aws.stack_resources import (
    Queue,
    Rule,
    deployed_at,
    matches,
    read_queue,
    recent_ticks,
    reserved_concurrency,
    rules_to,
    triggers,
    unreserved_concurrency,
)
from lastcall_cli.doctor.facts import ClusterFacts
from lastcall_cli.doctor.groups import ADD_GATE, is_managed

_TICKS_WITHIN = 600.0  # A metric takes minutes to show in CloudWatch.
_EVICTIONS_AT_ONCE = 600  # How many one of EKS's API servers can have under way.
_APPLY_GATE = "Run `lastcall gate | kubectl apply -f -`."
_REDEPLOY = (
    "With Terraform, apply the module again. CloudFormation does not undo a manual change, so find "
    "the change with `aws cloudformation detect-stack-drift` and undo it yourself."
)


@dataclass(frozen=True)
class _EventKind:
    """A kind of event that must reach lastcall's queue, and what goes wrong if it does not."""

    name: str
    severity: Severity
    consequence: str
    source: str = ""  # Empty for the tick, which comes from a schedule.
    detail_type: str = ""
    detail: Json = field(default_factory=dict)


def delivery(facts: ClusterFacts) -> CheckOutput:
    """Checks that each kind of event gets from EventBridge, through the queue, to the function."""
    function = facts.outputs["FunctionName"]
    queue = read_queue(facts.aws, facts.settings.queue_url)
    rules = list(rules_to(facts.aws, queue.arn))
    rule_faults: dict[str, Finding] = {}
    for kind in _event_kinds(facts.settings):
        if fault := _undelivered(facts, kind, rules, queue):
            rule_faults.setdefault(fault.subject, fault)  # One rule can send several kinds.
    yield from rule_faults.values()
    trigger_faults = list(_check_trigger(facts, function, queue))
    yield from trigger_faults
    if rule_faults or trigger_faults:
        return
    if ticks := recent_ticks(facts.aws, facts.cluster, _TICKS_WITHIN):
        yield (
            f"In the last 10 minutes, the function received {counted(ticks, 'tick')} from its "
            "once-a-minute schedule, so events reach it."
        )
    elif time.time() < deployed_at(facts.aws, function) + _TICKS_WITHIN:
        yield (
            "The EventBridge rules, the queue and its trigger look right. The function is too new "
            "for CloudWatch to show whether events reach it."
        )
    else:
        yield error(
            function,
            "The EventBridge rules, the queue and its trigger look right, but the function has "
            "counted no tick for 10 minutes, although one is scheduled every minute.",
            "Look at the function's log, at its Throttles metric, and in the dead-letter queues.",
        )


def _event_kinds(settings: Settings) -> Iterator[_EventKind]:
    """Yields the kinds of event that lastcall needs with these settings."""
    yield _EventKind(
        "ticks", "error", "Waiting instances get no heartbeat, and are terminated undrained"
    )
    yield _EventKind(
        "terminations",
        "error",
        "Drains start late, or never",
        "aws.autoscaling",
        "EC2 Instance-terminate Lifecycle Action",
        {"LifecycleHookName": settings.hook_name},
    )
    yield _EventKind(
        "Spot warnings",
        "error",
        "Interrupted Spot nodes are terminated undrained",
        "aws.ec2",
        "EC2 Spot Instance Interruption Warning",
    )
    yield _EventKind(
        "capacity reservation warnings",
        "warning",
        "Nodes in a reclaimed capacity reservation are terminated undrained",
        "aws.ec2",
        "EC2 Capacity Reservation Instance Interruption Warning",
    )
    if settings.follow_maintenance:
        yield _EventKind(
            "maintenance",
            "warning",
            "Scheduled EC2 maintenance is noticed only at the next once-a-minute tick",
            "aws.health",
            "AWS Health Event",
            {"service": "EC2", "eventTypeCategory": "scheduledChange"},
        )
    if settings.on_rebalance != "ignore":
        yield _EventKind(
            "rebalance advice",
            "warning",
            "The parameter OnRebalance has no effect",
            "aws.ec2",
            "EC2 Instance Rebalance Recommendation",
        )


def _undelivered(
    facts: ClusterFacts, kind: _EventKind, rules: list[Rule], queue: Queue
) -> Finding | None:
    """Returns why a kind of event does not reach the queue, or None if some rule delivers it."""
    findings = []
    for rule in rules:
        if not _sends(facts, rule, kind):
            continue
        flaw = _flaw(rule, queue, facts.cluster)
        if flaw is None:
            return None
        enable = f"Run `aws events enable-rule --name {shlex.quote(rule.name)}`."
        findings.append(
            Finding(
                kind.severity,
                rule.name,
                f"EventBridge rule {rule.name}, which sends {kind.name}, {flaw}. "
                f"{kind.consequence}.",
                _REDEPLOY if rule.enabled else enable,
            )
        )
    if findings:
        return findings[0]
    problem = f"No EventBridge rule sends {kind.name} to lastcall's queue. {kind.consequence}."
    return Finding(kind.severity, kind.name, problem, _REDEPLOY)


def _sends(facts: ClusterFacts, rule: Rule, kind: _EventKind) -> bool:
    if not kind.source:
        return rule.schedule == "rate(1 minute)"
    return matches(facts.aws, rule, kind.source, kind.detail_type, kind.detail)


def _flaw(rule: Rule, queue: Queue, cluster: str) -> str | None:
    """Returns why an EventBridge rule cannot deliver its events to the queue, or None if it can."""
    if not rule.enabled:
        return "is disabled"
    if rule.target.get("SqsParameters", {}).get("MessageGroupId") != cluster:
        return f"does not use the SQS message group {cluster}"
    if rule.target.keys() & {"Input", "InputPath", "InputTransformer"}:
        return "rewrites the event, so that lastcall cannot read it"
    if not policy_allows(queue.statements, rule.arn):
        return "is not allowed to send by the queue's access policy"
    if not queue.deduplicates_by_content:
        return "needs the queue's content-based deduplication, which is off"
    return None


def policy_allows(statements: Sequence[Json], rule_arn: str) -> bool:
    """Whether the statements of an SQS access policy let an EventBridge rule send messages.

    Only conditions on aws:SourceArn are evaluated. A Deny with any other condition is ignored.
    """
    effects = set()
    for statement in statements:
        principal = statement.get("Principal", {})
        services = principal if principal == "*" else principal.get("Service", principal.get("AWS"))
        conditions = [
            _matches_any(rule_arn, wanted) != ("Not" in operator)
            if key.lower() == "aws:sourcearn"
            else statement.get("Effect") != "Deny"
            for operator, tests in statement.get("Condition", {}).items()
            for key, wanted in tests.items()
        ]
        if (
            _matches_any("events.amazonaws.com", services)
            and _matches_any("sqs:SendMessage", statement.get("Action"))
            and all(conditions)
        ):
            effects.add(statement.get("Effect"))
    return effects == {"Allow"}


def _matches_any(value: str, patterns: str | Sequence[str] | None) -> bool:
    listed = [patterns] if isinstance(patterns, str) else patterns or []
    return any(fnmatchcase(value.lower(), pattern.lower()) for pattern in listed)


def _check_trigger(facts: ClusterFacts, function: str, queue: Queue) -> CheckOutput:
    """Checks that the SQS queue triggers the function, and that Lambda lets the function run."""
    mappings = triggers(facts.aws, FunctionName=function, EventSourceArn=queue.arn)
    if not mappings:
        yield error(
            function,
            f"lastcall's SQS queue does not trigger function {function}, so no node is drained.",
            _REDEPLOY,
        )
    elif (state := mappings[0]["State"]) not in ("Enabled", "Enabling", "Creating", "Updating"):
        yield error(
            function,
            f"The function's SQS trigger is {state.lower()}, so no node is drained.",
            f"Run `aws lambda update-event-source-mapping --uuid {mappings[0]['UUID']} --enabled`.",
        )
    elif mappings[0].get("FilterCriteria", {}).get("Filters"):
        yield error(
            function,
            "The function's SQS trigger has a filter, which drops events that lastcall needs.",
            _REDEPLOY,
        )
    if reserved_concurrency(facts.aws, function) == 0:
        yield error(
            function,
            f"Function {function} has a reserved concurrency of 0, so no node is drained.",
            f"Run `aws lambda delete-function-concurrency --function-name {function}`.",
        )


def release(facts: ClusterFacts) -> CheckOutput:
    """Checks that lastcall's ClusterRole is not from an older release than its function."""
    deployed = facts.function_version
    if deployed is None:
        yield "The function's version is unknown, so it was not compared with lastcall's RBAC."
        return
    if deployed != VERSION:
        yield f"The function is version {deployed}, and this command is version {VERSION}."
    version = rbac_version(facts.kube)
    if version is None:
        yield "There is no ClusterRole lastcall, so its version was not compared with the function."
    elif version_numbers(version) < version_numbers(deployed):
        yield warning(
            "lastcall",
            f"ClusterRole lastcall ({version or 'no version'}) is older than the function "
            f"({deployed}), so it may lack permissions that drains now need.",
            f"With version {deployed} of this command, run `lastcall rbac | kubectl apply -f -`.",
        )


def gate(facts: ClusterFacts) -> CheckOutput:
    """Checks that the gate is installed where it is needed, and that every eviction reaches it."""
    if not facts.settings.gate:
        yield from _check_without_gate(facts)
        return
    function = facts.outputs.get("GateFunctionName", "")
    if not facts.gate.is_configured:
        yield error(
            facts.cluster,
            "The installation has a gate, but the cluster has no webhook configuration that calls "
            "it. So evictions do not wait for lastcall.",
            _APPLY_GATE,
        )
    elif facts.gate.fault:
        yield error(
            facts.cluster,
            f"Evictions do not wait for lastcall, because {sentence(facts.gate.fault)}",
            f"{_APPLY_GATE} If that does not help, check the gate's EKS access entry, the log of "
            f"function {function}, and for a private gate the parameter GateSourceGroupId.",
        )
    else:
        yield "A dry-run eviction came back from the gate."
    yield from gate_concurrency(facts, function)
    # The function may not read a FlowSchema, so this needs the user's kubeconfig.
    try:
        if facts.gate.is_configured and not has_own_seats(facts.kube):
            yield warning(
                "FlowSchema lastcall",
                "The gate has no FlowSchema and priority level of its own. When several nodes are "
                "drained at once, the API server queues the gate's reads behind the evictions, "
                "and pods are evicted without waiting for lastcall.",
                _APPLY_GATE,
            )
    except LastcallError as failure:
        yield f"The gate's FlowSchema was not checked: {sentence(failure)}"


def _check_without_gate(facts: ClusterFacts) -> CheckOutput:
    """Finds a leftover webhook configuration, and evictors that would need the gate."""
    if facts.gate.is_configured:
        yield warning(
            facts.cluster,
            "The cluster has the gate's webhook configuration, but this installation has no gate. "
            "So each eviction first calls a URL that does not belong to this installation.",
            "Run `kubectl delete mutatingwebhookconfiguration lastcall`. Or deploy with "
            "Gate=private, and apply `lastcall gate` again.",
        )
    # The other evictors get only a note, because they have checks and remedies of their own.
    if facts.has_karpenter:
        yield warning(
            "karpenter",
            "Karpenter or Auto Mode removes nodes without a lifecycle hook, so lastcall cannot "
            "drain them unless it has the gate, its eviction webhook.",
            ADD_GATE,
        )
    elif evictors := evictors_needing_gate(facts):
        yield f"The gate, lastcall's eviction webhook, is recommended for {evictors}. {ADD_GATE}"


def evictors_needing_gate(facts: ClusterFacts) -> str:
    """Names the tools in the cluster that evict pods before any lifecycle hook can hold the node.

    Returns them as a phrase for a message, or an empty string if there are none.
    """
    evictors = []
    if managed := first_few(group.name for group in facts.groups if is_managed(group)):
        evictors.append(f"managed node groups ({managed})")
    if facts.running("cluster-autoscaler"):
        evictors.append("Cluster Autoscaler")
    if facts.has_karpenter:
        evictors.append("Karpenter or Auto Mode")
    return " and ".join(evictors)


def gate_concurrency(facts: ClusterFacts, function: str = "") -> CheckOutput:
    """Checks that Lambda can run the gate's function often enough at once for a large drain.

    Each eviction is one invocation. If Lambda throttles it, the pod is evicted without waiting.
    """
    try:
        reserved = reserved_concurrency(facts.aws, function) if function else None
        limit = unreserved_concurrency(facts.aws) if reserved is None else reserved
    except ApiError as failure:
        yield f"Lambda's concurrency limit was not checked: {sentence(failure)}"
        return
    if limit >= _EVICTIONS_AT_ONCE:
        return
    risk = (
        f"The gate needs one invocation for each pod that is being evicted, up to "
        f"{_EVICTIONS_AT_ONCE}. Pods beyond the limit are evicted without waiting for lastcall."
    )
    if reserved is None:
        yield warning(
            "lambda",
            f"The account's Lambda functions in this region share a concurrency of {limit}. {risk}",
            "In Service Quotas, raise Lambda's quota `Concurrent executions` by 1000.",
        )
    else:
        yield warning(
            function,
            f"Function {function} has a reserved concurrency of {limit}. {risk}",
            f"Raise it to {_EVICTIONS_AT_ONCE}, or run `aws lambda delete-function-concurrency "
            f"--function-name {function}`.",
        )
