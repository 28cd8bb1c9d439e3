"""Decides whether the gate holds an eviction or a Node's deletion.

The gate has no rules about pods. A pass decides which pods may go, and writes that in the journal.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from lastcall.aws import eks
from lastcall.aws.journal import Journal
from lastcall.aws.messaging import send
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.connection import Connection
from lastcall.drain.groups.fleet import Mode, Policy
from lastcall.drain.model import marks, pacing
from lastcall.drain.model.observed import Node, Pod, pod_adapter
from lastcall.drain.model.record import Ask
from lastcall.drain.model.reminders import GateLease, NodeHolds, RefusedAsk, Reminder
from lastcall.errors import ApiError, ThrottledError
from lastcall.events import Eviction, HintsLeft
from lastcall.evictors import evictor_for, profile_of
from lastcall.gate.review import TRY_AGAIN, Answer, Review
from lastcall.kube import gate, nodes, pods
from lastcall.kube.client import Kube
from lastcall.kube.config_maps import BadMarkerError, read_marker
from lastcall.settings import Settings

_FIRST_PASS_WITHIN = 60.0
_LEFT_FOR_UNSEEN_PODS = 0.9  # Of a NodeClaim's grace period.
_LONGEST_USER = 200


class GateState(NamedTuple):
    """The journal items that the gate reads."""

    lease: GateLease | None
    hold: NodeHolds | None
    asked: RefusedAsk | None


class Decisions:
    """Answers admission reviews from what the cluster and the journal show."""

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
        self._first_held_at: dict[str, float] = {}  # By instance, while there is no lease.

    def answer(self, review: Review) -> Answer:
        if review.is_dry_run or review.is_ours:
            return Answer("the request is a dry run, or comes from lastcall")
        kube = self._connect()
        return self._for_node(kube, review) if review.is_of_node else self._for_pod(kube, review)

    def try_each_call(self) -> None:
        """Makes each call that an answer needs, and raises if one fails.

        doctor and the tick use this, because a gate whose calls fail lets every eviction through.
        """
        kube = self._connect()
        pods.get_named(kube, "default", gate.PROBE)
        nodes.get_node(kube, gate.PROBE)
        self._is_torn_down(kube)
        self._read_state()
        self._journal.try_leaving_hint()
        self._aws.client("sqs")  # So that the first eviction does not wait for it.

    def _for_pod(self, kube: Kube, review: Review) -> Answer:
        pod = pods.get_named(kube, review.namespace, review.name)
        asked_key = RefusedAsk.key_for(
            f"{review.namespace}/{review.name}", review.user[:_LONGEST_USER]
        )
        if pod is None or review.pod_uid not in (None, pod.uid):
            self._tell_of_end(review, self._read_state(asked=asked_key).asked)
            return Answer("the pod is gone already")
        node = nodes.get_node(kube, pod.node) if pod.node else None
        evictor = node and evictor_for(marks.signs_on(node))
        if not (node and node.instance_id and evictor):
            return Answer("the pod's node is not leaving")
        state = self._read_state(node.instance_id, asked_key)
        now = self._clock.now()
        if pod.kill_at is not None:
            self._tell_of_end(review, None if pod.evicted else state.asked)
            # A real eviction would mark it as evicted, though its user may just have logged out.
            hurries = review.grace is not None and now + review.grace < pod.kill_at
            is_drained = state.hold is not None and not hurries
            return Answer("the pod is stopping already", makes_dry_run=is_drained)
        asks = state.hold.asks if state.hold else {}
        ask = asks.get(pod.key)
        if pod.finished and (ask is None or now >= self._held_until(node.instance_id, state)):
            return Answer("the pod has finished")
        hint = self._hint(node, review)
        hint = replace(
            hint, pod=pod.title, pod_uid=pod.uid, grace=review.grace, names_uid=bool(review.pod_uid)
        )
        if self._mode(node, state.lease) == Mode.OBSERVE:
            as_it_is = pod_adapter().dump_json(pod).decode()
            self._tell(replace(hint, let_through=True, observed_pod=as_it_is))
        if why := self._why_open(kube, node, state, hint):
            # Without a report, the drain would forget the request and then hold it anew.
            if ask and now >= ask.report_at:
                self._tell(hint, is_news=False)
            return Answer(why)
        asked = state.asked
        passes = asked and asked.lets_through(pod.uid, marks.marked_at(node))
        if asked and passes and ask is None and not asked.is_part_of(asks):
            return Answer("the evictor retries only rarely, and has been refused once already")
        hint = replace(hint, is_owed=not profile_of(evictor).dry_run_after)
        return self._hold_pod(pod, state.hold, ask, hint)

    def _hold_pod(
        self, pod: Pod, hold: NodeHolds | None, ask: Ask | None, hint: Eviction
    ) -> Answer:
        """Refuses the pod's eviction, makes it a dry run or allows it, and tells the next pass."""
        if hold is None or ask is None:
            try:
                self._tell(hint)
            except ThrottledError:  # An evictor that is refused asks again.
                hint = replace(hint, is_owed=False)
            return _held(hold, hint)
        is_let_through = pod.key in hold.let_through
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
        return (
            Answer("lastcall has prepared the pod, so its eviction is allowed")
            if passes
            else _held(hold, hint)
        )

    def _for_node(self, kube: Kube, review: Review) -> Answer:
        """Decides on a Node's deletion.

        Karpenter's is held, because the node may have no pod to hold.
        """
        node = nodes.get_node(kube, review.name)
        if not (node and node.instance_id and node.ready) or node.is_deleted:
            return Answer("the node is gone already")
        claim = nodes.claim_of(kube, node)
        if claim is None:
            return Answer("the Node has no NodeClaim")
        state = self._read_state(node.instance_id)
        # A person's `kubectl delete node` would not be tried again.
        hint = replace(self._hint(node, review), let_through=not claim.is_deleted)
        if why := self._why_open(kube, node, state, hint):
            return Answer(why)
        if state.hold and not state.hold.holds_node:
            return Answer("the drain does not hold the Node")
        with suppress(ThrottledError):
            self._tell(hint)
        until = state.hold.node_until if state.hold else None
        if until is None and claim.kills_at is not None:  # No pass has seen its pods yet.
            until = claim.kills_at - (claim.grace or 0.0) * _LEFT_FOR_UNSEEN_PODS
        if until is not None and self._clock.now() >= until:
            return Answer("the pods need their grace periods before the NodeClaim's time is up")
        return _held(state.hold, hint)

    def _why_open(self, kube: Kube, node: Node, state: GateState, hint: Eviction) -> str:
        """Why the gate refuses no eviction on this node. Empty if it may refuse one."""
        hold = state.hold
        now = self._clock.now()
        if self._mode(node, state.lease) != Mode.ENFORCE:
            return "the node's mode is not enforce"
        if hold and not hold.is_lease and now >= hold.until:
            return "the node's drain holds no eviction"
        if self._is_torn_down(kube):
            return "the cluster is being torn down"
        if hint.let_through or now >= self._held_until(hint.instance_id, state):
            self._tell(replace(hint, let_through=True))
            return "nobody would retry the request, or lastcall's main function has stopped"
        return ""

    def _mode(self, node: Node, lease: GateLease | None) -> str:
        of_group = lease.modes.get(node.instance_id or "") if lease else None
        return of_group or Policy.of(node, self._settings).mode

    def _held_until(self, instance_id: str, state: GateState) -> float:
        if limit := state.hold or state.lease:
            return limit.until
        # No tick has seen the gate yet, so only this environment's own clock can bound the wait.
        return self._first_held_at.setdefault(instance_id, self._clock.now()) + _FIRST_PASS_WITHIN

    def _hint(self, node: Node, review: Review) -> Eviction:
        return Eviction(
            node.instance_id or "", node.name, review.user[:_LONGEST_USER], self._clock.now()
        )

    def _tell_of_end(self, review: Review, asked: RefusedAsk | None) -> None:
        """Tells the drain that a pod ended by itself while its eviction was still being refused."""
        if asked is not None:
            hint = Eviction(asked.instance_id, "", asked.user, self._clock.now(), came_late=True)
            with suppress(ApiError):  # The record then lists the pod as unverified.
                self._tell(replace(hint, pod=f"{review.namespace}/{review.name}"))

    def _tell(self, hint: Eviction, *, is_news: bool = True) -> None:
        """Stores the hint in the journal, and starts a pass if the hint is news.

        All the hints of a few seconds share one queue message, so that they hold up no Spot
        warning.
        """
        self._journal.leave_hint(hint)
        until = pacing.hints_announced_until(self._clock.now())
        if is_news and until > self._announced_until:
            try:
                send(self._aws, self._settings, HintsLeft(), f"hints-{until}")
                self._announced_until = until
            except ApiError as error:  # The next pass finds the hint all the same.
                self._warn(str(error))

    def _is_torn_down(self, kube: Kube) -> bool:
        with suppress(BadMarkerError):
            marker = read_marker(kube, self._settings.cluster_name)
            return marker is not None and self._clock.now() < marker.expires_at
        return False

    def _read_state(self, instance_id: str = "", asked: str = "") -> GateState:
        keys: dict[type[Reminder], str] = {
            GateLease: GateLease.KEY,
            NodeHolds: instance_id,
            RefusedAsk: asked,
        }
        read = self._journal.read_reminders({kind: key for kind, key in keys.items() if key})
        valid: dict[type, Any] = {
            type(item): item for item in read if self._clock.now() < item.expires_at
        }
        return GateState(*map(valid.get, keys))

    def _connect(self) -> Kube:
        kube = self._connection.open(self._new_client)
        kube.begin_pass(None)
        return kube

    def _new_client(self, _: Kube | None) -> Kube:
        lease = self._read_state().lease
        is_fresh = lease and lease.endpoint and self._clock.now() < lease.until
        address = (
            lease
            if lease and is_fresh
            else eks.describe_cluster(self._aws, self._settings.cluster_name)
        )
        return Kube.at(address.endpoint, address.ca_bundle)


def _held(hold: NodeHolds | None, hint: Eviction) -> Answer:
    """The gate's answer to an eviction that must wait.

    That is a refusal which says what the drain waits for, or a dry run if lastcall will evict the
    pod itself.
    """
    why = f"lastcall is draining {hint.node} as long as this eviction is tried again"
    if hold and (awaited := hold.awaited.get(hint.pod) or hold.awaited.get("")):
        why = f"lastcall is draining {hint.node}, and is waiting for {awaited}"
    return Answer(why, makes_dry_run=True) if hint.is_owed else Answer(why, TRY_AGAIN)
