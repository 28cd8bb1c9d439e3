"""The controllers step: their last work. They are never stopped, and go with their nodes.

What deletes the cluster still needs them: a webhook that is down refuses deletes, Karpenter must
end its own nodes, and all of them need DNS, the CNI and their credentials.
"""

from collections.abc import Sequence

from lastcall.drain.model.teardown_marker import Marker
from lastcall.drain.pods.judging import STUCK_AFTER
from lastcall.drain.pods.verdicts import Judged
from lastcall_cli.kube.persistent_volumes import list_claims, list_volumes
from lastcall_cli.teardown.context import TeardownContext, summary
from lastcall_cli.teardown.workloads import claims_of


def delete_volumes(context: TeardownContext, marker: Marker, running: Sequence[Judged]) -> None:
    in_use = claims_of(running)
    if in_use:
        context.warn(f"Not deleting the claims of pods that still run: {summary(sorted(in_use))}")

    def look() -> list[str]:
        claims = [owner for owner in list_claims(context.kube) if owner.key not in in_use]
        context.delete(claims)
        return [f"{owner.title} to go" for owner in claims] + [
            f"the CSI driver to delete volume {volume.name}"
            for volume in list_volumes(context.kube)
            if volume.claim and volume.claim not in in_use and not volume.retained
        ]

    # Sessions may have used up all the time.
    if left := context.wait(look, max(marker.deadline, context.clock.now() + STUCK_AFTER)):
        context.warn(f"Gave up waiting for {summary(left)}")
