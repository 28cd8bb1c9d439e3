"""The evict, sessions, volumes and daemons stages: which pods go now, and which must wait."""

from collections.abc import Sequence
from dataclasses import dataclass

from lastcall.clock import format_time
from lastcall.drain import balancers, pacing, shinyproxy
from lastcall.drain.deadline import stop_times
from lastcall.drain.observed import Observation, Pod
from lastcall.drain.plan import Notice, Plan
from lastcall.drain.record import Drain, Stage
from lastcall.drain.residents import STUCK_AFTER, Judged
from lastcall.drain.verdicts import STOP_AT, Action, Wave, judge
from lastcall.settings import Settings

_STAGES = {
    Wave.ORDINARY: Stage.EVICT,
    Wave.CRITICAL: Stage.EVICT,
    Wave.SESSIONS: Stage.SESSIONS,
    Wave.SERVERS: Stage.SESSIONS,
    Wave.DAEMONS: Stage.DAEMONS,
    Wave.CRITICAL_DAEMONS: Stage.DAEMONS,
}


def goes_after_balancers(pod: Pod, seen: Observation, settings: Settings) -> bool:
    """Any other pod may go at once, because kube-proxy sends its traffic on to other nodes."""
    if settings.order == "strict" or pod.is_daemon:
        return True
    services = [service for service in seen.services if service.selects(pod)]
    if any(service.stranded_on(seen.leaving) for service in services):
        return False  # The label has taken the Service down. Only a new pod brings it back.
    return bool(services) or pod.on_host_network


@dataclass(frozen=True)
class Waves:
    """Adds the pods' part to a plan that already has the balancers' blockers."""

    drain: Drain
    seen: Observation
    settings: Settings
    plan: Plan
    now: float

    def decide(self, judged: Sequence[Judged]) -> None:
        drain = self.drain
        in_balancers = bool(self.plan.blockers)
        holding = [each for each in judged if each.holds]
        drain.evicting = any(each.verdict.wave <= Wave.CRITICAL for each in holding)
        if any(each.is_workload for each in holding):
            drain.workloads_gone_at, drain.volumes_done = None, False
        else:
            self._wait_for_volumes()
        waves = {each.verdict.wave for each in holding}
        times = stop_times(drain, holding)
        for each in holding:
            self._decide_pod(each, waves, times[each.pod.uid], in_balancers=in_balancers)
        self._pause_to_flush(judged)

    def _decide_pod(
        self, each: Judged, waves: set[Wave], stop_at: float, *, in_balancers: bool
    ) -> None:
        drain, plan, now = self.drain, self.plan, self.now
        pod, wave = each.pod, each.verdict.wave
        stage = _STAGES[wave]
        if pod.kill_at is not None:
            drain.stopping[pod.uid] = pod.title
            plan.wait(stage, "pod", pod.title, f"{pod.title} to stop", pod.kill_at)
            plan.look_by(min(pacing.poll(now, drain.progress_at), pod.kill_at + STUCK_AFTER))
            return
        if wave >= Wave.DAEMONS and min(waves) < Wave.DAEMONS:
            # Not even the deadline takes DNS or log shipping away from a workload.
            plan.wait(stage, "turn", pod.title, f"{pod.title}, which goes after the workloads")
            return

        stops = self.settings.at_deadline == "stop"
        overdue = stops and now >= stop_at
        until = stop_at if stops else drain.deadline
        if until > now:
            plan.look_by(until)
        refusal = drain.refusals.get(pod.uid)
        lasting = self._lasting_hold(each)
        turn = self._turn(each, waves, stop_at, in_balancers=in_balancers)
        # A server deletes its sessions with no grace period, so those beside it go first.
        commanded = drain.forcing and not (wave is Wave.SERVERS and Wave.SESSIONS in waves)
        blocked = lasting or refusal
        if (commanded and blocked) or (overdue and (blocked or (turn and each.is_workload))):
            self._force(pod, stage)
        elif lasting:
            plan.wait(stage, "session", pod.title, f"{pod.title}: {lasting}", until)
            plan.look_by(min(pacing.poll_session(now, drain), each.verdict.until or until))
            self._announce(pod, until)
        elif turn and not overdue:
            plan.wait(stage, "turn", pod.title, f"{pod.title}, which goes after {turn}", until)
            if self.seen.queued:
                plan.look_by(pacing.poll(now, drain.started_at))
        else:
            plan.evict.append(pod)
            plan.look_by(pacing.poll(now, drain.progress_at if refusal else now))
            if refusal:
                plan.wait(stage, "refusal", pod.title, f"{pod.title}: {refusal}", until)
            else:
                plan.wait(stage, "pod", pod.title, f"{pod.title} to stop")

    def _lasting_hold(self, each: Judged) -> str | None:
        """Why a pod is left alone for what may be hours."""
        if self.seen.teardown and (needed := self.seen.teardown.hold_on(each.pod, self.now)):
            return needed
        if each.verdict.action is Action.WAIT:
            return each.verdict.reason
        if each.verdict.wave is not Wave.SERVERS:
            return None
        sessions = sum(
            shinyproxy.may_serve(each.pod, app)
            and judge(app, self.settings, self.now).action is Action.WAIT
            and (app.kill_at is None or self.now < app.kill_at)
            for app in self.seen.shinyproxy_apps
        )
        return f"{each.verdict.reason} ({sessions} running)" if sessions else None

    def _turn(
        self, each: Judged, waves: set[Wave], stop_at: float, *, in_balancers: bool
    ) -> str | None:
        """What must be over before a pod may be evicted."""
        wave = each.verdict.wave
        # A server waits for its own sessions only, not for every ownerless pod on the node.
        if any(other < wave and other is not Wave.SESSIONS for other in waves):
            return "the pods of earlier waves"
        if self.seen.queued and each.is_workload:
            return "older drains of its group (LASTCALL_MAX_PARALLEL)"
        if (
            in_balancers
            and goes_after_balancers(each.pod, self.seen, self.settings)
            and self._can_leave_by(stop_at)
        ):
            return "the node has left its load balancers"
        if wave >= Wave.DAEMONS and not self.drain.volumes_done:
            return "the volumes are detached"
        return None

    def _can_leave_by(self, stop_at: float) -> bool:
        """After a Spot warning, time is better spent on stopping than on a hopeless wait."""
        return not self.drain.spot or all(
            balancers.expected_end(membership, self.settings, self.now) <= stop_at
            for membership in self.drain.balancers.values()
        )

    def _force(self, pod: Pod, stage: Stage) -> None:
        if pod.title not in self.drain.forced:
            self.drain.forced.append(pod.title)
            why = "so that its grace period ends before the deadline"
            text = f"Stopping {pod.title}, {'on command' if self.drain.forcing else why}"
            self.drain.note(self.now, text, "Forced", warning=True)
        self.plan.delete.append(pod)
        self.plan.wait(stage, "pod", pod.title, f"{pod.title} to stop")
        self.plan.look_by(self.now + 1)

    def _announce(self, pod: Pod, stop_at: float) -> None:
        when = format_time(stop_at)
        if pod.annotations.get(STOP_AT) != when:
            text = f"Node {self.drain.node} is leaving. This pod will be stopped at {when}."
            self.plan.notices.append(Notice(pod, "StopScheduled", text, when))

    def _wait_for_volumes(self) -> None:
        drain, now, volumes = self.drain, self.now, self.seen.volumes
        if drain.workloads_gone_at is None:
            drain.workloads_gone_at = now
        if drain.volumes_done:
            return
        until = drain.workloads_gone_at + self.settings.volume_wait
        if volumes is not None and not volumes:
            drain.volumes_done = True
        elif now >= until:
            drain.volumes_done = True
            text = f"Gave up waiting for volumes to detach: {', '.join(volumes or ['not known'])}"
            drain.note(now, text, "VolumesStillAttached", warning=True)
        else:
            for volume in volumes or ("attachments",):
                self.plan.wait(Stage.VOLUMES, "volume", volume, f"volume {volume} to detach", until)
            self.plan.look_by(min(until, pacing.poll(now, drain.workloads_gone_at)))

    def _pause_to_flush(self, judged: Sequence[Judged]) -> None:
        drain = self.drain
        if any(each.holds for each in judged):
            drain.pods_gone_at = None
            return
        if drain.pods_gone_at is None:
            drain.pods_gone_at = self.now
        until = min(drain.pods_gone_at + self.settings.flush_pause, drain.deadline)
        if self.now < until and any(not each.pod.finished for each in judged):
            text = "the pods that keep running to flush (LASTCALL_FLUSH_PAUSE)"
            self.plan.wait(Stage.DAEMONS, "flush", "", text, until)
            self.plan.look_by(until)
