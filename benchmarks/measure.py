"""Prices, latencies and measurements that all benchmarks share."""

from collections.abc import Iterable, Sequence

from lastcall_sandbox.aws.functions import UnderLambda
from lastcall_sandbox.aws.groups import Instance
from lastcall_sandbox.sandbox import Sandbox

# AWS list prices in us-east-1, in dollars.
GB_SECOND = 0.0000133334  # Lambda on arm64
INVOCATION = 0.20 / 1e6
FIFO_REQUEST = 0.50 / 1e6
READ_UNIT = 0.125 / 1e6
METRIC_MONTH = 0.30
ALARM_MONTH = 0.10  # For each metric that it reads.
LOG_GB = 0.50

# Assumed, in seconds: nothing here has run on real AWS.
AWS_LATENCY = 0.03
QUEUE_LATENCY = 0.1
MEGABYTES_FOR_A_CORE = 1769


def slow_down_like_lambda(sandbox: Sandbox) -> None:
    """Adds AWS's latencies, and caps the function's processor time as Lambda does.

    The cap applies only in real time, where the function has a process of its own.
    """
    sandbox.interceptor.latency = AWS_LATENCY
    sandbox.trigger.latency = QUEUE_LATENCY
    if isinstance(sandbox.function, UnderLambda):
        sandbox.function.cpu_share = 1024 * gigabytes(sandbox) / MEGABYTES_FOR_A_CORE


def start_warm(sandbox: Sandbox) -> None:
    """Starts the function's process, which the tick keeps alive in a deployed stack."""
    slow_down_like_lambda(sandbox)
    sandbox.start_trigger()
    sandbox.function.invoke({"detail-type": "Scheduled Event"})


def longest_hold(instances: Iterable[Instance]) -> float:
    """Returns the most seconds that any of the instances took from its termination call to stop."""
    return max((instance.off_at or 0) - (instance.leaving_at or 0) for instance in instances)


def targets_cut_short(sandbox: Sandbox) -> int:
    """Counts the targets whose instance was stopped while they could still get traffic."""
    return sum(
        off_at < pool.quiet_at(target)
        for pool in sandbox.balancers.pools.values()
        for target in pool.targets.values()
        if (off_at := sandbox.groups.instances[target.instance_id].off_at)
    )


def gb_seconds(sandbox: Sandbox) -> float:
    return sandbox.function.billed_seconds * gigabytes(sandbox)


def gigabytes(sandbox: Sandbox) -> float:
    return int(sandbox.stack.function["MemorySize"]) / 1024


def lambda_cost(sandbox: Sandbox) -> float:
    return gb_seconds(sandbox) * GB_SECOND + sandbox.function.invocations * INVOCATION


def markdown(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Returns the rows as a Markdown table."""
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
