"""What all benchmarks measure in the same way."""

from collections.abc import Iterable, Sequence

from lastcall_sandbox.aws.groups import Instance
from lastcall_sandbox.sandbox import Sandbox

# AWS list prices in us-east-1, in dollars.
GB_SECOND = 0.0000133334  # Lambda on arm64
INVOCATION = 0.20 / 1e6
FIFO_REQUEST = 0.50 / 1e6
READ_UNIT = 0.125 / 1e6
METRIC_MONTH = 0.30
LOG_GB = 0.50


def longest_hold(instances: Iterable[Instance]) -> float:
    return max((each.off_at or 0) - (each.leaving_at or 0) for each in instances)


def gb_seconds(sandbox: Sandbox) -> float:
    return float(sandbox.function.billed_seconds * sandbox.stack.function["MemorySize"] / 1024)


def lambda_cost(sandbox: Sandbox) -> float:
    return gb_seconds(sandbox) * GB_SECOND + sandbox.function.invocations * INVOCATION


def markdown(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
