"""A teardown from start to end. Every step is safe to repeat, so a rerun takes them all again."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from lastcall.drain.residents import Judged
from lastcall.drain.teardown import Marker, Step
from lastcall.kube import admission_policies, config_maps
from lastcall.kube.balancer_owners import Owner
from lastcall.kube.persistent_volumes import list_claims
from lastcall.settings import Settings
from lastcall.teardown import controllers, notify, release, report
from lastcall.teardown.context import TeardownContext, summary
from lastcall.teardown.leftovers import Leftover
from lastcall.teardown.workloads import Workloads


@dataclass(frozen=True)
class Preview:
    marker: Marker  # As it would be published.
    resumes: bool
    owners: list[Owner]
    pods: list[Judged]
    claims: list[Owner]
    leftovers: list[Leftover]  # If the cluster were deleted now.


@dataclass(frozen=True)
class Result:
    blockers: list[str]  # Why it stopped early.
    deleted: list[str]
    leftovers: list[Leftover]


def preview(site: TeardownContext, wishes: notify.TeardownOptions, settings: Settings) -> Preview:
    found = site.marker()
    marker = notify.next_marker(site.cluster, found, wishes, site.clock.now())
    known = report.circumstances(site, volumes_leak=wishes.delete_volumes)
    return Preview(
        marker=marker,
        resumes=found is not None,
        owners=list(known.owners),
        pods=Workloads(site, marker, settings).judge(),
        claims=list_claims(site.kube),
        leftovers=report.leftovers(site.inventory, known),
    )


def execute(
    site: TeardownContext,
    wishes: notify.TeardownOptions,
    settings: Settings,
    announce: Callable[[Step], None],
) -> Result:
    announce(Step.DENY)
    site.enforce(admission_policies.cloud_policy(site.cluster))

    announce(Step.NOTIFY)
    marker = notify.next_marker(site.cluster, site.insist(site.marker), wishes, site.clock.now())
    workloads = Workloads(site, marker, settings)
    notify.notify(site, marker, [each.pod for each in site.insist(workloads.judge)])

    def begin(step: Step) -> None:
        site.insist(lambda: config_maps.update(site.kube, replace(marker, step=step)))
        announce(step)

    begin(Step.RELEASE)
    blockers = release.release(site, marker)
    if not blockers:
        begin(Step.WORKLOADS)
        workloads.stop()

        begin(Step.CONTROLLERS)
        running = site.insist(workloads.judge)
        if marker.delete_volumes:
            controllers.delete_volumes(site, marker, running)
        if running:
            site.tell(f"These go with their nodes: {summary([each.pod.title for each in running])}")
        begin(Step.REPORT)
    return site.insist(lambda: _result(site, marker, blockers))


def abort(site: TeardownContext) -> tuple[bool, list[str]]:
    """Returns whether a teardown was under way, and what it had deleted."""
    deleted = _deleted(site)  # While nothing can come back yet.
    # The marker first, since that stops a teardown that is still running.
    found = config_maps.withdraw(site.kube) | admission_policies.lift(site.kube)

    def look() -> list[str]:
        names = admission_policies.NAMES
        return [
            f"policy {each} to end" for each in names if admission_policies.probe(site.kube, each)
        ]

    if left := site.wait(look, site.clock.now() + 60):
        site.warn(f"Gave up waiting for {summary(left)}")
    config_maps.drop_log(site.kube)
    return found, deleted


def _result(site: TeardownContext, marker: Marker, blockers: list[str]) -> Result:
    known = report.circumstances(site, volumes_leak=marker.delete_volumes)
    found = report.with_protection(site.inventory, report.leftovers(site.inventory, known))
    return Result(blockers, _deleted(site), found)


def _deleted(site: TeardownContext) -> list[str]:
    """The log is written first, so it can name something that a killed run never got to."""
    things = (*site.owners.find(), *list_claims(site.kube))
    intact = {each.title for each in things if not each.deleting}
    return [each for each in config_maps.read_log(site.kube) if each not in intact]
