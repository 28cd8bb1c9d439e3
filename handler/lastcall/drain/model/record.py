"""What the journal remembers about one drain. Everything else is observed afresh in each pass.

Stored records must open in every later release, so add fields with defaults. Renaming or moving a
field needs a new format, and a step in `migration.py`. Defaults are not stored, so they must never
change.
"""

from collections.abc import ValuesView
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from lastcall.drain.model.departure import Departure
from lastcall.drain.model.pod_state import Owner, PodState, Refusal
from lastcall.drain.model.words import (
    CAUSE_RULES,
    BlockerKind,
    CauseKind,
    CauseRules,
    DisruptionKind,
    MembershipState,
    Outcome,
    Stage,
    Stored,
    Target,
)
from lastcall.evictors import Profile, profile_of

if TYPE_CHECKING:
    from lastcall.drain.model.observed import Pod

MAX_TIMELINE = 200
MAX_TEXT = 500
UID_PREFIX = 13  # Long lists of pods keep only so much of each UID.
BalancerKind = Literal["nlb", "alb", "classic"]

_BLANK = PodState()


class Hook(Stored):
    """The open lifecycle action with which lastcall holds an instance."""

    name: str
    heartbeat_timeout: float
    heartbeat_at: float
    heard_by: str = ""  # "event", or "sweep" if that found the instance first.


class Ask(Stored):
    """An evictor's request to evict one pod, which the gate refuses and the evictor retries."""

    pod: str = ""
    uid: str = ""
    user: str
    first_at: float
    grace: int | None = None  # If the evictor gave a grace period.
    is_retried: bool = False
    by_name_until: float = 0.0  # Until then, a retry could hit another pod of the same name.
    lapses_at: float | None = None  # Unless it is owed, or a retry comes first.
    is_owed: bool = False  # The evictor was told yes, so lastcall must make the pod go.

    # For the gate.
    report_at: float = 0.0  # From then on, the gate reports a retry to the passes.
    may_be_owed: bool = False
    only_version: str = ""  # An unready pod is let through only until its kubelet changes that.


class Gate(Stored):
    """The state of one evictor's attempt to drain a node, whose evictions the gate holds.

    Pods are keyed by the start of their UID.
    """

    evictor: str
    user: str
    since: float
    hold: float  # What its policy allows.
    asked_at: float  # When the latest new ask was taken in.
    asks: dict[str, Ask] = {}
    ends_at: float | None = None  # When the evictor fails, or kills what is left.
    hook_follows: bool = False
    closes: bool = False  # The node must leave its balancers.
    is_certain: bool = False  # The evictor can no longer take the node back.
    gave_up: bool = False
    released_by: str = ""

    seen_at: float  # When a pass last saw the Node and its pods.
    let_through: list[str] = []  # At the evictor's next try.
    is_out_of_balancers: bool = False
    was_left_early: bool = False  # The evictor's last pod went before the node was out of them.
    boot_id: str = ""
    holds_node: bool = True  # The Node may not be deleted yet.
    node_until: float | None = None  # From then on it may be, for its pods' grace periods.

    @property
    def profile(self) -> Profile:
        """How this evictor behaves: its retries, its patience, and whether it removes the node."""
        return profile_of(self.evictor)


class Membership(Stored):
    """The state of the instance as a target of one target group or Classic load balancer."""

    name: str
    kind: BalancerKind | str  # A newer release may know more kinds.
    state: MembershipState
    seen_at: float
    targets: list[Target] = []
    delay: float | None = None  # Not read yet.
    # Deregistration began between these two times.
    began_after: float | None = None
    began_before: float | None = None
    quiet_at: float = 0.0  # Once left: when an NLB has stopped opening new flows.
    presumed: bool = False  # Never seen in it, but a controller may have been quicker than we.
    last_healthy: bool = False  # Its only healthy targets are on leaving instances.
    recheck: bool = False
    denied: bool = False
    given_up: bool = False
    error: str = ""
    is_invalid: bool = False  # AWS has refused the instance as a target.
    likely_delay: float | None = None  # While `delay` is not known. It only says when to look.
    denied_at: float | None = None
    replacement_starting: bool = False  # It was last_healthy, beside a target in `initial`.
    found_late: bool = False  # After the label was set.
    starting_seen_at: float | None = None  # When that target was last seen in `initial`.
    mostly_leaving: bool = False  # Most of its healthy targets are on leaving instances.
    taken_out: list[Target] = []  # By us, so ours to put back.
    ports: list[int] = []  # On which it was last seen registered.
    is_healthy: bool = False

    @property
    def is_last_target(self) -> bool:
        """Whether the instance is registered, and only leaving instances are healthy targets."""
        return self.state == MembershipState.REGISTERED and self.last_healthy


class Scan(Stored):
    """How far the search for load balancers that have the instance as a target has come."""

    done: bool = False
    likely_done: bool = False  # Those that are most likely to list the instance are read.
    searched: str = ""  # Digests of the ids of those that did not list it.
    listed_at: float | None = None
    list_after: float = 0.0  # An older list of the balancers will not do.
    error: str = ""


class Failure(Stored):
    """A read or a write that has not succeeded since it first failed."""

    since: float
    cause: str


class Blocker(Stored):
    """One thing that a drain waits for."""

    stage: Stage
    kind: BlockerKind
    subject: str
    text: str
    until: float | None = None
    cause: str = ""  # Of an error, a refusal or a kept pod: why, without the subject.
    refuser: str = ""  # The title of a `Refuser`.
    workload: str = ""  # Of a pod.

    @property
    def can_be_forced(self) -> bool:
        """Whether the blocker is a pod that only the deadline or `lastcall force` will stop."""
        return self.kind in (BlockerKind.REFUSAL, BlockerKind.SESSION, BlockerKind.WORK)


class TimeSpent(Stored):
    """How long one blocker held a drain, or, if `kind` is None, how long a whole stage did."""

    stage: Stage
    kind: BlockerKind | None = None
    subject: str = ""
    workload: str = ""
    text: str = ""  # Of its blocker's texts, the one that stood longest.
    text_stood: float = 0.0
    began_at: float
    seconds: float = 0.0  # Up to `ended_at`, without its breaks.
    ended_at: float | None = None
    breaks: list[tuple[float, float]] = []  # Only the longest few.
    # While it lasts: its blocker's text, and since when that stands.
    saying: str = ""
    since: float | None = None


class Entry(Stored):
    """One line of a drain's timeline.

    With a `reason`, the line is also posted as a Kubernetes Event, on `owner` or else on the Node.
    """

    at: float
    text: str
    reason: str = ""
    warning: bool = False
    owner: Owner | None = None


class Receipt(Stored):
    """The record of an operator's command: whether lastcall accepted it, and with what result."""

    id: str
    verb: str
    caller: str
    at: float
    accepted: bool
    result: str


class Disruption(Stored):
    """Something that may have cost a request or someone's work."""

    kind: DisruptionKind
    subject: str
    text: str
    remedy: str
    at: float
    accepted: bool = False  # By the pod's owner, so it raises no alarm.
    workload: str = ""
    service: str = ""  # The Service that it left with no pod.
    ended_at: float | None = None  # When that Service had a ready pod again.


class Replacement(Stored):
    """The wait for the successors of one workload's pods."""

    since: float  # Its last progress.
    ready_elsewhere: int = 0
    unschedulable_since: float | None = None
    given_up: str = ""
    is_last_try: bool = False
    size: int = 0  # The most replicas that it had, where no owner says how many it should have.


class Cause(Stored):
    """A reason why a drain began before any lifecycle hook, such as scheduled maintenance.

    A drain is called off when its last reason ends.
    """

    kind: CauseKind
    text: str
    deadline: float | None = None  # Without one, no session or budget is overruled.
    ceiling: float | None = None  # The latest deadline that an operator can choose.
    lapses_at: float | None = None
    only_cordons: bool = False
    reboots_from: float | None = None  # A reboot after this time ends the cause.
    boot_id: str = ""  # The Node's, before that.
    overdue: bool = False  # Its window had begun when it became known.
    chosen: bool = False  # An operator has set its deadline.
    source: str = ""  # Who asked, or which window. From another source, it is a new cause.

    @property
    def rules(self) -> CauseRules:
        """The rules for this kind of cause, or defaults for a kind that a newer release stored."""
        return CAUSE_RULES.get(self.kind) or CauseRules(self.text)


class InstanceFacts(Stored):
    """What AWS has told of the instance. Rules ask `Drain.departure` for the kind of departure."""

    spot: bool = False
    warm_pool: Literal["", "returning", "leaving"] = ""
    root_volume: bool = False  # A refresh replaces the root volume, and the instance stays.
    managed: bool = False  # EKS drains this node too, on its own schedule.
    replacement_coming: bool = False
    attached_balancers: list[str] = []
    vpc_id: str | None = None
    dns_name: str | None = None
    security_groups: list[str] = []
    dead: str = ""  # The EC2 state, once the instance is known not to run.
    node_absent: bool = False  # A successful search found no Node.


class Timing(Stored):
    """The times from which a drain's deadline and its next passes are worked out."""

    open_ended: bool = False  # The drain has no deadline yet, so `deadline` is only far away.
    held_from: float | None = None  # When its deadline was given, if not at its start.
    usual_deadline: float | None = None  # What that would be, had maintenance not shortened it.
    progress_at: float = 0.0  # When a pod last took a step.
    failing_since: float | None = None  # Since when an error has been among the blockers.
    emptied_at: float | None = None  # Since when the drain waits for nothing but the departure.


class Closing(Stored):
    """How far the node is cordoned, tainted and excluded from load balancers.

    It is reset if the node was reopened or its instance was stopped.
    """

    cordoned_at: float | None = None
    labelled_at: float | None = None  # Since when it is being taken out of its load balancers.
    is_label_deferred: bool = False  # The label itself follows, for a security group's rule.
    tainted_at: float | None = None  # Since when our taint keeps DaemonSets' pods away.
    excluded_at: float | None = None  # When someone else told the controllers to drop the node.
    moving: dict[str, str] = {}  # Local Service -> the pod sent ahead.
    kept_open: bool = False  # The label waits for pods that stay.
    label_due_at: float | None = None  # When that wait ended.
    new_node_came: bool = False  # Or the wait for a new node is over.
    residents: list[str] | None = None  # The keys of the pods that were there at the cordon.


class Progress(Stored):
    """How far the drain has come since its node was cordoned. It is reset along with `Closing`."""

    due_at: float | None = None  # From when the node of a drain that began early must go.
    due_for: float | None = None  # The deadline from which that was worked out.
    overtime_from: float | None = None  # When a pass first found the deadline passed.
    standing_by: bool = False  # The node stays open until then, as no other could take its pods.
    reopening_since: float | None = None
    was_stopped: bool = False  # So its Node may be a new one, with new pods.
    autoscaler_seen_at: float | None = None
    launch_seen_at: float | None = None
    replacements: dict[str, Replacement] = {}  # By workload.
    handovers: dict[str, Owner] = {}  # Under way, by workload.
    # The kinds of harm that a plain drain would have done, by workload. It is an estimate.
    plain_harms: dict[str, list[DisruptionKind]] | None = None
    evicting: bool = True
    workloads_gone_at: float | None = None
    volumes_done: bool = False
    pods_gone_at: float | None = None
    last_look_at: float | None = None  # At the load balancers.


class Orders(Stored):
    """The waits that `lastcall force` has ended, and the limits that `lastcall extend` lifted."""

    lifts_namespace_limits: bool = False
    forcing: bool = False  # All sessions and budgets.
    forcing_budgets: bool = False
    forcing_pods: list[str] = []

    def forces(self, pod_title: str) -> bool:
        """Whether `lastcall force` has ordered this pod to be stopped."""
        return self.forcing or pod_title in self.forcing_pods


class Drain(Stored):
    """The journal's record of one instance's drain.

    Each field has one module that writes it, which a test checks.
    """

    instance_id: str
    group: str  # Empty for a node that is in no Auto Scaling group.
    node: str | None = None
    instance: InstanceFacts = Field(default_factory=InstanceFacts)
    revision: int = 0  # Raised by each write, which is conditional on it.

    started_at: float
    deadline: float
    ceiling: float  # The latest deadline that the hook or a Spot notice allows.
    timing: Timing = Field(default_factory=Timing)

    # The kind of departure. Rules do not read these, but ask `departure`.
    hook: Hook | None = None
    gate: Gate | None = None
    causes: dict[str, Cause] = {}
    called_off: str = ""  # Why the node is being reopened.
    dismissed: list[str] = []  # Causes that must not come back.
    orders: Orders = Field(default_factory=Orders)
    commands: list[Receipt] = []

    # How far the drain has come.
    closing: Closing = Field(default_factory=Closing)
    progress: Progress = Field(default_factory=Progress)
    scan: Scan = Field(default_factory=Scan)
    balancers: dict[str, Membership] = {}
    pods: dict[str, PodState] = {}  # By UID.
    failures: dict[str, Failure] = {}  # By source or mark.
    stage: Stage = Stage.CONFIRM
    blockers: list[Blocker] = []

    # What happened.
    waits: list[TimeSpent] = []
    timeline: list[Entry] = []
    dropped: int = 0  # Lines that were cut from the timeline.
    warned: list[str] = []
    told: list[str] = []  # The Events that workloads have had.
    forced: list[str] = []
    cut: list[str] = []
    disruptions: list[Disruption] = []
    unvouched: list[str] = []  # What may have been harmed unobserved.
    foreseen: list[Disruption] = []  # In observe mode.
    observed_evictor: str = ""  # Whose evictions observe mode saw.

    # Written before the action is completed, so that a crash in between does not lose it.
    outcome: Outcome | None = None
    reason: str = ""
    result: Literal["CONTINUE", "ABANDON"] = "CONTINUE"
    settled_at: float | None = None
    released_at: float | None = None

    def state_of(self, pod: "Pod") -> PodState:
        """Returns the pod's entry, for reading. A pod that has no entry gets a shared blank one."""
        return self.pods.get(pod.uid) or _BLANK

    def watch(self, pod: "Pod") -> PodState:
        """Returns the pod's entry, for writing, and adds the entry if it is missing."""
        if pod.uid not in self.pods:
            self.pods[pod.uid] = PodState(pod=pod.title, workload=pod.workload_title)
        return self.pods[pod.uid]

    def why_no_successor(self, pod: "Pod") -> str:
        """Why lastcall gave up waiting for a new pod of this pod's workload, or "" if it waits."""
        replacement = self.progress.replacements.get(pod.workload_title)
        return replacement.given_up if replacement else ""

    def is_moving(self, pod: "Pod") -> bool:
        """Whether the pod's move has begun: it is out of its Services, or was chosen as first."""
        return bool(self.state_of(pod).unlisting) or pod.uid in self.closing.moving.values()

    @property
    def refusals(self) -> list[Refusal]:
        return [state.refusal for state in list(self.pods.values()) if state.refusal]

    @property
    def has_detached_pods(self) -> bool:
        return any(state.may_be_detached for state in self.pods.values())

    @property
    def departure(self) -> Departure:
        return Departure(self)

    @property
    def memberships(self) -> ValuesView[Membership]:
        """The instance's place in each load balancer that is known to have it as a target."""
        return self.balancers.values()

    @property
    def held_from(self) -> float:
        """When the wait began that ends at the drain's deadline."""
        return self.timing.held_from or self.started_at

    @property
    def alarms(self) -> bool:
        """Whether the drain has a disruption that no workload's owner has accepted."""
        return not all(disruption.accepted for disruption in self.disruptions)

    @property
    def evictor(self) -> str | None:
        """The tool, such as Karpenter or kubectl, whose evictions the gate held or observed."""
        return self.gate.evictor if self.gate else self.observed_evictor or None

    def note(
        self,
        at: float,
        text: str,
        reason: str = "",
        *,
        warning: bool = False,
        owner: Owner | None = None,
    ) -> None:
        """Adds a line to the timeline. With a `reason`, the line becomes a Kubernetes Event too."""
        self.timeline.append(
            Entry(at=at, text=text[:MAX_TEXT], reason=reason, warning=warning, owner=owner)
        )

    def warn_once(self, at: float, key: str, text: str, reason: str) -> bool:
        """Adds a warning to the timeline, once for each `key`. Returns whether it was added."""
        if key in self.warned:
            return False
        self.warned.append(key)
        self.note(at, text, reason, warning=True)
        return True

    def take_over(self, stored: "Drain") -> None:
        """Copies the revision and the trimmed timeline from the saved copy of this drain."""
        self.revision = stored.revision
        self.timeline = stored.timeline
        self.dropped = stored.dropped

    def trim(self) -> None:
        """Drops the middle of a long timeline, plain lines first, to bound the record's size."""
        excess = len(self.timeline) - MAX_TIMELINE
        if excess > 0:
            middle = range(10, len(self.timeline) - 10)
            dropped = set(sorted(middle, key=lambda at: bool(self.timeline[at].reason))[:excess])
            self.timeline = [entry for at, entry in enumerate(self.timeline) if at not in dropped]
            self.dropped += excess
