"""Has EC2 asked about the leaving instances, and records what it says."""

from collections.abc import Sequence

from lastcall.aws.ec2 import describe_instances
from lastcall.aws.session import chunks
from lastcall.drain.departure import opening
from lastcall.drain.model.record import Drain
from lastcall.errors import OutOfTimeError
from lastcall.reconcile.runtime.invocation import Invocation

_DESCRIBE_FOR = 2.0


def look_at_instances(run: Invocation, drains: Sequence[Drain]) -> list[Drain]:
    """Describes them, and returns those that it got to. The others can do without for now."""
    described: list[Drain] = []

    def describe(some: list[Drain]) -> None:
        found = describe_instances(run.runtime.aws, [drain.instance_id for drain in some])
        for drain in some:
            if instance := found.get(drain.instance_id):
                opening.record_instance(drain, instance)
        described.extend(some)

    limit = run.reading.at_most(_DESCRIBE_FOR)
    for _, error in limit.each(describe, chunks(drains, 100), workers=2):
        if not isinstance(error, OutOfTimeError):
            run.report("Instances not described", error)
    return described
