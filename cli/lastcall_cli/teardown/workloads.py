"""Stops a cluster's pods during a teardown, as if every node were drained at once.

Pods are judged by the rules of a drain, and are stopped in the same waves. There are two
differences. An admission policy refuses every replacement, so pods are deleted and not evicted:
no PodDisruptionBudget could ever be met. And controllers keep running, because they still have to
remove resources from AWS.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from time import time

from lastcall.clock import format_time
from lastcall.drain.model.observed import Pod
from lastcall.drain.model.record import Entry
from lastcall.drain.model.teardown_marker import DONE_LABEL, Marker, runs
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.pods import shinyproxy
from lastcall.drain.pods.judging import STUCK_AFTER, judge_pod, limit_work
from lastcall.drain.pods.verdicts import (
    OVERRIDE,
    STOP_AT,
    Action,
    Follows,
    Judged,
    Verdict,
    Wave,
    endless_marks,
)
from lastcall.drain.pods.waves import Hold, PodOrder
from lastcall.drain.stages.evict import FLUSHING, gave_up_on
from lastcall.errors import ApiError, DeniedError
from lastcall.kube import config_maps, events, pods, volumes, workloads
from lastcall.kube.api_server import api_backends
from lastcall.settings import Settings
from lastcall_cli.kube.admission_policies import pod_policy, session_policy
from lastcall_cli.kube.balancer_owners import list_volumes
from lastcall_cli.teardown.context import TeardownContext, summary, tell, titles

_TIME_AFTER_SESSIONS = 300.0
_SHARED_SHINYPROXY = Verdict(
    Action.EVICT,
    "it is a shared ShinyProxy container, which never ends by itself, so it stops with the servers",
    Wave.SERVERS,
    follows=Follows.SESSIONS,
)


class Workloads:
    """Judges all pods of the cluster, and stops those that a teardown does not leave running."""

    def __init__(self, context: TeardownContext, marker: Marker, settings: Settings) -> None:
        self._context = context
        self._kube = context.kube
        self._marker = marker
        self._settings = settings.model_copy(update={"at_deadline": "stop"})
        self._api_backends = context.retry(api_backends, self._kube)
        # Not from the marker's start: a rerun may come days later, and find other Jobs.
        self._jobs_end_at = time() + settings.job_wait
        self._template_marks = cache(self._read_template_marks)
        self._jobs: dict[str, workloads.Job] = {}  # By UID.
        self._refused_jobs: set[str] = set()  # The Jobs whose new pods the policy refuses.
        self._allowed_owners: set[str] = set()  # The owners whose new pods the policy allows.
        self._wait_ends: dict[BlockerKind, float] = {}
        self._volumes_done = False

    def judge(self) -> list[Judged]:
        """Lists the cluster's unfinished pods, each with the teardown's verdict on it."""
        unfinished = [pod for pod in pods.pods_matching(self._kube, "") if not pod.finished]
        if new_jobs := _jobs_of(unfinished) - self._jobs.keys():
            self._jobs |= dict.fromkeys(new_jobs, workloads.Job())
            self._read_jobs()
        now = time()
        return [self._judge(pod, now) for pod in unfinished]

    def wait_for_sessions(self) -> None:
        """Refuses new sessions and Jobs, and waits for the running ones until their time is up."""
        context = self._context
        hold = _hold_until(sessions_end_by(self._marker))
        sessions = sessions_among(context.retry(self.judge))
        context.enforce(session_policy(context.cluster, _owners_of(sessions)))
        context.wait_or_warn(
            lambda: self._stop_due(sessions_among(self.judge()), hold), hold.deadline + STUCK_AFTER
        )

    def stop(self, deadline: float) -> None:
        """Refuses new pods, and stops the running pods wave by wave."""
        context = self._context
        hold = _hold_until(deadline)
        self._api_backends = context.retry(api_backends, self._kube)
        context.retry(self._read_jobs)
        judged = context.retry(self.judge)
        self._allowed_owners = _owners_of(
            entry for entry in judged if not entry.blocks and not entry.pod.kill_at
        ) - _owners_of(_blocking(judged))
        self._refuse_replacements()
        # Past the deadline, the later waves still get a little time to follow in order.
        context.wait_or_warn(lambda: self._advance(hold), hold.deadline + STUCK_AFTER)

    def _read_jobs(self) -> None:
        with suppress(DeniedError):  # A Job is then known only once it has a pod.
            self._jobs |= workloads.unfinished_jobs(self._kube)

    def _refuse_replacements(self) -> None:
        refused = {uid for uid, job in self._jobs.items() if not job.is_uninstall_hook}
        self._context.enforce(pod_policy(self._context.cluster, self._allowed_owners, refused))
        self._refused_jobs = refused

    def _judge(self, pod: Pod, now: float) -> Judged:
        """Judges a pod as a drain would, and then applies a teardown's exceptions."""
        job = self._jobs.get(pod.owner_uid or "", workloads.Job())
        pod = replace(pod, has_retries=job.has_retries)
        if endless_marks(pod.annotations) and pod.owner_kind in workloads.KINDS:
            marks = self._template_marks(pod.owner_kind, pod.namespace, pod.owner_name)
            pod = replace(pod, template_marks=marks)
        usual = limit_work(judge_pod(pod, self._settings, now), self._jobs_end_at, now)
        return Judged(usual.pod, self._verdict(usual, job))

    def _read_template_marks(self, kind: str, namespace: str, name: str) -> frozenset[str]:
        """The do-not-evict annotations in the pod template of a ReplicaSet or StatefulSet."""
        try:
            if owner := workloads.get_owner(self._kube, kind, namespace, name):
                return owner.template_marks
        except DeniedError:
            self._context.warn(
                "The teardown waits for every pod with a do-not-evict annotation, even for pods "
                "that never end, because you lack the permission to get ReplicaSets and "
                "StatefulSets"
            )
        return frozenset()

    def _verdict(self, usual: Judged, job: workloads.Job) -> Verdict:
        pod = usual.pod
        verdict = usual.verdict
        if self._marker.keeps(pod):
            return Verdict(Action.SKIP, "it is a controller")
        if any(service.includes(pod) for service in self._api_backends):
            return Verdict(Action.SKIP, "the API server calls it, as a webhook or an extension API")
        if job.is_uninstall_hook:
            return Verdict(Action.SKIP, "it is an uninstall hook of Helm or Argo CD")
        if _is_session(usual):
            if not pod.node:
                return Verdict(Action.EVICT, "it has not started")
            if has_acknowledged(pod, self._marker):
                return Verdict(Action.EVICT, "it has acknowledged the teardown")
            if shinyproxy.is_shared(pod) and OVERRIDE not in pod.annotations:
                return _SHARED_SHINYPROXY
        if verdict.action is Action.EVICT and verdict.wave <= Wave.CRITICAL and not verdict.is_work:
            return replace(verdict, reason="it is a workload")  # Nothing starts it again.
        return verdict

    def _advance(self, hold: Hold) -> list[str]:
        """Stops the pods whose turn has come, and returns what the step still waits for."""
        judged = self.judge()
        if _jobs_of(entry.pod for entry in _blocking(judged)) - self._refused_jobs:
            self._refuse_replacements()
            judged = self.judge()
        blocking = _blocking(judged)
        attached = self._attached_volumes(judged)
        blockers = [f"volume {volume} to detach" for volume in attached]
        blockers += self._stop_due(blocking, hold, "the volumes are detached" if attached else None)
        now = time()
        for entry in judged:
            if entry.pod.kill_at is not None and now >= entry.pod.kill_at + STUCK_AFTER:
                self._context.warn(
                    f"No longer waiting for pod {entry.pod.title}, because it is stuck terminating"
                )
        may_flush = judged and not blocking and now < hold.deadline
        if may_flush and self._still_waits(BlockerKind.FLUSH, self._settings.flush_pause):
            blockers.append(FLUSHING)
        return blockers

    def _stop_due(self, judged: list[Judged], hold: Hold, after: str | None = None) -> list[str]:
        """Stops the given pods whose turn has come, and returns what the others wait for.

        `after` names one more thing that every pod waits for, until its stop time at the latest.
        """
        context = self._context
        apps = [entry.pod for entry in judged if shinyproxy.is_app(entry.pod)]
        order = PodOrder(judged, hold, self._settings, time(), apps)
        moves = [(entry, order.move(entry, after)) for entry in judged]
        stop_pods(context, [entry.pod for entry, move in moves if move.stop])
        sessions = []
        for entry, move in moves:
            if move.kind is BlockerKind.SESSION:
                sessions.append((entry.pod, format_time(move.until or hold.deadline)))
            if move.forced:
                context.warn(
                    f"Stopping pod {entry.pod.title}, so that its grace period ends before the "
                    "teardown's deadline"
                )
            elif move.stop and entry.verdict.is_work:
                context.warn(f"Stopping unfinished pod {entry.pod.title}: {entry.verdict.reason}")
        with suppress(ApiError):  # The next poll tries again.
            context.run_all(lambda session: self._announce_stop(*session), sessions)
        # The pods that only wait for their turn are named last.
        moves.sort(key=lambda pair: pair[1].kind is BlockerKind.TURN)
        return [move.text for _, move in moves]

    def _announce_stop(self, pod: Pod, stop_at: str) -> None:
        """Tells a session's pod when it will be stopped, with an Event and an annotation."""
        if pod.annotations.get(STOP_AT) != stop_at:
            text = f"The cluster is being deleted. This pod will be stopped at {stop_at}."
            entry = Entry(at=time(), text=text, reason="StopScheduled", warning=True)
            events.tell_pod(self._kube, pod, entry)
            pods.set_stop_time(self._kube, pod, stop_at)

    def _attached_volumes(self, judged: Sequence[Judged]) -> list[str]:
        """The stopped pods' volumes that are still attached, for as long as they are waited for.

        The wait begins once all ordinary pods are gone, and lasts for the setting VolumeWait.
        """
        if self._volumes_done or any(entry.is_workload for entry in judged):
            return []
        in_use = claims_of(judged)
        attached = set().union(*volumes.attached_volumes(self._kube).values())
        attached -= {volume.name for volume in list_volumes(self._kube) if volume.claim in in_use}
        if names := sorted(attached):
            if self._still_waits(BlockerKind.VOLUME, self._settings.volume_wait):
                return names
            self._context.warn(gave_up_on(names))
        self._volumes_done = True
        return []

    def _still_waits(self, kind: BlockerKind, seconds: float) -> bool:
        """Whether a wait of this kind has time left. The first call for a kind starts the wait."""
        now = time()
        return now < self._wait_ends.setdefault(kind, now + seconds)


def stop_pods(context: TeardownContext, due: Sequence[Pod]) -> None:
    """Deletes pods. Pods with no owner are logged as deleted, because nothing brings them back."""

    def stop(pod: Pod) -> None:
        pods.delete(context.kube, pod)
        if pod.owner_kind is None:
            context.deleted.append(f"Pod {pod.title}")

    if due:
        context.raise_if_stopped()
        ownerless = [f"Pod {pod.title}" for pod in due if pod.owner_kind is None]
        config_maps.add_to_log(context.kube, ownerless)
        tell(f"Stopping {summary(titles(due))}")
        context.run_all(stop, due)


def sessions_among(judged: Iterable[Judged]) -> list[Judged]:
    """The pods that a teardown waits for before it deletes anything: sessions and running Jobs."""
    return list(filter(_is_session, judged))


def sessions_end_by(marker: Marker) -> float:
    """When sessions are stopped: early enough to leave time for the teardown's later steps."""
    return marker.deadline - min(_TIME_AFTER_SESSIONS, (marker.deadline - marker.started_at) // 4)


def has_acknowledged(pod: Pod, marker: Marker) -> bool:
    """Whether the pod has labelled itself as ready for this teardown, and not an earlier one."""
    return pod.labels.get(DONE_LABEL) == marker.id


def live_pods(context: TeardownContext) -> list[Pod]:
    """The cluster's pods that have neither finished nor begun to terminate."""
    return [pod for pod in pods.pods_matching(context.kube, "") if pod.is_live]


def is_running(context: TeardownContext, controller: tuple[str, ...]) -> bool:
    """Whether the cluster has a running pod of a controller, which is given by its usual names."""
    return any(pod.phase == "Running" and runs(pod, controller) for pod in live_pods(context))


def claims_of(judged: Iterable[Judged]) -> set[str]:
    """The PersistentVolumeClaims that the pods use, each as namespace/name."""
    return {f"{entry.pod.namespace}/{claim}" for entry in judged for claim in entry.pod.claims}


def _is_session(judged: Judged) -> bool:
    return judged.verdict.action is Action.WAIT and judged.verdict.wave is Wave.SESSIONS


def _blocking(judged: Iterable[Judged]) -> list[Judged]:
    return [entry for entry in judged if entry.blocks]


def _owners_of(judged: Iterable[Judged]) -> set[str]:
    return {entry.pod.owner_uid for entry in judged if entry.pod.owner_uid}


def _jobs_of(candidates: Iterable[Pod]) -> set[str]:
    return {pod.owner_uid for pod in candidates if pod.owner_kind == "Job" and pod.owner_uid}


def _hold_until(deadline: float) -> Hold:
    """The time from now until the deadline, and at least a second, in which pods are stopped."""
    now = time()
    deadline = max(deadline, now + 1)
    return Hold(now, deadline, deadline)
