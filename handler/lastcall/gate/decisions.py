"""Whether to hold an eviction. It has no rule about pods: a pass decides, and writes `Terms`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from lastcall.aws import eks, queue
from lastcall.aws.journal import Journal
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.connection import Connection
from lastcall.drain.model import marks, pacing
from lastcall.drain.model.observed import Node, Pod, pod_adapter
from lastcall.drain.model.policy import Mode, Policy
from lastcall.drain.model.record import Ask
from lastcall.drain.model.reminders import Asked, Pulse, Reminder, Terms
from lastcall.errors import ApiError, ThrottledError
from lastcall.events import HINTS_MESSAGE
from lastcall.evictors import evictor_for, profile_of
from lastcall.gate.review import TRY_AGAIN, Answer, Review
from lastcall.kube import gate, node_claims, nodes, pods
from lastcall.kube.client import Kube
from lastcall.kube.config_maps import BadMarkerError, read_marker
from lastcall.notices import Eviction
from lastcall.settings import Settings

_FIRST_PASS_WITHIN = 60.0
_LEFT_FOR_UNSEEN_PODS = 0.9  # Of a NodeClaim's grace period.
_LONGEST_USER = 200


@dataclass(frozen=True)
class GateState:
    """The journal items that the gate reads."""

    pulse: Pulse | None
    terms: Terms | None
    asked: Asked | None


class Decisions:
    def __init__(
        self, settings: Settings, aws: Aws, clock: Clock, warn: Callable[[str], None]
    ) -> None:
        self._settings = settings
        self._aws = aws
        self._clock = clock
        self._journal = Journal(aws, settings)
        self._warn = warn
        self._connection = Connection(aws, settings.cluster_name, clock)
        self._announced_until = 0.0
        self._first_held_at: dict[str, float] = {}  # By instance, while there is no pulse.

    def answer(self, review: Review) -> Answer:
        if review.is_dry_run or review.is_ours:
            return Answer("it is a dry run, or lastcall's own")
        kube = self._connect()
        return self._for_node(kube, review) if review.is_of_node else self._for_pod(kube, review)

    def try_each_call(self) -> None:
        """Raises if a call fails, as each eviction would then be let through."""
        kube = self._connect()
        pods.get_named(kube, "default", gate.PROBE)
        nodes.get_node(kube, gate.PROBE)
        self._is_torn_down(kube)
        self._read_state()
        self._journal.try_leaving_hint()
        self._aws.client("sqs")  # So that the first eviction does not wait for it.

    def _for_pod(self, kube: Kube, review: Review) -> Answer:
        pod = pods.get_named(kube, review.namespace, review.name)
        asked_key = Asked.key_for(f"{review.namespace}/{review.name}", review.user[:_LONGEST_USER])
        if pod is None or review.pod_uid not in (None, pod.uid):
            self._tell_of_end(review, self._read_state(asked=asked_key).asked)
            return Answer("the pod is gone already")
        node = nodes.get_node(kube, pod.node) if pod.node else None
        evictor = node and evictor_for(marks.signs_on(node))
        if not (node and node.instance_id and evictor):
            return Answer("its node is not leaving")
        state, now = self._read_state(node.instance_id, asked_key), self._clock.now()
        if pod.kill_at is not None:
            self._tell_of_end(review, None if pod.evicted else state.asked)
            # A real eviction would mark it as evicted, though its user may just have logged out.
            hurries = review.grace is not None and now + review.grace < pod.kill_at
            is_drained = state.terms is not None and not hurries
            return Answer("the pod is stopping already", makes_dry_run=is_drained)
        ask = state.terms.asks.get(pod.key) if state.terms else None
        if pod.finished and (ask is None or now >= self._held_until(node.instance_id, state)):
            return Answer("the pod has finished")
        hint = self._hint(node, review)
        hint = replace(
            hint, pod=pod.title, pod_uid=pod.uid, grace=review.grace, names_uid=bool(review.pod_uid)
        )
        if self._mode(node, state.pulse) == Mode.OBSERVE:
            as_it_is = pod_adapter().dump_json(pod).decode()
            self._tell(replace(hint, let_through=True, observed_pod=as_it_is))
        if why := self._why_open(kube, node, state, hint):
            if ask and now >= ask.report_at:  # Or the ask would lapse, and be held anew.
                self._tell(hint, is_news=False)
            return Answer(why)
        asked, others = state.asked, state.terms.asks if state.terms else {}
        passes = asked and asked.lets_through(pod.uid, marks.marked_at(node))
        if asked and passes and ask is None and not asked.is_part_of(others):
            return Answer("its evictor asks only now and then, and has been refused before")
        hint = replace(hint, is_owed=not profile_of(evictor).dry_run_after)
        return self._hold_pod(pod, state.terms, ask, hint)

    def _hold_pod(self, pod: Pod, terms: Terms | None, ask: Ask | None, hint: Eviction) -> Answer:
        """Refuses the eviction, makes it a dry run or lets it pass, and tells the next pass."""
        if terms is None or ask is None:
            try:
                self._tell(hint)
            except ThrottledError:  # An evictor that is refused asks again.
                hint = replace(hint, is_owed=False)
            return _held(terms, hint)
        is_let_through = pod.key in terms.let_through
        is_as_prepared = ask.only_version in ("", pod.resource_version) and ask.grace == hint.grace
        # The evictor that asks by name must take the pod, or its retry would hit the next one.
        is_its_turn = not hint.names_uid or hint.asked_at >= ask.by_name_until
        passes = is_let_through and is_as_prepared and is_its_turn
        is_same_user = ask.user == hint.user
        may_be_owed = hint.is_owed or (is_same_user and ask.may_be_owed and not pod.finished)
        hint = replace(hint, is_owed=may_be_owed and not passes)
        is_news = not is_same_user or hint.is_owed != ask.is_owed or passes != is_let_through
        is_news |= ask.grace != hint.grace or (pod.finished and not passes)
        if is_news or hint.asked_at >= ask.report_at:
            try:
                self._tell(hint, is_news=is_news or not ask.is_retried)
            except ApiError:  # The drain knows the pod, so only a new debt could be lost.
                hint = replace(hint, is_owed=hint.is_owed and ask.is_owed)
        return Answer("the pod is ready to stop") if passes else _held(terms, hint)

    def _for_node(self, kube: Kube, review: Review) -> Answer:
        """Holds Karpenter's deletion of a Node, as the node may have no pod that could be held."""
        node, now = nodes.get_node(kube, review.name), self._clock.now()
        if not (node and node.instance_id and node.ready) or node.is_deleted:
            return Answer("the node is gone already")
        claim = node_claims.claim_of(kube, node)
        if claim is None:
            return Answer("it has no NodeClaim")
        state = self._read_state(node.instance_id)
        # A person's `kubectl delete node` would not be tried again.
        hint = replace(self._hint(node, review), let_through=not claim.is_deleted)
        if why := self._why_open(kube, node, state, hint):
            return Answer(why)
        if state.terms and not state.terms.holds_node:
            return Answer("its drain does not hold the Node")
        with suppress(ThrottledError):
            self._tell(hint)
        until = state.terms.node_until if state.terms else None
        if until is None and claim.kills_at is not None:  # No pass has seen its pods yet.
            until = claim.kills_at - (claim.grace or 0.0) * _LEFT_FOR_UNSEEN_PODS
        if until is not None and now >= until:
            return Answer("its pods need their grace periods before its NodeClaim's time is up")
        return _held(state.terms, hint)

    def _why_open(self, kube: Kube, node: Node, state: GateState, hint: Eviction) -> str:
        """Why nothing is held on this node. Empty if something may be."""
        terms, now = state.terms, self._clock.now()
        if self._mode(node, state.pulse) != Mode.ENFORCE:
            return "the node's mode is not enforce"
        if terms and not terms.is_lease and now >= terms.until:
            return "its drain holds nothing"
        if self._is_torn_down(kube):
            return "the cluster is being torn down"
        if hint.let_through or now >= self._held_until(hint.instance_id, state):
            self._tell(replace(hint, let_through=True))
            return "nothing would try it again, or passes have stopped"
        return ""

    def _mode(self, node: Node, pulse: Pulse | None) -> str:
        of_group = pulse.modes.get(node.instance_id or "") if pulse else None
        return of_group or Policy.of(node, self._settings).mode

    def _held_until(self, instance_id: str, state: GateState) -> float:
        if lease := state.terms or state.pulse:
            return lease.until
        # No tick has seen the gate yet, so only this environment's own clock can bound the wait.
        return self._first_held_at.setdefault(instance_id, self._clock.now()) + _FIRST_PASS_WITHIN

    def _hint(self, node: Node, review: Review) -> Eviction:
        return Eviction(
            node.instance_id or "", node.name, review.user[:_LONGEST_USER], self._clock.now()
        )

    def _tell_of_end(self, review: Review, asked: Asked | None) -> None:
        """Tells a drain that a pod ended while its evictor was still being refused."""
        if asked is not None:
            hint = Eviction(asked.instance_id, "", asked.user, self._clock.now(), came_late=True)
            with suppress(ApiError):  # The record then says that it cannot vouch for the pod.
                self._tell(replace(hint, pod=f"{review.namespace}/{review.name}"))

    def _tell(self, hint: Eviction, *, is_news: bool = True) -> None:
        """Leaves the hint in the journal, and has a pass start if the hint is news.

        All the hints of a few seconds share one message, so they hold up no Spot warning.
        """
        self._journal.leave_hint(hint)
        until = pacing.hints_announced_until(self._clock.now())
        if is_news and until > self._announced_until:
            try:
                queue.send(self._aws, self._settings, HINTS_MESSAGE, f"hints-{until}")
                self._announced_until = until
            except ApiError as error:  # The next pass finds the hint all the same.
                self._warn(str(error))

    def _is_torn_down(self, kube: Kube) -> bool:
        with suppress(BadMarkerError):
            marker = read_marker(kube, self._settings.cluster_name)
            return marker is not None and self._clock.now() < marker.expires_at
        return False

    def _read_state(self, instance_id: str = "", asked: str = "") -> GateState:
        keys: dict[type[Reminder], str] = {Pulse: Pulse.KEY, Terms: instance_id, Asked: asked}
        read = self._journal.read_reminders({kind: key for kind, key in keys.items() if key})
        valid = [reminder for reminder in read if self._clock.now() < reminder.expires_at]
        return GateState(
            next((found for found in valid if isinstance(found, Pulse)), None),
            next((found for found in valid if isinstance(found, Terms)), None),
            next((found for found in valid if isinstance(found, Asked)), None),
        )

    def _connect(self) -> Kube:
        kube = self._connection.open(self._new_client)
        kube.begin_pass(None)
        return kube

    def _new_client(self, _: Kube | None) -> Kube:
        pulse, name = self._read_state().pulse, self._settings.cluster_name
        is_fresh = pulse and pulse.endpoint and self._clock.now() < pulse.until
        address = pulse if pulse and is_fresh else eks.describe_cluster(self._aws, name)
        return Kube.at(address.endpoint, address.ca_bundle)


def _held(terms: Terms | None, hint: Eviction) -> Answer:
    """A refusal that says what is awaited, or a dry run if lastcall is to owe the eviction."""
    why = f"lastcall is draining {hint.node} as long as this eviction is tried again"
    if terms and (awaited := terms.awaited.get(hint.pod) or terms.awaited.get("")):
        why = f"lastcall is draining {hint.node}, and is waiting for {awaited}"
    return Answer(why, makes_dry_run=True) if hint.is_owed else Answer(why, TRY_AGAIN)
