"""Checks each workload of an inventory, and collects the findings in a report.

A *gap* is harm that a workload suffers even with lastcall. A gap fails the check unless the pods
accept it by an annotation, or a *waiver* excuses it. A drain takes no notice of waivers.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

from lastcall.drain.pods import detachment
from lastcall.drain.pods.verdicts import ACCEPT_GAP
from lastcall.label_selectors import Selector
from lastcall.settings import Settings
from lastcall_cli.check.app import App, worst_removals
from lastcall_cli.check.costs import Cost, lastcall_costs, one_of_each_kind, plain_costs
from lastcall_cli.check.forecasts import SharedForecast, shared_forecast
from lastcall_cli.check.gather import gather_apps
from lastcall_cli.check.inventory import WAIVE, Inventory, Location, Omission, Progress
from lastcall_cli.check.kinds import Key, plural
from lastcall_cli.check.remedies import ACCEPTABLE, Remedy, find_remedy

_NEEDED_BY_ALL = ("Pod", "Service", "EndpointSlice", "PodDisruptionBudget")


class Status(StrEnum):
    """The result for one workload, from the worst to the best."""

    GAP = "gap"
    NOT_CHECKED = "not-checked"  # A waiver can name this as if it were a kind of gap.
    WAIVED = "waived"
    ACCEPTED = "accepted"
    OK = "ok"


class Waiver(NamedTuple):
    """An entry of the `--waivers` file, which keeps known gaps from failing the check."""

    subject: str  # An object as the report names it. * stands for any text.
    reason: str
    kinds: Sequence[str] = ()  # The kinds of gap that it covers. Empty: all.


@dataclass(frozen=True)
class Finding:
    """What the removal of a node costs one workload, or why that could not be checked."""

    app: App = field(repr=False, compare=False)
    plain: Sequence[Cost] = ()  # Under `kubectl drain`.
    with_lastcall: Sequence[Cost] = ()
    runs_twice: bool = False  # lastcall starts a successor while the old pod still runs.
    remedy: Remedy | None = None
    unknown: str = ""  # Why the workload was not checked.
    waived: str = ""  # The reason of a waiver for that.

    @property
    def key(self) -> Key:
        return self.app.key

    @property
    def source(self) -> Location | None:
        """Where the workload's manifest is. None in a check of a cluster."""
        return self.app.inventory.locations.get(self.key)

    @property
    def gaps(self) -> set[str]:
        """The kinds of the costs that fail the check."""
        return {cost.kind for cost in self.with_lastcall if cost.is_gap}

    @cached_property
    def status(self) -> Status:
        if self.gaps:
            return Status.GAP
        if self.waived or any(cost.waived for cost in self.with_lastcall):
            return Status.WAIVED
        if self.unknown:
            return Status.NOT_CHECKED
        return Status.ACCEPTED if any(cost.accepted for cost in self.with_lastcall) else Status.OK

    @property
    def advice(self) -> str:
        """The remedy in sentences. Empty if the workload has no gap."""
        if self.remedy is None:
            return ""
        advice = " ".join(f"{step}." for step in self.remedy.steps)
        if self.gaps <= ACCEPTABLE and not self.remedy.accepts:
            advice += f' Or accept the gap, with the pod annotation {ACCEPT_GAP}: "true".'
        return advice


@dataclass(frozen=True)
class Report:
    """The result of one check: a finding for each workload, and whatever was left out."""

    findings: Sequence[Finding]
    omissions: Sequence[Omission]
    notes: Sequence[str] = ()

    @property
    def counts(self) -> Counter[Status]:
        return Counter(finding.status for finding in self.findings)

    @property
    def is_whole(self) -> bool:
        """Whether everything that could have a gap was checked or waived."""
        may_hide_gaps = any(omission.hides_gaps for omission in self.omissions)
        return not (may_hide_gaps or self.counts[Status.NOT_CHECKED])


def check(
    inventory: Inventory,
    selector: Selector | None,
    settings: Settings,
    now: float,
    progress: Progress,
    waivers: Sequence[Waiver] = (),
) -> Report:
    """Checks the inventory's workloads, or only those that the label selector matches."""
    checker = _Checker(inventory, now, waivers)
    apps = gather_apps(inventory, settings)
    findings = []
    for done, app in enumerate(apps):
        progress("Checking workloads", f"{done} of {len(apps)}")
        if selector is None or _is_selected(app, selector):
            findings.append(checker.check(app))
    omissions = [
        replace(omission, hides_gaps=False, waived=reason)
        if (reason := checker.waiver_for(omission.subject, Status.NOT_CHECKED))
        else omission
        for omission in inventory.omissions
    ]
    unused = [
        f"The waiver for {waiver.subject} matches no gap, so you can remove it"
        for waiver in waivers
        if waiver not in checker.used_waivers
    ]
    return Report(findings, omissions, inventory.notes + unused)


def _is_selected(app: App, selector: Selector) -> bool:
    """Whether the selector matches the workload's own labels together with those of a pod."""
    own = app.inventory.manifests.get(app.key, {}).get("metadata", {}).get("labels", {})
    return any(
        selector.matches({**own, **labels}) or selector.matches({**labels, **own})
        for labels in [pod.labels for pod in app.pods] or [{}]
    )


class _Checker:
    """Checks workloads one by one, and keeps the forecasts that they can share."""

    def __init__(self, inventory: Inventory, now: float, waivers: Sequence[Waiver]) -> None:
        self._inventory = inventory
        self._now = now
        self._waivers = waivers
        self._forecast = partial(shared_forecast, cache=dict[Hashable, SharedForecast]())
        self.used_waivers: list[Waiver] = []

    def check(self, app: App) -> Finding:
        """Checks a workload as it is, and at the fewest replicas that its autoscaler allows."""
        if why := self._why_unknown(app):
            return self._not_checked(app, why)
        finding = to_fix = self._assess(app)
        if app.autoscaler and app.autoscaler.minimum < app.replicas and app.ready_pods:
            minimum = app.autoscaler.minimum
            smallest = self._assess(app.resized(minimum), f"at its HPA's minimum of {minimum}, ")
            if smallest.gaps:
                to_fix = smallest
            if not finding.gaps and smallest.status not in (Status.OK, finding.status):
                finding = replace(smallest, app=app)
        if finding.status is Status.OK and app.replicas and not app.ready_pods:
            return self._not_checked(app, "none of its pods is ready")
        return replace(finding, remedy=self._remedy(to_fix)) if finding.gaps else finding

    def waiver_for(self, subject: str, kind: str) -> str:
        """The reason why a kind of gap is waived for an object. Empty if it is not waived."""
        from_file = [
            waiver
            for waiver in self._waivers
            if (kind in waiver.kinds or not waiver.kinds) and fnmatchcase(subject, waiver.subject)
        ]
        self.used_waivers += from_file
        annotated = self._inventory.waivers
        return (
            annotated.get((subject, WAIVE))
            or annotated.get((subject, f"{WAIVE}-{kind}"))
            or (from_file[0].reason if from_file else "")
        )

    def _why_unknown(self, app: App) -> str:
        """Why the workload cannot be checked. Empty if it can."""
        needed = {*_NEEDED_BY_ALL, *(pod.owner_kind for pod in app.pods)} - {"DaemonSet"}
        if app.key.kind in ("Deployment", "Rollout"):
            needed.add(app.key.kind)
        if app.sole_claim and app.services and detachment.may_have_a_surging_owner(app.pods[0]):
            needed.add("PersistentVolumeClaim")
        if lacking := sorted(self._inventory.unread & needed):
            return f"this account may not list {' and '.join(map(plural, lacking))}"
        if any(
            pod.owner_kind == "ReplicaSet" and pod.owner_uid not in app.owners for pod in app.pods
        ):
            return "its ReplicaSet was not found"
        if not any(pod.node for pod in app.pods):
            return "it has no pod on a node"
        # Unread policies matter only if there is a gap that would not be there without any policy.
        if app.lacks_policies and self._gaps(app) > self._gaps(
            replace(app, policy_words=frozenset())
        ):
            return "the cluster's network policies could not be read"
        return ""

    def _not_checked(self, app: App, why: str) -> Finding:
        return Finding(app, unknown=why, waived=self.waiver_for(app.key.title, Status.NOT_CHECKED))

    def _assess(self, app: App, prefix: str = "") -> Finding:
        """The costs of the workload's worst removals, as yet without a remedy.

        `prefix` is put before the text of each cost.
        """
        removals = worst_removals(app, self._now)
        forecasts = list(map(self._forecast, removals))
        ours = [
            replace(cost, waived=self.waiver_for(app.key.title, cost.kind)) if cost.is_gap else cost
            for cost in one_of_each_kind(
                app, chain(*map(lastcall_costs, removals, forecasts)), prefix
            )
        ]
        plain = one_of_each_kind(app, chain(*map(plain_costs, removals)), prefix)
        return Finding(app, plain, ours, any(forecast.starts_successor for forecast in forecasts))

    def _gaps(self, app: App) -> set[str]:
        return self._assess(app).gaps

    def _remedy(self, finding: Finding) -> Remedy:
        """The remedy that the search finds, or else the advice that a drain's record would give."""
        if remedy := find_remedy(finding.app, finding.gaps, self._gaps):
            return remedy
        forecasts = map(self._forecast, worst_removals(finding.app, self._now))
        return Remedy(sorted({text for played in forecasts for text in played.remedies.values()}))
