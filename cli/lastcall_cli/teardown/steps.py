"""A teardown from start to end. Every step is safe to repeat, so a rerun takes them all again."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from lastcall.drain.model.teardown_marker import EXTERNAL_DNS, KARPENTER, Marker, Step, runs
from lastcall.drain.pods.judging import STUCK_AFTER
from lastcall.drain.pods.verdicts import Judged
from lastcall.kube import config_maps
from lastcall.settings import Settings
from lastcall_cli.kube import admission_policies
from lastcall_cli.kube.balancer_owners import Owner
from lastcall_cli.kube.persistent_volumes import list_claims
from lastcall_cli.teardown import controllers, dns, node_pools, notify, release, report, sessions
from lastcall_cli.teardown.abort import abortable, deleted_so_far
from lastcall_cli.teardown.context import TeardownContext, summary
from lastcall_cli.teardown.leftovers import LeftoverResource
from lastcall_cli.teardown.protection import protection_notes
from lastcall_cli.teardown.workloads import Workloads


@dataclass(frozen=True)
class TeardownPreview:
    marker: Marker  # As it would be published.
    resumes: bool
    owners: list[Owner]
    pods: list[Judged]
    claims: list[Owner]
    leftovers: list[LeftoverResource]  # If the cluster were deleted now.
    routes: list[Owner] = field(default_factory=list)
    node_pools: list[Owner] = field(default_factory=list)
    sessions_first: bool = False


@dataclass(frozen=True)
class TeardownResult:
    blockers: list[str]  # Why it stopped early.
    deleted: list[str]
    leftovers: list[LeftoverResource]
    stopped_sessions: bool = False  # It waited for them before the balancers.


def preview(
    context: TeardownContext, options: notify.TeardownOptions, settings: Settings
) -> TeardownPreview:
    found = context.marker()
    marker = notify.next_marker(context.cluster, found, options, context.clock.now())
    owners, judged = release.find_owners(context), Workloads(context, marker, settings).judge()
    return TeardownPreview(
        marker=marker,
        resumes=found is not None,
        owners=owners,
        pods=judged,
        claims=list_claims(context.kube),
        leftovers=report.of_live_cluster(
            context, volumes_leak=options.delete_volumes, with_dns=not options.skip_dns
        ),
        routes=release.due_now(context, owners)[0],
        node_pools=[] if options.keep_node_pools else context.node_pools(),
        sessions_first=bool(sessions.sessions_among(judged)),
    )


def execute(
    context: TeardownContext,
    options: notify.TeardownOptions,
    settings: Settings,
    announce: Callable[[Step], None],
) -> TeardownResult:
    with abortable(context):
        return _Teardown(context, options, settings, announce).run()


@dataclass
class _Teardown:
    context: TeardownContext
    options: notify.TeardownOptions
    settings: Settings
    announce: Callable[[Step], None]

    def run(self) -> TeardownResult:
        context, options = self.context, self.options
        self.announce(Step.DENY)
        context.enforce(admission_policies.cloud_policy(context.cluster))

        self.announce(Step.NOTIFY)
        marker = notify.next_marker(
            context.cluster, context.retry(context.marker), options, context.clock.now()
        )
        workloads = Workloads(context, marker, self.settings)
        judged = context.retry(workloads.judge)
        if any(runs(entry.pod, (*KARPENTER, *EXTERNAL_DNS)) for entry in judged):
            marker = replace(marker, needs_controllers=True)
        notify.notify(context, marker, [entry.pod for entry in judged])

        self._begin(marker, Step.RELEASE)
        if notify.awaited([entry.pod for entry in judged], marker):
            judged = context.retry(workloads.judge)  # Minutes may have passed.
        blockers, timed, waited = [], marker, False
        if sessions.sessions_among(judged):
            # No session is stopped, and none loses its way in, for a teardown that cannot finish.
            blockers = protection_notes(context.retry(lambda: release.find_owners(context)))
            if waited := not blockers:
                sessions.wait_for_sessions(context, marker, workloads.settings, workloads.judge)
                timed = replace(marker, deadline=max(marker.deadline, _in_a_minute(context)))
        blockers = blockers or release.release(context, timed)
        if not blockers:
            self._begin(marker, Step.WORKLOADS)
            workloads.stop(timed.deadline)
            self._begin(marker, Step.CONTROLLERS)
            self._finish_controllers(marker, workloads)
            self._begin(marker, Step.REPORT)
        return context.retry(lambda: self._result(marker, blockers, waited))

    def _begin(self, marker: Marker, step: Step) -> None:
        context = self.context
        context.retry(lambda: config_maps.update(context.kube, replace(marker, step=step)))
        self.announce(step)

    def _finish_controllers(self, marker: Marker, workloads: Workloads) -> None:
        """Has volumes and DNS records removed, then the NodePools, which may host controllers."""
        context = self.context
        running = context.retry(workloads.judge)
        if marker.delete_volumes:
            controllers.delete_volumes(context, marker, running)
        if not self.options.skip_dns:
            dns.wait_for_removal(context)
        if running:
            titles = [judged.pod.title for judged in running]
            context.tell(f"These go with their nodes: {summary(titles)}")
        if not self.options.keep_node_pools:
            node_pools.delete_node_pools(context, marker)

    def _result(
        self, marker: Marker, blockers: list[str], stopped_sessions: bool
    ) -> TeardownResult:
        found = report.of_live_cluster(
            self.context,
            volumes_leak=marker.delete_volumes,
            with_dns=not self.options.skip_dns,
            pools_stay=self.options.keep_node_pools,
        )
        found = report.with_protection(self.context.inventory, found)
        return TeardownResult(blockers, deleted_so_far(self.context), found, stopped_sessions)


def _in_a_minute(context: TeardownContext) -> float:
    return context.clock.now() + STUCK_AFTER
