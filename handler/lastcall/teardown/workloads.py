"""The workloads step: a drain of every node at once, in which nothing comes back."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from lastcall.clock import format_time
from lastcall.drain import shinyproxy
from lastcall.drain.deadline import Hold
from lastcall.drain.observed import LocalService, Pod
from lastcall.drain.record import BlockerKind, Entry
from lastcall.drain.residents import STUCK_AFTER, Judged, judge_pod
from lastcall.drain.stages.daemons import FLUSHING
from lastcall.drain.stages.volumes import gave_up_on
from lastcall.drain.teardown import Marker
from lastcall.drain.verdicts import STOP_AT, Action, Verdict, Wave
from lastcall.drain.waves import Move, PodOrder
from lastcall.errors import ApiError
from lastcall.kube import config_maps, events, pods, volumes
from lastcall.kube.admission_policies import pod_policy
from lastcall.kube.api_backends import api_backends
from lastcall.kube.persistent_volumes import list_volumes
from lastcall.settings import Settings
from lastcall.teardown.context import TeardownContext, summary
from lastcall.teardown.notify import has_acknowledged


class Workloads:
    def __init__(self, site: TeardownContext, marker: Marker, settings: Settings) -> None:
        self._site = site
        self._marker = marker
        self._settings = settings.model_copy(update={"at_deadline": "stop", "job_wait": 0.0})
        self._backends: list[LocalService] = site.insist(lambda: api_backends(site.kube))
        now = site.clock.now()
        deadline = max(marker.deadline, now + 1)
        self._hold = Hold(now, deadline, deadline)
        self._workloads_gone_at: float | None = None
        self._volumes_done = False
        self._pods_gone_at: float | None = None

    def judge(self) -> list[Judged]:
        everyone, now = pods.pods_matching(self._site.kube, ""), self._site.clock.now()
        judged = (judge_pod(pod, self._settings, now) for pod in everyone if not pod.finished)
        return [Judged(one.pod, self._verdict(one)) for one in judged]

    def stop(self) -> None:
        site = self._site
        judged = site.insist(self.judge)
        staying = {
            each.pod.owner_uid for each in judged if not each.blocks and not each.pod.kill_at
        }
        staying -= {each.pod.owner_uid for each in judged if each.blocks}
        site.enforce(pod_policy(site.cluster, [uid for uid in staying if uid]))
        # Past the deadline, the later waves still get a little time to follow in order.
        if left := site.wait(self._look, self._hold.deadline + STUCK_AFTER):
            site.warn(f"Gave up waiting for {summary(left)}")

    def _verdict(self, each: Judged) -> Verdict:
        pod, verdict = each.pod, each.verdict
        if self._marker.keeps(pod):
            return Verdict(Action.SKIP, "it is a controller")
        if any(service.selects(pod) for service in self._backends):
            return Verdict(Action.SKIP, "the API server calls it")
        if verdict.wave is Wave.SESSIONS and verdict.action is Action.WAIT:
            if not pod.node:
                return Verdict(Action.EVICT, "it has not started")
            if has_acknowledged(pod, self._marker):
                return Verdict(Action.EVICT, "it has acknowledged")
        if verdict.action is Action.EVICT and verdict.wave <= Wave.CRITICAL:
            return replace(verdict, reason="it is a workload")  # Nothing starts it again.
        return verdict

    def _look(self) -> list[str]:
        """Stops the pods whose turn it is, and returns what is waited for."""
        site, judged = self._site, self.judge()
        now, blocking = site.clock.now(), [one for one in judged if one.blocks]
        attached = self._volumes_awaited(judged, now)
        apps = [one.pod for one in blocking if shinyproxy.is_app(one.pod)]
        order = PodOrder(blocking, self._hold, self._settings, now, apps)
        after = "the volumes are detached" if attached else None
        moves = [(one.pod, order.move(one, after)) for one in blocking]

        self._delete([pod for pod, move in moves if move.stop])
        with suppress(ApiError):  # The next look tries again.
            site.each(
                self._announce, [pair for pair in moves if pair[1].kind is BlockerKind.SESSION]
            )
        for pod, move in moves:
            if move.forced:
                site.warn(
                    f"Stopping {pod.title}, so that its grace period ends before the deadline"
                )
        for one in judged:
            if one.pod.kill_at is not None and now >= one.pod.kill_at + STUCK_AFTER:
                site.warn(f"No longer waiting for {one.pod.title}: it is stuck terminating")
        return [
            *(f"volume {volume} to detach" for volume in attached),
            *(
                move.text
                for _, move in sorted(moves, key=lambda pair: pair[1].kind is BlockerKind.TURN)
            ),
            *([FLUSHING] if self._is_flushing(judged, now) else []),
        ]

    def _delete(self, due: Sequence[Pod]) -> None:
        """Not evictions: with no replacement, no budget could ever be met."""
        if due:
            kube = self._site.kube
            lost = [f"Pod {pod.title}" for pod in due if pod.owner_kind is None]
            config_maps.add_to_log(kube, lost)
            self._site.tell(f"Stopping {summary([pod.title for pod in due])}")
            self._site.each(lambda pod: pods.delete(kube, pod), due)

    def _announce(self, waiting: tuple[Pod, Move]) -> None:
        site, (pod, move) = self._site, waiting
        stop_at = format_time(move.until or self._hold.deadline)
        if pod.annotations.get(STOP_AT) != stop_at:
            text = f"The cluster is being deleted. This pod will be stopped at {stop_at}."
            entry = Entry(at=site.clock.now(), text=text, reason="StopScheduled", warning=True)
            events.tell_pod(site.kube, pod, entry)
            pods.annotate(site.kube, pod, STOP_AT, stop_at)

    def _volumes_awaited(self, judged: Sequence[Judged], now: float) -> list[str]:
        if self._volumes_done or any(one.is_workload for one in judged):
            return []
        self._workloads_gone_at = self._workloads_gone_at or now
        kube, in_use = self._site.kube, claims_of(judged)
        attached = {name for names in volumes.attached_volumes(kube).values() for name in names}
        left = sorted(attached - {one.name for one in list_volumes(kube) if one.claim in in_use})
        if left and now < self._workloads_gone_at + self._settings.volume_wait:
            return left
        if left:
            self._site.warn(gave_up_on(left))
        self._volumes_done = True
        return []

    def _is_flushing(self, judged: Sequence[Judged], now: float) -> bool:
        if not judged or any(one.blocks for one in judged):
            return False
        self._pods_gone_at = self._pods_gone_at or now
        return now < min(self._pods_gone_at + self._settings.flush_pause, self._hold.deadline)


def claims_of(judged: Sequence[Judged]) -> set[str]:
    return {f"{each.pod.namespace}/{claim}" for each in judged for claim in each.pod.claims}
