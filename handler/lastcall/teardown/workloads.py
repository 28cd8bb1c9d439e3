"""The workloads step: a drain of every node at once, in which nothing comes back."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from lastcall.drain import shinyproxy
from lastcall.drain.observed import LocalService, Observation, Pod
from lastcall.drain.plan import Notice, Plan
from lastcall.drain.record import Drain, Entry
from lastcall.drain.residents import STUCK_AFTER, Judged, judge_all
from lastcall.drain.teardown import Marker
from lastcall.drain.verdicts import STOP_AT, Action, Verdict, Wave
from lastcall.drain.waves import Waves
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
        self._settings = settings.model_copy(update={"at_deadline": "stop"})
        self._backends: list[LocalService] = site.insist(lambda: api_backends(site.kube))
        now = site.clock.now()
        deadline = max(marker.deadline, now + 1)
        # The rules keep their notes in a drain's record. This one is never stored.
        self._drain = Drain(
            instance_id="", group="", started_at=now, deadline=deadline, ceiling=deadline
        )

    def judge(self) -> list[Judged]:
        everyone = pods.pods_matching(self._site.kube, "")
        judged = judge_all(self._drain, everyone, self._settings, self._site.clock.now())
        return [Judged(each.pod, self._verdict(each)) for each in judged if not each.pod.finished]

    def stop(self) -> None:
        site = self._site
        judged = site.insist(self.judge)
        staying = {each.pod.owner_uid for each in judged if not each.holds and not each.pod.kill_at}
        staying -= {each.pod.owner_uid for each in judged if each.holds}
        site.enforce(pod_policy(site.cluster, [uid for uid in staying if uid]))
        # Past the deadline, the later waves still get a little time to follow in order.
        if left := site.wait(self._look, self._drain.deadline + STUCK_AFTER):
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
        site, plan, judged = self._site, Plan(), self.judge()
        seen = Observation(
            node=None,
            shinyproxy_apps=tuple(
                each.pod for each in judged if each.holds and shinyproxy.is_app(each.pod)
            ),
            volumes=self._attached(judged),
        )
        Waves(self._drain, seen, self._settings, plan, site.clock.now()).decide(judged)
        self._delete([*plan.evict, *plan.delete])
        with suppress(ApiError):  # The next look tries again.
            site.each(self._announce, plan.notices)
        for entry in self._drain.timeline:
            site.warn(entry.text)
        self._drain.timeline.clear()
        for each in judged:
            if each.pod.kill_at is not None and site.clock.now() >= each.pod.kill_at + STUCK_AFTER:
                site.warn(f"No longer waiting for {each.pod.title}: it is stuck terminating")
        return [each.text for each in sorted(plan.blockers, key=lambda each: each.kind == "turn")]

    def _delete(self, due: Sequence[Pod]) -> None:
        """Not evictions: with no replacement, no budget could ever be met."""
        if due:
            kube = self._site.kube
            lost = [f"Pod {pod.title}" for pod in due if pod.owner_kind is None]
            config_maps.add_to_log(kube, lost)
            self._site.tell(f"Stopping {summary([pod.title for pod in due])}")
            self._site.each(lambda pod: pods.delete(kube, pod), due)

    def _announce(self, notice: Notice) -> None:
        site = self._site
        text = f"The cluster is being deleted. This pod will be stopped at {notice.stop_at}."
        entry = Entry(at=site.clock.now(), text=text, reason=notice.reason, warning=True)
        events.tell_pod(site.kube, notice.pod, entry)
        pods.annotate(site.kube, notice.pod, STOP_AT, notice.stop_at or "")

    def _attached(self, judged: Sequence[Judged]) -> tuple[str, ...] | None:
        if self._drain.volumes_done or any(each.is_workload for each in judged):
            return None
        kube, in_use = self._site.kube, claims_of(judged)
        attached = {name for names in volumes.attached_volumes(kube).values() for name in names}
        staying = {each.name for each in list_volumes(kube) if each.claim in in_use}
        return tuple(sorted(attached - staying))


def claims_of(judged: Sequence[Judged]) -> set[str]:
    return {f"{each.pod.namespace}/{claim}" for each in judged for claim in each.pod.claims}
