"""What a drain's record holds about one pod: its handover, what its stop harms, and its end.

To "unlist" a pod is to take it out of its Services and target groups while it keeps running.
"""

from enum import StrEnum

from pydantic import Field

from lastcall.drain.model.words import OpenEnum, Stored, Target


class UnlistMethod(StrEnum):
    """A way to take a running pod out of its Services or target groups."""

    READINESS = "readiness"  # For kube-proxy, and for proxies in the cluster.
    LABEL = "label"  # For `ip` targets, whose controller keeps an unready pod.
    DEREGISTRATION = "deregistration"  # The same, where no label is free. It may not last.
    ANY = "any means"
    EARLY = "any means that covers all its lags"  # That matters only until the node must go.


class Ending(OpenEnum):
    """How a pod ended, judged by comparing two consecutive lists of its node's pods."""

    STOPPED = "stopped"  # By lastcall, or by an evictor with lastcall's consent.
    EVICTED = "evicted"  # By someone else.
    WITH_NODE = "with-node"  # Its Node or its instance went first.
    BY_ITSELF = "by-itself"  # Its work was done, or its user ended the session.
    UNKNOWN = "unknown"  # Someone deleted it, or it went between two looks.


class Refuser(Stored):
    """The PodDisruptionBudget or admission webhook that refuses a pod's eviction."""

    title: str = ""  # Such as "budget shop/cart". Empty if the API server names none.
    is_budget: bool = False
    is_webhook: bool = False


class Refusal(Stored):
    """Why a pod's eviction fails, and since when."""

    cause: str
    since: float
    by: Refuser = Field(default_factory=Refuser)


class Owner(Stored):
    """The Kubernetes object, such as a Deployment, on which a workload's Events are posted."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str


class Exposure(Stored):
    """The Services, work and users that would be harmed if a pod stopped now."""

    pod: str
    serves: str = ""  # A Service that lists it as ready.
    lag_of: str = ""  # A Service that would go on sending it traffic.
    lag: float = 0.0
    last_of: str = ""  # The workload that would be down.
    last_in: str = ""  # The Service or the target group that would have nothing left.
    last_service: str = ""  # That Service, or the one behind that group.
    no_twin: str = ""  # Why the pod got no successor.
    no_unlisting: str = ""  # Why it was not taken out of its Services.
    lists_unready: bool = False  # So no preStop hook can cover the lag.
    accepted: bool = False  # Its annotation accepts lost requests.
    unknown: bool = False  # Its Services or its owner could not be read.
    work: bool = False
    shared_apps: int = 0  # ShinyProxy containers that stop with it, and may have users.


class Unlisting(Stored):
    """The wait for traffic to stop reaching a pod that has left its Services."""

    seen_at: float
    left_at: float | None = None  # When no target group listed it any more.
    out_since: float | None = None  # Since when no Service has listed it, without a break.
    lag: float = 0.0  # Of its target groups.
    only_groups: bool = False  # It stays in its Services.
    is_lingering: bool = False  # It only runs on for the connections that it has.
    taken_out: dict[str, list[Target]] = {}  # By us, by target group.
    # For a successor that is withdrawn: the UID of the pod that stays after all.
    in_place_of: str = ""
    node_taken_out: dict[str, list[Target]] = {}  # The successor's node.


class PodState(Stored):
    """One pod that a drain waits for, may harm, or has stopped."""

    pod: str = ""  # As namespace/name.
    workload: str = ""
    owner: Owner | None = None  # Whom to tell, if the pod blocks the drain or is harmed.

    # What the last look found.
    is_awaited: bool = False  # The drain waits for the pod, or its evictor may yet ask for it.
    is_session: bool = False
    spared_until: float = 0.0  # A do-not-disrupt keeps its evictor off until then.
    exposure: Exposure | None = None

    # Its handover.
    may_be_detached: bool = False
    unlisting: Unlisting | None = None
    relies_on: list[str] = []  # The other endpoints meanwhile, if few.
    refused_means: dict[str, str] = {}  # Why each method failed.

    # Its stop. Each flag is saved before the write that it announces.
    is_to_stop: bool = False  # The last plan evicts or deletes it.
    is_to_be_forced: bool = False  # That overrules its work or its budget.
    has_consent: bool = False  # From now on, an eviction has not slipped through the gate.
    refusal: Refusal | None = None
    is_stopping: bool = False  # It has been told to stop, and the drain waits until it is gone.
    ending: Ending | None = None

    def refused_for(self, now: float) -> float:
        """For how many seconds the pod's eviction has been refused."""
        return now - self.refusal.since if self.refusal else 0.0

    @property
    def is_work(self) -> bool:
        """Whether stopping the pod would lose unfinished work, such as a Job's."""
        return self.exposure is not None and self.exposure.work

    @property
    def is_going(self) -> bool:
        """Whether the pod is stopping or out of its Services, even if it still shows as ready."""
        return self.is_stopping or self.unlisting is not None

    @property
    def is_withdrawn(self) -> bool:
        """Whether the pod is a replacement that is no longer needed. It may run on another node."""
        return bool(self.unlisting and self.unlisting.in_place_of)

    @property
    def is_planned(self) -> bool:
        """Whether lastcall has decided to stop the pod."""
        return self.is_to_stop or self.is_to_be_forced
