"""The workloads step: a drain of every node at once, in which nothing comes back."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from lastcall.drain.model.observed import LocalService, Pod
from lastcall.drain.model.teardown_marker import Marker
from lastcall.drain.pods import shinyproxy
from lastcall.drain.pods.judging import STUCK_AFTER, judge_pod, limit_work
from lastcall.drain.pods.stop_times import Hold
from lastcall.drain.pods.verdicts import (
    OVERRIDE,
    Action,
    Follows,
    Judged,
    Verdict,
    Wave,
    endless_marks,
)
from lastcall.drain.pods.waves import PodOrder
from lastcall.drain.stages.daemons import FLUSHING
from lastcall.drain.stages.volumes import gave_up_on
from lastcall.errors import DeniedError
from lastcall.kube import jobs, owners, pods, volumes
from lastcall.kube.api_backends import api_backends
from lastcall.settings import Settings
from lastcall_cli.kube.admission_policies import pod_policy
from lastcall_cli.kube.persistent_volumes import list_volumes
from lastcall_cli.teardown import stopping
from lastcall_cli.teardown.context import TeardownContext, summary
from lastcall_cli.teardown.notify import has_acknowledged

_SHARED = Verdict(
    Action.EVICT,
    "it is a shared ShinyProxy container, which never ends, so it goes with the servers",
    Wave.SERVERS,
    follows=Follows.SESSIONS,
)


class Workloads:
    def __init__(self, context: TeardownContext, marker: Marker, settings: Settings) -> None:
        self._context = context
        self._marker = marker
        self.settings = settings.model_copy(update={"at_deadline": "stop"})
        self._backends: list[LocalService] = context.retry(lambda: api_backends(context.kube))
        # Not from the marker's start: a rerun may come days later, and find other Jobs.
        self._work_ends = context.clock.now() + settings.job_wait
        self._template_marks: dict[str | None, frozenset[str]] = {}  # By the owner's UID.
        self._staying: set[str] = set()  # The owners that may still make pods.
        self._jobs: dict[str, jobs.Job] = {}  # By UID.
        self._refused_jobs: set[str] = set()  # Those that the policy in force names.
        self._workloads_gone_at: float | None = None
        self._volumes_done = False
        self._pods_gone_at: float | None = None

    def judge(self) -> list[Judged]:
        everyone, now = pods.pods_matching(self._context.kube, ""), self._context.clock.now()
        marked = [self._with_template_marks(pod) for pod in everyone if not pod.finished]
        if new := _jobs_of(marked) - self._jobs.keys():
            self._jobs |= dict.fromkeys(new, jobs.Job()) | self._list_jobs()
        marked = [replace(pod, has_retries=self._job_of(pod).has_retries) for pod in marked]
        judged = (
            limit_work(judge_pod(pod, self.settings, now), self._work_ends, now) for pod in marked
        )
        return [Judged(entry.pod, self._verdict(entry)) for entry in judged]

    def stop(self, deadline: float) -> None:
        context, now = self._context, self._context.clock.now()
        deadline = max(deadline, now + 1)
        hold = Hold(now, deadline, deadline)
        self._backends = context.retry(lambda: api_backends(context.kube))
        self._jobs |= context.retry(self._list_jobs)
        judged = context.retry(self.judge)
        staying = {
            entry.pod.owner_uid for entry in judged if not entry.blocks and not entry.pod.kill_at
        }
        staying -= {entry.pod.owner_uid for entry in judged if entry.blocks}
        self._staying = set(filter(None, staying))
        self._refuse_replacements()
        # Past the deadline, the later waves still get a little time to follow in order.
        if left := context.wait(lambda: self._look(hold), deadline + STUCK_AFTER):
            context.warn(f"Gave up waiting for {summary(left)}")

    def _job_of(self, pod: Pod) -> jobs.Job:
        return self._jobs.get(pod.owner_uid or "", jobs.Job())

    def _list_jobs(self) -> dict[str, jobs.Job]:
        """Lists the unfinished Jobs. If that is denied, each is known once it has a pod."""
        try:
            return jobs.unfinished_jobs(self._context.kube)
        except DeniedError:
            return {}

    def _refuse_replacements(self) -> None:
        stopped = {uid for uid, job in self._jobs.items() if not job.is_uninstall_hook}
        self._context.enforce(pod_policy(self._context.cluster, self._staying, stopped))
        self._refused_jobs = stopped

    def _with_template_marks(self, pod: Pod) -> Pod:
        if not (endless_marks(pod.annotations) and pod.owner_kind in owners.KINDS):
            return pod
        if pod.owner_uid not in self._template_marks:
            context, where = (
                self._context,
                (pod.owner_kind or "", pod.namespace, pod.owner_name or ""),
            )
            try:
                owner = owners.get_owner(context.kube, *where)
            except DeniedError:
                context.warn(
                    "Pods with a do-not-evict mark are waited for even if they never end, "
                    "as you may not get replicasets and statefulsets"
                )
                owner = None
            self._template_marks[pod.owner_uid] = owner.template_marks if owner else frozenset()
        return replace(pod, template_marks=self._template_marks[pod.owner_uid])

    def _verdict(self, judged: Judged) -> Verdict:
        pod, verdict = judged.pod, judged.verdict
        if self._marker.keeps(pod):
            return Verdict(Action.SKIP, "it is a controller")
        if any(service.selects(pod) for service in self._backends):
            return Verdict(Action.SKIP, "the API server calls it")
        if self._job_of(pod).is_uninstall_hook:
            return Verdict(Action.SKIP, "it is an uninstall hook")
        if verdict.wave is Wave.SESSIONS and verdict.action is Action.WAIT:
            if not pod.node:
                return Verdict(Action.EVICT, "it has not started")
            if has_acknowledged(pod, self._marker):
                return Verdict(Action.EVICT, "it has acknowledged")
            if shinyproxy.is_shared(pod) and OVERRIDE not in pod.annotations:
                return _SHARED
        if verdict.action is Action.EVICT and verdict.wave <= Wave.CRITICAL and not verdict.is_work:
            return replace(verdict, reason="it is a workload")  # Nothing starts it again.
        return verdict

    def _look(self, hold: Hold) -> list[str]:
        """Stops the pods whose turn it is, and returns what is waited for."""
        context, judged = self._context, self.judge()
        if _jobs_of(entry.pod for entry in judged if entry.blocks) - self._refused_jobs:
            self._refuse_replacements()
            judged = self.judge()
        now, blocking = context.clock.now(), [entry for entry in judged if entry.blocks]
        attached = self._wait_for_volumes(judged, now)
        apps = [judged.pod for judged in blocking if shinyproxy.is_app(judged.pod)]
        order = PodOrder(blocking, hold, self.settings, now, apps)
        after = "the volumes are detached" if attached else None
        moves = [(judged.pod, order.move(judged, after)) for judged in blocking]

        awaited = stopping.carry_out(context, moves, hold.deadline)
        for entry, (_, move) in zip(blocking, moves, strict=True):
            if move.stop and entry.verdict.is_work and not move.forced:
                context.warn(f"Stopping {entry.pod.title}: {entry.verdict.reason}")
        for entry in judged:
            if entry.pod.kill_at is not None and now >= entry.pod.kill_at + STUCK_AFTER:
                context.warn(f"No longer waiting for {entry.pod.title}: it is stuck terminating")
        return [
            *(f"volume {volume} to detach" for volume in attached),
            *awaited,
            *(self._pause_to_flush(judged, now) if now < hold.deadline else []),
        ]

    def _wait_for_volumes(self, judged: Sequence[Judged], now: float) -> list[str]:
        """Starts the wait for volumes once the workloads are gone. Returns those still awaited."""
        if self._volumes_done or any(entry.is_workload for entry in judged):
            return []
        self._workloads_gone_at = self._workloads_gone_at or now
        kube, in_use = self._context.kube, claims_of(judged)
        attached = {name for names in volumes.attached_volumes(kube).values() for name in names}
        left = sorted(
            attached - {volume.name for volume in list_volumes(kube) if volume.claim in in_use}
        )
        if left and now < self._workloads_gone_at + self.settings.volume_wait:
            return left
        if left:
            self._context.warn(gave_up_on(left))
        self._volumes_done = True
        return []

    def _pause_to_flush(self, judged: Sequence[Judged], now: float) -> list[str]:
        """Starts the pause once only pods that keep running are left. Returns its blocker."""
        if not judged or any(entry.blocks for entry in judged):
            return []
        self._pods_gone_at = self._pods_gone_at or now
        return [FLUSHING] if now < self._pods_gone_at + self.settings.flush_pause else []


def _jobs_of(some: Iterable[Pod]) -> set[str]:
    return {pod.owner_uid for pod in some if pod.owner_kind == "Job" and pod.owner_uid}


def claims_of(judged: Sequence[Judged]) -> set[str]:
    return {f"{entry.pod.namespace}/{claim}" for entry in judged for claim in entry.pod.claims}
