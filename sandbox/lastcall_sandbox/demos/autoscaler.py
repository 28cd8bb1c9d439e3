"""cluster-autoscaler removes the mixed node, with and without a delay after its taint."""

from dataclasses import replace
from functools import partial

from lastcall_sandbox.aws.groups import Instance
from lastcall_sandbox.demos import mixed
from lastcall_sandbox.demos.demo import Run
from lastcall_sandbox.sandbox import Sandbox

_DELAY, _TICK_AFTER = 30.0, 3.0


def _remove(sandbox: Sandbox, leaving: Instance, *, flag: bool) -> None:
    autoscaler = sandbox.cluster.autoscaler
    autoscaler.delay_after_taint = _DELAY if flag else 0.5
    sandbox.scale_down(leaving)
    sandbox.timers.after(_TICK_AFTER, sandbox.stack.tick)


DEMO = replace(
    mixed.DEMO,
    story=(
        "cluster-autoscaler removes a node with nine ordinary workloads, and lastcall has its hook "
        "both times. The flag is --node-delete-delay-after-taint."
    ),
    shortened=(
        f"the flag is {_DELAY:.0f}s, not 5m, its default 0.5s, not 5s, and the tick comes after "
        f"{_TICK_AFTER:.0f}s, not within a minute. Also, {mixed.DEMO.shortened}"
    ),
    runs=[
        Run("without the flag", partial(mixed.play, remove=partial(_remove, flag=False))),
        Run(
            "with the flag",
            partial(mixed.play, remove=partial(_remove, flag=True)),
            must_be_harmless=True,
        ),
    ],
)
