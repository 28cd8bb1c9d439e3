"""A teardown from start to end. Every step is safe to repeat, so a rerun takes them all again."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from lastcall.drain.model.teardown_marker import EXTERNAL_DNS, KARPENTER, Marker, Step, runs
from lastcall.drain.pods.judging import STUCK_AFTER
from lastcall.drain.pods.verdicts import Judged
from lastcall.kube import admission_policies, config_maps
from lastcall.kube.balancer_owners import Owner
from lastcall.kube.persistent_volumes import list_claims
from lastcall.settings import Settings
from lastcall.teardown import controllers, dns, node_pools, notify, release, report, sessions
from lastcall.teardown.abort import abortable, deleted_so_far
from lastcall.teardown.context import TeardownContext, summary
from lastcall.teardown.leftovers import Leftover
from lastcall.teardown.protection import protection_notes
from lastcall.teardown.workloads import Workloads


@dataclass(frozen=True)
class Preview:
    marker: Marker  # As it would be published.
    resumes: bool
    owners: list[Owner]
    pods: list[Judged]
    claims: list[Owner]
    leftovers: list[Leftover]  # If the cluster were deleted now.
    routes: list[Owner] = field(default_factory=list)
    node_pools: list[Owner] = field(default_factory=list)
    sessions_first: bool = False


@dataclass(frozen=True)
class Result:
    blockers: list[str]  # Why it stopped early.
    deleted: list[str]
    leftovers: list[Leftover]
    stopped_sessions: bool = False  # It waited for them before the balancers.


def preview(site: TeardownContext, wishes: notify.TeardownOptions, settings: Settings) -> Preview:
    found = site.marker()
    marker = notify.next_marker(site.cluster, found, wishes, site.clock.now())
    owners, judged = release.find_owners(site), Workloads(site, marker, settings).judge()
    return Preview(
        marker=marker,
        resumes=found is not None,
        owners=owners,
        pods=judged,
        claims=list_claims(site.kube),
        leftovers=report.of_live_cluster(
            site, volumes_leak=wishes.delete_volumes, with_dns=not wishes.skip_dns
        ),
        routes=release.due_now(site, owners)[0],
        node_pools=[] if wishes.keep_node_pools else site.node_pools(),
        sessions_first=bool(sessions.sessions_among(judged)),
    )


def execute(
    site: TeardownContext,
    wishes: notify.TeardownOptions,
    settings: Settings,
    announce: Callable[[Step], None],
) -> Result:
    with abortable(site):
        return _Teardown(site, wishes, settings, announce).run()


@dataclass
class _Teardown:
    site: TeardownContext
    wishes: notify.TeardownOptions
    settings: Settings
    announce: Callable[[Step], None]

    def run(self) -> Result:
        site, wishes = self.site, self.wishes
        self.announce(Step.DENY)
        site.enforce(admission_policies.cloud_policy(site.cluster))

        self.announce(Step.NOTIFY)
        marker = notify.next_marker(
            site.cluster, site.insist(site.marker), wishes, site.clock.now()
        )
        workloads = Workloads(site, marker, self.settings)
        judged = site.insist(workloads.judge)
        if any(runs(each.pod, (*KARPENTER, *EXTERNAL_DNS)) for each in judged):
            marker = replace(marker, needs_controllers=True)
        notify.notify(site, marker, [each.pod for each in judged])

        self._begin(marker, Step.RELEASE)
        if notify.awaited([each.pod for each in judged], marker):
            judged = site.insist(workloads.judge)  # Minutes may have passed.
        blockers, timed, waited = [], marker, False
        if sessions.sessions_among(judged):
            # No session is stopped, and none loses its way in, for a teardown that cannot finish.
            blockers = protection_notes(site.insist(lambda: release.find_owners(site)))
            if waited := not blockers:
                sessions.wait_for_sessions(site, marker, workloads.settings, workloads.judge)
                timed = replace(marker, deadline=max(marker.deadline, _in_a_minute(site)))
        blockers = blockers or release.release(site, timed)
        if not blockers:
            self._begin(marker, Step.WORKLOADS)
            workloads.stop(timed.deadline)
            self._begin(marker, Step.CONTROLLERS)
            self._finish_controllers(marker, workloads)
            self._begin(marker, Step.REPORT)
        return site.insist(lambda: self._result(marker, blockers, waited))

    def _begin(self, marker: Marker, step: Step) -> None:
        self.site.insist(lambda: config_maps.update(self.site.kube, replace(marker, step=step)))
        self.announce(step)

    def _finish_controllers(self, marker: Marker, workloads: Workloads) -> None:
        """NodePools go last, as the other controllers may run on their nodes."""
        site = self.site
        running = site.insist(workloads.judge)
        if marker.delete_volumes:
            controllers.delete_volumes(site, marker, running)
        if not self.wishes.skip_dns:
            dns.wait_for_removal(site)
        if running:
            site.tell(f"These go with their nodes: {summary([each.pod.title for each in running])}")
        if not self.wishes.keep_node_pools:
            node_pools.delete_node_pools(site, marker)

    def _result(self, marker: Marker, blockers: list[str], stopped_sessions: bool) -> Result:
        found = report.of_live_cluster(
            self.site,
            volumes_leak=marker.delete_volumes,
            with_dns=not self.wishes.skip_dns,
            pools_stay=self.wishes.keep_node_pools,
        )
        found = report.with_protection(self.site.inventory, found)
        return Result(blockers, deleted_so_far(self.site), found, stopped_sessions)


def _in_a_minute(site: TeardownContext) -> float:
    return site.clock.now() + STUCK_AFTER
