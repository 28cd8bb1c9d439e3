"""The replace stage: starts a pod's successor, then takes the pod out of its Services.

The pod is detached from its ReplicaSet, which makes another. Once that one is ready, and the budget
agrees, the pod is unlisted. When no traffic can reach it any more, the later stages evict it.
"""

from dataclasses import dataclass, replace

from lastcall.drain import detachment, disruptions, pacing, replacements, twins
from lastcall.drain.context import Context
from lastcall.drain.moves import is_queued, next_move
from lastcall.drain.observed import Detachment, Pod, Source, Surroundings
from lastcall.drain.plan import Change, Step
from lastcall.drain.record import BlockerKind, Stage
from lastcall.drain.residents import Judged
from lastcall.drain.waves import Stop

_RIGHTS = (
    "get on replicasets, deployments and statefulsets, and list on poddisruptionbudgets, "
    "networkpolicies, securitygrouppolicies and targetgroupbindings"
)


def run(context: Context) -> None:
    if not context.can_follow_pods:
        return
    _warn_of_rights(context)
    for judged in context.pods:
        pod = judged.pod
        if pod.is_live and (pod.detached or judged.is_workload):
            _Handover(context, judged, pod, context.seen.around(pod)).advance()


def finish_handover(context: Context, judged: Judged) -> None:
    """For an unlisted pod of a drain that is called off."""
    _Handover(context, judged, judged.pod, context.seen.around(judged.pod)).advance()


def _warn_of_rights(context: Context) -> None:
    denied = {right for around in context.seen.surroundings.values() for right in around.denied}
    if denied:
        text = (
            f"The cluster denies lastcall: {', '.join(sorted(denied))}. So pods are evicted before "
            f"they are replaced. Apply infra/rbac.yaml again, which grants {_RIGHTS}"
        )
        context.drain.warn_once(context.now, "rights", text, "MissingRights")


@dataclass(frozen=True)
class _Handover:
    """One pod's next step. With no blocker from here, the later stages may stop the pod."""

    context: Context
    judged: Judged
    pod: Pod
    around: Surroundings

    def advance(self) -> None:
        context, pod = self.context, self.pod
        if pod.detached:
            replacements.expect_detachment(context.drain, pod)
        if not self.judged.blocks or context.order.is_kept(self.judged):
            self._undo()
        elif context.now >= self._stop_at or context.teardown:
            self._give_up_if_begun()
        elif pod.detached is None:
            self._begin()
        elif pod.detached.lag is None:
            self._hand_over(pod.detached)
        else:
            self._await_quiet(pod.detached)

    def _undo(self) -> None:
        """For a pod that is to stay after all, such as a server that has got a session."""
        if self.pod.detached and Source.SHINYPROXY_APPS not in self.context.seen.unread:
            self._change(Step.REATTACH)

    def _begin(self) -> None:
        context, pod, seen = self.context, self.pod, self.context.seen
        if self._lacks_services():
            context.wait_for_answer(Stage.REPLACE, seen.unread[Source.SERVICES])
            self._wait(
                BlockerKind.TURN, f"{pod.title}, which goes after that answer", self._stop_at
            )
        elif replacements.will_replace(context, self.judged) and self._may_begin():
            if until := self._successor_awaited_until():
                self._detach(until)
        elif not self._yields_to_unlisted():
            self._share_budgets()

    def _detach(self, until: float) -> None:
        context, pod, around = self.context, self.pod, self.around
        room, workload = twins.room_to_surge(around), around.workload
        if around.unread or workload is None:
            self._wait_for_answer(until)
        elif room < 1:
            text = f"room within the maxSurge of {workload.title}, to replace {pod.title}"
            self._wait(BlockerKind.SUCCESSOR, text, until)
        else:
            ready = sum(other.is_serving for other in workload.pods)
            context.plan.limits[pod.uid] = {workload.title: room}
            replacements.expect_detachment(context.drain, pod)
            self._change(Step.DETACH, detachment.begin(pod, workload.name, ready, context.now))
            self._wait(BlockerKind.SUCCESSOR, f"a successor of {pod.title}", until)

    def _hand_over(self, detached: Detachment) -> None:
        context, pod, around = self.context, self.pod, self.around
        if not pod.ready or (around.workload is None and not around.unread):
            return  # It serves nobody, or its Deployment is gone.
        self._share_budgets()
        is_blind = bool(around.unread) or self._lacks_services()
        awaited = None if is_blind else self._awaited()
        if not (is_blind or awaited):
            self._unlist(detached)
        elif replacements.will_replace(context, self.judged) and (
            until := self._successor_awaited_until()
        ):
            if awaited:
                self._wait(BlockerKind.SUCCESSOR, awaited, until)
            else:
                self._wait_for_answer(until)

    def _unlist(self, detached: Detachment) -> None:
        context, pod, around = self.context, self.pod, self.around
        _, lag = twins.lag(pod, around, context.settings)
        labels = twins.labels_to_unlist(pod, around)
        if lag <= pod.pre_stop or labels is None or replacements.is_refused(context.drain, pod):
            return
        move = next_move(context, self.judged)
        if move.stop is Stop.EVICT:
            to = replace(detached, labels={**detached.labels, **labels}, lag=lag)
            self._change(Step.UNLIST, to, self._witness(to))
            if move.kind is BlockerKind.REFUSAL:
                self._wait(move.kind, move.text, move.until)
            else:
                self._wait(BlockerKind.LAG, f"{pod.title} to leave its Services", self._stop_at)

    def _await_quiet(self, detached: Detachment) -> None:
        context, pod, now = self.context, self.pod, self.context.now
        unlisting = replacements.unlisting_of(context.drain, pod, now)
        if not unlisting.recounted and (witness := self._witness(detached)):
            self._change(Step.RECOUNT, witness=witness)
        if unlisting.left_at is None:
            if self._awaits_controller(unlisting.seen_at):
                return
            replacements.record_left(unlisting, now)
        until = min(replacements.quiet_at(context.drain, pod), self._stop_at)
        if now < until:
            text = f"traffic to stop reaching {pod.title}"
            context.plan.wait(Stage.REPLACE, BlockerKind.LAG, pod.title, text, until)
            context.plan.look_by(until)
        else:
            self._share_budgets()

    def _awaits_controller(self, since: float) -> bool:
        """Adds a blocker while a target group may still list the pod, and says if it did."""
        context, pod, around = self.context, self.pod, self.around
        listing = [group.name for group in around.ip_groups if twins.is_target(pod, group)]
        if not (listing or around.unread or self._lacks_services()):
            return False
        until = min(context.wait_ends(since, context.settings.controller_wait), self._stop_at)
        awaited = f"{pod.title} to be deregistered from {', '.join(listing) or 'any target group'}"
        if context.now < until:
            self._wait(BlockerKind.LAG, awaited, until)
            return True
        text, remedy = f"Gave up waiting for {awaited}", "Check the load balancer controller's log"
        disruptions.record_given_up(
            context.drain, pod.title, text, remedy, context.now, "StillRegistered"
        )
        return False

    def _awaited(self) -> str | None:
        """What is still missing before the pod can be done without."""
        context, pod, around = self.context, self.pod, self.around
        if not twins.has_successor(pod, around, replacements.doomed(context)):
            return f"a successor of {pod.title} to be ready"
        if group := twins.only_way_in(pod, around, context.seen.leaving):
            return f"a successor of {pod.title} to be healthy in {group.name}"
        return None

    def _may_begin(self) -> bool:
        """A Local Service that only leaving nodes serve cannot wait for its turn."""
        context, seen = self.context, self.context.seen
        if context.drain.kept_open and next_move(context, self.judged).stop is None:
            return False  # Its twin would use up the surge for hours.
        is_urgent = any(
            one.selects(self.pod) and one.stranded_on(seen.leaving) for one in seen.services
        )
        waits = is_queued(context) or context.plan.waits_in(Stage.CLOSE, BlockerKind.NEW_NODE)
        return context.drain.cordoned_at is not None and (is_urgent or not waits)

    def _lacks_services(self) -> bool:
        context, pod = self.context, self.pod
        return (
            Source.SERVICES in context.seen.unread
            and not context.has_given_up(Source.SERVICES)
            and context.settings.replace_pods
            and pod.ready
            and twins.may_be_a_deployments(pod)
        )

    def _yields_to_unlisted(self) -> bool:
        """A budget may still count a pod that was unlisted, and so allow one eviction too many."""
        for other in self.around.detached if self.pod.ready else ():
            is_counted = any(budget.covers(other) for budget in self.around.budgets)
            if other.is_live and other.is_unlisted and is_counted:
                text = f"{self.pod.title}, which goes after {other.title}"
                self._wait(BlockerKind.TURN, text, self._stop_at)
                return True
        return False

    def _share_budgets(self) -> None:
        """A dry run takes nothing from a budget, so this pass must do that sum itself."""
        limits = {
            f"budget {budget.title}": max(1, budget.allowed)
            for budget in self.around.budgets
            if any(other.is_live and budget.covers(other) for other in self.around.detached)
        }
        if limits and self.pod.ready:
            self.context.plan.limits[self.pod.uid] = limits

    def _witness(self, detached: Detachment) -> Pod | None:
        """A pod to touch, as a budget is only counted again when one that it selects changes."""
        pod, around = self.pod, self.around
        budgets = twins.budgets_left(pod, around, detached.labels)
        others = [
            other
            for other in (around.workload.pods if around.workload else ())
            if other.is_live and not other.detached and any(one.covers(other) for one in budgets)
        ]
        return min(others, key=lambda one: one.node in self.context.seen.leaving, default=None)

    def _give_up_if_begun(self) -> None:
        context, pod = self.context, self.pod
        is_waiting = (
            pod.detached and not pod.is_unlisted and replacements.will_replace(context, self.judged)
        )
        if is_waiting and (self.around.workload is None or self._awaited()):
            self._successor_awaited_until()

    def _successor_awaited_until(self) -> float | None:
        """The wait leaves the time for the lag, or half of what there is."""
        context = self.context
        lag = max(0.0, twins.lag(self.pod, self.around, context.settings)[1] - self.pod.pre_stop)
        latest = self._stop_at - min(lag, max(0.0, self._stop_at - context.drain.due_from) / 2)
        return replacements.wait_for_successor(context, self.pod, latest)

    @property
    def _stop_at(self) -> float:
        return self.context.order.stop_times[self.pod.uid]

    def _change(self, step: Step, to: Detachment | None = None, witness: Pod | None = None) -> None:
        change = Change(step, self.pod, replacements.key_of(self.pod), to, witness)
        self.context.plan.changes.append(change)
        if step is not Step.UNLIST or self.pod.uid not in self.context.drain.refusals:
            self.context.plan.look_by(pacing.poll(self.context.now, self.context.now))

    def _wait_for_answer(self, until: float) -> None:
        cause = self.around.unread or self.context.seen.unread.get(Source.SERVICES, "")
        self.context.wait_for_answer(Stage.REPLACE, cause, until)
        self._wait(BlockerKind.TURN, f"{self.pod.title}, which goes after that answer", until)

    def _wait(self, kind: BlockerKind, text: str, until: float | None) -> None:
        context, drain = self.context, self.context.drain
        context.plan.wait(Stage.REPLACE, kind, self.pod.title, text, until)
        since = max(drain.progress_at, self.pod.detached.at if self.pod.detached else 0.0)
        context.plan.look_by(pacing.poll(context.now, since))
        if until is not None and until > context.now:
            context.plan.look_by(until)
