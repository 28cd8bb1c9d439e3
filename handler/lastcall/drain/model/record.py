"""What the journal remembers about one drain. Everything else is observed afresh.

Stored records must open in every later release: add fields with defaults, and never rename one.
Defaults are not stored, so they must never change either.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from lastcall.drain.model.cause_kinds import CAUSE_RULES, CauseKind, CauseRules
from lastcall.drain.model.departure import Departure
from lastcall.drain.model.words import BlockerKind, DisruptionKind, MembershipState, Outcome, Stage
from lastcall.evictors import Profile, profile_of

MAX_TIMELINE = 200
MAX_TEXT = 500
UID_PREFIX = 13  # Long lists of pods keep only so much of each UID.

# The fields of a drain that hold only while its node stays closed.
_PROGRESS = (
    *("due_at", "due_for", "standing_by", "reopening_since", "was_stopped", "overtime_from"),
    *("cordoned_at", "labelled_at", "tainted_at", "excluded_at", "kept_open", "label_due_at"),
    *("moving", "launch_seen_at", "new_node_came", "replacements", "last_look_at", "residents"),
    *("evicting", "refusals", "refused_since", "to_force", "refused_means", "autoscaler_seen_at"),
    *("refusers", "workloads_gone_at", "volumes_done", "pods_gone_at"),
)


BalancerKind = Literal["nlb", "alb", "classic"]
Target = dict[str, str | int]  # As the API listed it, since it must be sent back the same.


class Stored(BaseModel):
    # Keeps the fields of a newer release, whose passes can alternate with ours in a deploy.
    model_config = ConfigDict(extra="allow")


class Hook(Stored):
    """Our open lifecycle action."""

    name: str
    heartbeat_timeout: float
    heartbeat_at: float
    heard_by: str = ""  # "event", or "sweep" if that found the instance first.


class Ask(Stored):
    """One pod's eviction, which someone has asked for and not given up."""

    pod: str = ""
    uid: str = ""
    user: str
    first_at: float
    grace: int | None = None  # If the evictor gave a grace period.
    is_retried: bool = False
    by_name_until: float = 0.0  # Until then, a retry could hit another pod of the same name.
    lapses_at: float | None = None  # Unless it is owed, or a retry comes first.
    is_owed: bool = False  # The evictor was told yes, so lastcall must make the pod go.
    outlived_pod: bool = False  # A retry came after the pod's end, so no try had got through.
    # For the gate.
    report_at: float = 0.0  # From then on, a retry is news.
    may_be_owed: bool = False
    only_version: str = ""  # An unready pod is let through only until its kubelet changes that.


class Gate(Stored):
    """Someone else's evictions, which the gate holds. Pods are keyed by the start of their UID."""

    evictor: str
    user: str
    since: float
    hold: float  # What its policy allows.
    asked_at: float  # When the latest new ask was taken in.
    asks: dict[str, Ask] = Field(default_factory=dict)
    unasked: dict[str, str] = Field(default_factory=dict)  # Workloads that it has left alone.
    ends_at: float | None = None  # When the evictor fails, or kills what is left.
    hook_follows: bool = False
    closes: bool = False  # The node must leave its balancers.
    is_certain: bool = False  # The evictor can no longer take the node back.
    gave_up: bool = False
    released_by: str = ""

    seen_at: float  # When a pass last saw the Node and its pods.
    evicted: list[str] = Field(default_factory=list)  # With our consent, or about to be.
    let_through: list[str] = Field(default_factory=list)  # At the evictor's next try.
    is_out_of_balancers: bool = False
    was_left_early: bool = False  # The evictor's last pod went before the node was out of them.
    boot_id: str = ""
    holds_node: bool = True  # The Node may not be deleted yet.
    node_until: float | None = None  # From then on it may be, for its pods' grace periods.

    @property
    def profile(self) -> Profile:
        return profile_of(self.evictor)

    @model_validator(mode="before")
    @classmethod
    def _read_list_of_asks(cls, stored: Any) -> Any:
        """Converts `asked`, the list in which release 0.3.0 kept only the pods' keys."""
        if not (isinstance(stored, dict) and "asked" in stored):
            return stored
        profile = profile_of(stored["evictor"])
        ask = {
            "user": stored["user"],
            "first_at": stored["since"],
            "is_retried": True,
            "lapses_at": profile.ask_lasts and stored["seen_at"] + 2 * profile.ask_lasts,
            "is_owed": not profile.dry_run_after,
        }
        converted = stored | {"asks": dict.fromkeys(stored["asked"], ask)}
        del converted["asked"]
        return converted


class Membership(Stored):
    """The instance's place in one target group or Classic load balancer."""

    name: str
    kind: BalancerKind | str  # A newer release may know more kinds.
    state: MembershipState
    seen_at: float
    targets: list[Target] = Field(default_factory=list)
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
    taken_out: list[Target] = Field(default_factory=list)  # By us, so ours to put back.
    ports: list[int] = Field(default_factory=list)  # On which it was last seen registered.
    is_healthy: bool = False


class Scan(Stored):
    """How far the search through the VPC's balancers has come."""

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
        """Whether it is a pod that only the deadline, or `lastcall force`, will stop."""
        return self.kind in (BlockerKind.REFUSAL, BlockerKind.SESSION, BlockerKind.WORK)


class Refuser(Stored):
    """Who refuses a pod's eviction."""

    title: str = ""  # Such as "budget shop/cart". Empty if the API server names none.
    is_budget: bool = False
    is_webhook: bool = False


class Wait(Stored):
    """How long a blocker held a drain. Without a kind, how long its stage did."""

    stage: Stage
    kind: BlockerKind | None = None
    subject: str = ""
    workload: str = ""
    text: str = ""  # Of its blocker's texts, the one that stood longest.
    text_stood: float = 0.0
    began_at: float
    seconds: float = 0.0  # Up to `ended_at`, without its breaks.
    ended_at: float | None = None
    breaks: list[tuple[float, float]] = Field(default_factory=list)  # Only the longest few.
    # While it lasts: its blocker's text, and since when that stands.
    saying: str = ""
    since: float | None = None


class Owner(Stored):
    """The object that a workload's team knows it by."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str


class Entry(Stored):
    """One line of a drain's timeline. With a `reason`, it is an Event on `owner` or the Node."""

    at: float
    text: str
    reason: str = ""
    warning: bool = False
    owner: Owner | None = None


class Receipt(Stored):
    """What became of an operator's command."""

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


class Exposure(Stored):
    """What would be harmed if a pod stopped now."""

    pod: str
    serves: str = ""  # A Service that lists it as ready.
    lag_of: str = ""  # A Service that would go on sending it traffic.
    lag: float = 0.0
    last_of: str = ""  # The workload that would be down.
    last_in: str = ""  # The Service or the target group that would have nothing left.
    no_twin: str = ""
    no_unlisting: str = ""
    accepted: bool = False
    unknown: bool = False  # What is around it could not be read.
    work: bool = False
    shared_apps: int = 0  # ShinyProxy containers that stop with it, and may have users.
    spared_until: float = 0.0  # Its evictor cannot take it before then.
    stopping: bool = False  # We are about to stop it.


class Replacement(Stored):
    """The wait for the successors of one workload's pods."""

    since: float  # Its last progress.
    ready_elsewhere: int = 0
    unschedulable_since: float | None = None
    given_up: str = ""
    is_last_try: bool = False
    size: int = 0  # The most replicas that it had, where no owner says how many it should have.


class Unlisting(Stored):
    """The wait for traffic to stop reaching a pod that has left its Services."""

    seen_at: float
    left_at: float | None = None  # When no target group listed it any more.
    out_since: float | None = None  # Since when no Service has listed it, without a break.
    lag: float = 0.0  # Of its target groups.
    only_groups: bool = False  # It stays in its Services.
    relies_on: list[str] = Field(default_factory=list)  # The only other endpoints, if few.
    taken_out: dict[str, list[Target]] = Field(default_factory=dict)  # By us, by target group.
    # For a successor on another node: its name, and the UID of the pod that stays after all.
    pod: str = ""
    in_place_of: str = ""
    node_taken_out: dict[str, list[Target]] = Field(default_factory=dict)  # That other node.


class Cause(Stored):
    """Why a drain began before any hook. A drain whose last cause ends is called off."""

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
        """Those of its kind. A kind that only a newer release knows gets the defaults."""
        return CAUSE_RULES.get(self.kind) or CauseRules(self.text)


class Drain(Stored):
    """One instance's drain. Each field has one module that writes it, which a test checks."""

    instance_id: str
    group: str  # Empty for a node that is in no Auto Scaling group.
    revision: int = 0  # Raised by each write, which is conditional on it.

    started_at: float
    deadline: float
    ceiling: float  # The latest deadline that the hook or a Spot notice allows.
    overtime_from: float | None = None  # When a pass first found the deadline passed.

    # The kind of departure. Rules do not read these, but ask `departure`.
    hook: Hook | None = None
    gate: Gate | None = None
    spot: bool = False
    warm_pool: Literal["", "returning", "leaving"] = ""
    root_volume: bool = False  # A refresh replaces that, and the instance stays.
    causes: dict[str, Cause] = Field(default_factory=dict)
    called_off: str = ""  # Why the node is being reopened.
    open_ended: bool = False  # It has no deadline yet, so `deadline` is only far away.
    managed: bool = False  # EKS drains this node too, on its own schedule.

    held_from: float | None = None  # When its deadline was given, if not at its start.
    usual_deadline: float | None = None  # What it would be, had maintenance not shortened it.
    due_at: float | None = None  # From when the node of a drain that began early must go.
    due_for: float | None = None  # The deadline from which that was worked out.
    standing_by: bool = False  # The node stays open until then, as no other could take its pods.
    reopening_since: float | None = None
    dismissed: list[str] = Field(default_factory=list)  # Causes that must not come back.
    emptied_at: float | None = None  # Since when it waits for nothing but the departure.
    replacement_coming: bool = False
    attached_balancers: list[str] = Field(default_factory=list)

    vpc_id: str | None = None
    dns_name: str | None = None
    dead: str = ""  # The EC2 state, once the instance is known not to run.
    was_stopped: bool = False  # So its Node may be a new one, with new pods.
    node: str | None = None
    node_absent: bool = False  # A successful search found no Node.

    cordoned_at: float | None = None
    labelled_at: float | None = None
    tainted_at: float | None = None  # Since when our taint keeps DaemonSets' pods away.
    excluded_at: float | None = None  # When someone else told the controllers to drop the node.
    moving: dict[str, str] = Field(default_factory=dict)  # Local Service -> the pod sent ahead.

    kept_open: bool = False  # The label waits for pods that stay.
    label_due_at: float | None = None  # When that wait ended.
    launch_seen_at: float | None = None
    new_node_came: bool = False  # Or the wait for it is over.

    replacements: dict[str, Replacement] = Field(default_factory=dict)  # By workload.
    detached: list[str] = Field(default_factory=list)  # Pods that may be, by UID.
    unlisted: dict[str, Unlisting] = Field(default_factory=dict)
    # By pod UID, and then by the way of unlisting it: why that does not work.
    refused_means: dict[str, dict[str, str]] = Field(default_factory=dict)

    scan: Scan = Field(default_factory=Scan)
    balancers: dict[str, Membership] = Field(default_factory=dict)
    last_look_at: float | None = None

    # Pods are keyed by UID, and named as namespace/name.
    residents: list[str] | None = None  # The pods that were there when the node was closed.
    evicting: bool = True
    stopping: dict[str, str] = Field(default_factory=dict)
    sessions: dict[str, str] = Field(default_factory=dict)
    refusals: dict[str, str] = Field(default_factory=dict)
    refusers: dict[str, Refuser] = Field(default_factory=dict)
    refused_since: dict[str, float] = Field(default_factory=dict)
    warned: list[str] = Field(default_factory=list)
    to_force: dict[str, str] = Field(default_factory=dict)  # Decided, but not yet known to be done.
    forced: list[str] = Field(default_factory=list)
    cut: list[str] = Field(default_factory=list)
    exposures: dict[str, Exposure] = Field(default_factory=dict)
    workloads: dict[str, str] = Field(default_factory=dict)  # By the name of a pod that may matter.
    owners: dict[str, Owner] = Field(default_factory=dict)  # By workload, until it has been told.
    told: list[str] = Field(default_factory=list)
    disruptions: list[Disruption] = Field(default_factory=list)
    foreseen: list[Disruption] = Field(default_factory=list)  # In observe mode.
    observed_evictor: str = ""  # Whose evictions observe mode saw.
    autoscaler_seen_at: float | None = None
    unvouched: list[str] = Field(default_factory=list)  # What may have been harmed unseen.
    progress_at: float = 0.0
    workloads_gone_at: float | None = None
    volumes_done: bool = False
    pods_gone_at: float | None = None
    failing_since: float | None = None  # Since when an error has been among the blockers.
    failures: dict[str, Failure] = Field(default_factory=dict)  # By source or mark.

    forcing: bool = False  # An operator has said not to wait for sessions and budgets.
    forcing_budgets: bool = False  # The same, for budgets alone.
    forcing_pods: list[str] = Field(default_factory=list)  # And for these pods alone.
    commands: list[Receipt] = Field(default_factory=list)

    stage: Stage = Stage.CONFIRM
    blockers: list[Blocker] = Field(default_factory=list)
    waits: list[Wait] = Field(default_factory=list)
    timeline: list[Entry] = Field(default_factory=list)
    dropped: int = 0  # Lines that were cut from the timeline.
    # Written before the action is completed, so that a crash in between does not lose it.
    outcome: Outcome | None = None
    reason: str = ""
    result: Literal["CONTINUE", "ABANDON"] = "CONTINUE"
    settled_at: float | None = None
    released_at: float | None = None

    def forget_progress(self) -> None:
        """Forgets how far the stages came, for a node that was open or off meanwhile."""
        for name in _PROGRESS:
            setattr(self, name, Drain.model_fields[name].get_default(call_default_factory=True))

    @property
    def departure(self) -> Departure:
        return Departure(self)

    @property
    def alarms(self) -> bool:
        """Whether it has a disruption that nobody has accepted."""
        return not all(disruption.accepted for disruption in self.disruptions)

    def forget_orders(self) -> None:
        """Forgets `lastcall force`, which was meant for a departure that is called off."""
        self.forcing, self.forcing_budgets, self.forcing_pods = False, False, []

    def is_forcing(self, pod_title: str) -> bool:
        return self.forcing or pod_title in self.forcing_pods

    def note(
        self,
        at: float,
        text: str,
        reason: str = "",
        *,
        warning: bool = False,
        owner: Owner | None = None,
    ) -> None:
        entry = Entry(at=at, text=text[:MAX_TEXT], reason=reason, warning=warning, owner=owner)
        self.timeline.append(entry)

    def warn_once(self, at: float, key: str, text: str, reason: str) -> bool:
        """Notes a warning unless its key was used before. Returns whether it is new."""
        if key in self.warned:
            return False
        self.warned.append(key)
        self.note(at, text, reason, warning=True)
        return True

    def take_over(self, stored: "Drain") -> None:
        """Takes what saving has changed in a copy."""
        self.revision, self.timeline, self.dropped = (
            stored.revision,
            stored.timeline,
            stored.dropped,
        )

    def trim(self) -> None:
        """Drops the middle of a long timeline, plain lines first, to bound the record's size."""
        excess = len(self.timeline) - MAX_TIMELINE
        if excess > 0:
            middle = range(10, len(self.timeline) - 10)
            dropped = set(sorted(middle, key=lambda at: bool(self.timeline[at].reason))[:excess])
            self.timeline = [entry for at, entry in enumerate(self.timeline) if at not in dropped]
            self.dropped += len(dropped)


class Parked(Stored):
    """An instance in a warm pool, or getting a new root volume, whose Node has our marks."""

    instance_id: str
    node: str
    parked_at: float
    balancers: dict[str, Membership] = Field(default_factory=dict)  # Those that we took it out of.


class Leftover(Stored):
    """A Node that may have detached pods, although its drain is over."""

    instance_id: str
    node: str
    released_at: float
