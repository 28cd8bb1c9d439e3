"""Whether to hold an eviction. It has no rule about pods: a pass decides, and writes `Terms`."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from lastcall.aws import eks, queue
from lastcall.aws.journal import Journal
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.drain.model import marks
from lastcall.drain.model.observed import Node, Pod
from lastcall.drain.model.policy import Mode, Policy
from lastcall.drain.model.record import UID_PREFIX
from lastcall.drain.model.reminders import Asked, Pulse, Reminder, Terms
from lastcall.events import write_eviction
from lastcall.evictors import Evictor
from lastcall.gate.review import GONE, TRY_AGAIN, Answer, Review
from lastcall.kube import gate, node_claims, nodes, pods
from lastcall.kube.client import Kube
from lastcall.kube.config_maps import BadMarkerError, read_marker
from lastcall.notices import Eviction
from lastcall.settings import Settings

_RETRY_COMES_WITHIN = 90.0  # EKS tries about every 45 s, and the others more often.
_FIRST_PASS_WITHIN = 60.0
_ONE_MESSAGE_EACH = 10  # Seconds. kured asks again with no pause.
_IDLE_CONNECTION = 120.0


@dataclass(frozen=True)
class _Word:
    """What passes have left for the gate."""

    pulse: Pulse | None
    terms: Terms | None
    asked: Asked | None


class Decisions:
    def __init__(self, settings: Settings, aws: Aws, clock: Clock) -> None:
        self._settings = settings
        self._aws = aws
        self._clock = clock
        self._journal = Journal(aws, settings)
        self._kube: Kube | None = None
        self._used_at = 0.0
        self._first_held_at: dict[str, float] = {}  # By instance, while there is no pulse.

    def answer(self, review: Review) -> Answer:
        if review.is_dry_run or review.is_ours:
            return Answer("it is a dry run, or lastcall's own")
        kube = self._connect()
        return self._for_node(kube, review) if review.is_of_node else self._for_pod(kube, review)

    def try_each_read(self) -> None:
        """Raises if one fails, as each eviction would then be let through."""
        kube = self._connect()
        pods.get_named(kube, "default", gate.PROBE)
        nodes.get_node(kube, gate.PROBE)
        self._is_torn_down(kube)
        self._read_word()
        self._aws.client("sqs")  # So that the first eviction does not wait for it.

    def _for_pod(self, kube: Kube, review: Review) -> Answer:
        pod = pods.get_named(kube, review.namespace, review.name)
        if pod is None or pod.finished or review.pod_uid not in (None, pod.uid):
            return Answer("the pod has stopped already")
        node = nodes.get_node(kube, pod.node) if pod.node else None
        evictor = node and marks.evictor_of(node, review.user)
        if not (node and node.instance_id and evictor):
            return self._for_pod_that_stays(review, pod)
        if pod.kill_at is not None:
            return self._for_stopping_pod(review, node.instance_id, pod.kill_at)
        eviction = replace(self._eviction(node, review), pod=pod.title, pod_uid=pod.uid)
        if self._mode(node, self._read_word().pulse) == Mode.OBSERVE:
            as_it_is = TypeAdapter(Pod).dump_json(pod).decode()
            self._tell(replace(eviction, let_through=True, observed_pod=as_it_is))
        answer = self._hold(kube, node, eviction)
        if answer.refusal and evictor is Evictor.AUTOSCALER:
            # It gives up on a refusal after 2 minutes, but waits 10 for a pod that it has evicted.
            return Answer(answer.why, makes_dry_run=True)
        return answer

    def _for_pod_that_stays(self, review: Review, pod: Pod) -> Answer:
        """Keeps a retry by name from hitting the successor of the pod that it was meant for."""
        is_new = self._clock.now() < pod.created_at + _RETRY_COMES_WITHIN
        asked = self._read_word(pod=pod.title).asked if is_new else None
        if asked and asked.uid != pod.uid and asked.user == review.user and not review.pod_uid:
            return Answer(f"{pod.title} has left its node, and this is its successor", GONE)
        return Answer("its node is not leaving")

    def _for_stopping_pod(self, review: Review, instance_id: str, kill_at: float) -> Answer:
        """A real eviction would mark it as evicted, though its user may just have logged out."""
        hurries = review.grace is not None and self._clock.now() + review.grace < kill_at
        is_drained = not hurries and self._read_word(instance_id).terms is not None
        return Answer("the pod is stopping already", makes_dry_run=is_drained)

    def _for_node(self, kube: Kube, review: Review) -> Answer:
        """Holds Karpenter's deletion of a Node, as the node may have no pod that could be held."""
        node = nodes.get_node(kube, review.name)
        if not (node and node.instance_id and node.ready) or node.is_deleted:
            return Answer("the node is gone already")
        claim, eviction = node_claims.claim_of(kube, node), self._eviction(node, review)
        if claim is None:
            return Answer("it has no NodeClaim")
        if claim.kills_at is not None and claim.kills_at <= self._clock.now():
            return Answer("its NodeClaim's time is up")
        # A person's `kubectl delete node` would not be tried again.
        return self._hold(kube, node, replace(eviction, let_through=not claim.is_deleted))

    def _hold(self, kube: Kube, node: Node, eviction: Eviction) -> Answer:
        word, now = self._read_word(eviction.instance_id), self._clock.now()
        terms, key = word.terms, eviction.pod_uid[:UID_PREFIX]
        if self._mode(node, word.pulse) != Mode.ENFORCE:
            return Answer("the node's mode is not enforce")
        if terms and not terms.is_lease and now >= terms.until:
            return Answer("its drain holds nothing")
        if terms and (key in terms.let_through if key else not terms.holds_node):
            return Answer("its drain does not hold this")
        if self._is_torn_down(kube):
            return Answer("the cluster is being torn down")
        if eviction.let_through or now >= self._held_until(eviction.instance_id, word):
            self._tell(replace(eviction, let_through=True))
            return Answer("nothing would try it again, or passes have stopped")
        if not (terms and key in terms.asked):
            self._tell(eviction)
        known = terms.awaited if terms else {}
        awaited = known.get(eviction.pod) or known.get("") or "its first look at the node"
        return Answer(f"lastcall is draining {node.name}, and is waiting for {awaited}", TRY_AGAIN)

    def _mode(self, node: Node, pulse: Pulse | None) -> str:
        of_group = pulse.modes.get(node.instance_id or "") if pulse else None
        return of_group or Policy.of(node, self._settings).mode

    def _held_until(self, instance_id: str, word: _Word) -> float:
        if lease := word.terms or word.pulse:
            return lease.until
        # No tick has seen the gate yet, so only this environment's own clock can bound the wait.
        return self._first_held_at.setdefault(instance_id, self._clock.now()) + _FIRST_PASS_WITHIN

    def _eviction(self, node: Node, review: Review) -> Eviction:
        return Eviction(node.instance_id or "", node.name, review.user[:200], self._clock.now())

    def _tell(self, eviction: Eviction) -> None:
        same = replace(eviction, asked_at=eviction.asked_at // _ONE_MESSAGE_EACH)
        digest = hashlib.sha256(repr(same).encode()).hexdigest()
        queue.send(self._aws, self._settings, write_eviction(eviction), digest)

    def _is_torn_down(self, kube: Kube) -> bool:
        with suppress(BadMarkerError):
            marker = read_marker(kube, self._settings.cluster_name)
            return marker is not None and self._clock.now() < marker.expires_at
        return False

    def _read_word(self, instance_id: str = "", pod: str = "") -> _Word:
        keys: dict[type[Reminder], str] = {Pulse: Pulse.KEY, Terms: instance_id, Asked: pod}
        read = self._journal.read_reminders({kind: key for kind, key in keys.items() if key})
        valid = [reminder for reminder in read if self._clock.now() < reminder.expires_at]
        return _Word(
            next((found for found in valid if isinstance(found, Pulse)), None),
            next((found for found in valid if isinstance(found, Terms)), None),
            next((found for found in valid if isinstance(found, Asked)), None),
        )

    def _connect(self) -> Kube:
        """A connection with a fresh token. After an outage, the CA may have rotated."""
        name, now = self._settings.cluster_name, self._clock.now()
        kube = self._kube
        if kube is None or kube.outage is not None:
            pulse = self._read_word().pulse
            is_fresh = pulse and pulse.endpoint and now < pulse.until
            address = pulse if pulse and is_fresh else eks.describe_cluster(self._aws, name)
            kube = Kube.at(address.endpoint, address.ca_bundle)
        elif now > self._used_at + _IDLE_CONNECTION:
            kube.drop_connections()  # A NAT gateway may have, without a word.
        kube.begin_pass(None)
        kube.use_token(eks.make_token(self._aws, name))
        self._kube, self._used_at = kube, now
        return kube
