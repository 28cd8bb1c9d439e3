"""Checks each workload of an inventory."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache, partial

from lastcall.drain.model.words import DisruptionKind as Kind
from lastcall.drain.pods.verdicts import ACCEPT_GAP
from lastcall.label_selectors import Selector
from lastcall.settings import Settings
from lastcall_cli.check import costs, limits
from lastcall_cli.check.app import App
from lastcall_cli.check.costs import Cost
from lastcall_cli.check.forecasts import Forecasts
from lastcall_cli.check.gather import Gatherer
from lastcall_cli.check.inventory import Inventory, Omission, Progress, Source
from lastcall_cli.check.kinds import Key
from lastcall_cli.check.remedies import ACCEPTABLE, Remedy, fewest_changes, remedy_of
from lastcall_cli.check.removal import Removal, worst_removals
from lastcall_cli.check.waivers import NOT_CHECKED, Waiver, Waivers


class Status(StrEnum):
    GAP = "gap"
    NOT_CHECKED = NOT_CHECKED
    WAIVED = "waived"
    ACCEPTED = "accepted"
    OK = "ok"


@dataclass(frozen=True)
class Finding:
    app: App = field(repr=False)
    status: Status
    source: Source | None = None
    plain: Sequence[Cost] = ()
    with_lastcall: Sequence[Cost] = ()
    remedy: Remedy | None = None
    runs_twice: bool = False  # lastcall starts a successor while the old pod still runs.
    unknown: str = ""  # Why it was not checked.
    waived: str = ""  # The reason for which that does not matter.

    @property
    def key(self) -> Key:
        return self.app.key

    @property
    def advice(self) -> str:
        """Its remedy, in sentences."""
        if self.remedy is None:
            return ""
        steps = [f"{step}." for step in self.remedy.steps]
        gaps = {cost.kind for cost in self.with_lastcall if cost.is_gap}
        if gaps <= ACCEPTABLE and not self.remedy.accepts:
            steps.append(f'Or accept the gap, with the pod annotation {ACCEPT_GAP}: "true".')
        return " ".join(steps)


@dataclass(frozen=True)
class Report:
    findings: Sequence[Finding]
    omissions: Sequence[Omission] = ()
    notes: Sequence[str] = ()

    @property
    def counts(self) -> Counter[Status]:
        return Counter(finding.status for finding in self.findings)

    @property
    def is_whole(self) -> bool:
        """Whether no gap can be hidden in what was not checked."""
        is_hidden = any(omission.hides_gaps for omission in self.omissions)
        return not (is_hidden or self.counts[Status.NOT_CHECKED])


def check(
    inventory: Inventory,
    selector: Selector | None,
    settings: Settings,
    now: float,
    progress: Progress,
    of_file: Sequence[Waiver] = (),
) -> Report:
    waivers = Waivers(of_file, inventory.waivers)
    gatherer, checker = Gatherer(inventory, settings), _Checker(inventory, settings, now, waivers)
    keys, findings = gatherer.keys(), []
    for done, key in enumerate(keys):
        progress("Checking workloads", f"{done} of {len(keys)}")
        app = gatherer.app(key)
        if selector is None or _is_selected(app, selector):
            findings.append(checker.check(app))
    omissions = [
        replace(omission, hides_gaps=False, waived=reason)
        if (reason := waivers.reason_for(omission.subject, NOT_CHECKED))
        else omission
        for omission in inventory.omissions
    ]
    unused = [f"The waiver for {waiver.subject} covers nothing" for waiver in waivers.unused]
    return Report(findings, omissions, [*inventory.notes, *unused])


def _is_selected(app: App, selector: Selector) -> bool:
    """Whether its own labels match, together with those of one of its pods."""
    of_pods = [pod.labels for pod in app.pods] or [{}]
    return any(
        selector.matches({**first, **second})
        for labels in of_pods
        for first, second in ((app.labels, labels), (labels, app.labels))
    )


class _Checker:
    def __init__(
        self, inventory: Inventory, settings: Settings, now: float, waivers: Waivers
    ) -> None:
        self._inventory = inventory
        self._settings = settings
        self._now = now
        self._waivers = waivers
        self._forecasts = Forecasts()
        self._limit_of = cache(partial(inventory.limit_of, settings=settings))

    def check(self, app: App) -> Finding:
        if app.unknown:
            return self._not_checked(app, app.unknown)
        if self._depends_on_policies(app):
            return self._not_checked(app, "the cluster's network policies may not be read")
        finding = self._judge(app)
        if finding.status is not Status.GAP and (smallest := _at_its_smallest(app)):
            at_worst = self._judge(smallest, f"at its HPA's minimum of {smallest.replicas}, ")
            if at_worst.status is not Status.OK and finding.status is not at_worst.status:
                return replace(at_worst, app=app)
        if finding.status is Status.OK and app.replicas and not any(pod.ready for pod in app.pods):
            return self._not_checked(app, "none of its pods is ready")
        return finding

    def _not_checked(self, app: App, why: str) -> Finding:
        waived = self._waivers.reason_for(app.key.title, NOT_CHECKED)
        status = Status.WAIVED if waived else Status.NOT_CHECKED
        source = self._inventory.sources.get(app.key)
        return Finding(app, status, source, unknown=why, waived=waived)

    def _judge(self, app: App, when: str = "") -> Finding:
        removals = self._removals(app)
        plain = [cost for removal in removals for cost in costs.plain_costs(removal)]
        ours = [
            cost
            for removal in removals
            for cost in costs.lastcall_costs(
                removal, self._forecasts, partial(self._limit, removal)
            )
        ]
        plain, ours = _completed(app, plain, when), _completed(app, ours, when)
        ours = [
            replace(cost, waived=self._waivers.reason_for(app.key.title, cost.kind))
            if cost.is_gap
            else cost
            for cost in ours
        ]
        status, remedy = Status.OK, None
        if gaps := {cost.kind for cost in ours if cost.is_gap}:
            status, remedy = Status.GAP, self._remedy(app, gaps, removals)
        elif any(cost.waived for cost in ours):
            status = Status.WAIVED
        elif any(cost.accepted for cost in ours):
            status = Status.ACCEPTED
        twice = any(self._forecasts.of(removal).starts_successor for removal in removals)
        source = self._inventory.sources.get(app.key)
        return Finding(app, status, source, plain, ours, remedy, twice)

    def _limit(self, removal: Removal) -> limits.Limit:
        return self._limit_of(removal.node) or limits.of_unknown_node(
            removal.app.spec, self._settings
        )

    def _remedy(self, app: App, gaps: set[str], removals: Iterable[Removal]) -> Remedy:
        if smallest := _at_its_smallest(app):
            app, gaps = (smallest, left) if (left := self._gaps(smallest)) else (app, gaps)
        if found := fewest_changes(app, gaps, self._gaps, self._settings):
            return remedy_of(app, found[0], self._inventory, accepts=found[1])
        played = [self._forecasts.of(removal).remedies for removal in removals]
        return Remedy(sorted({text for remedies in played for text in remedies.values()}), [])

    def _depends_on_policies(self, app: App) -> bool:
        """Whether it has a gap only if a policy uses its labels, and that is not known."""
        if not app.lacks_policies:
            return False
        return self._gaps(app) > self._gaps(replace(app, policy_words=frozenset()))

    def _gaps(self, app: App) -> set[str]:
        """The kinds of gap that are neither accepted nor waived."""
        harms = [
            Cost(kind, "", accepted)
            for removal in self._removals(app)
            for kind, accepted in costs.lastcall_harms(removal, self._forecasts).items()
        ]
        return {
            cost.kind
            for cost in _completed(app, harms, "")
            if cost.is_gap and not self._waivers.reason_for(app.key.title, cost.kind)
        }

    def _removals(self, app: App) -> list[Removal]:
        return worst_removals(app, self._settings, self._now)


def _at_its_smallest(app: App) -> App | None:
    """As its autoscaler may leave it, if that is smaller than it is now."""
    if app.autoscaler is None or not any(pod.ready for pod in app.pods):
        return None
    return app.resized(app.autoscaler.least) if app.autoscaler.least < app.replicas else None


def _completed(app: App, of_removals: list[Cost], when: str) -> list[Cost]:
    """One cost of each kind, with those of any move. One that is not accepted goes first."""
    is_down = any(cost.kind == Kind.LAST_REPLICA for cost in of_removals)
    every = [*of_removals, *costs.costs_of_any_move(app, is_down=is_down)]
    found: dict[str, Cost] = {}
    for cost in sorted(every, key=lambda cost: cost.accepted):
        found.setdefault(cost.kind, replace(cost, text=when + cost.text) if when else cost)
    return list(found.values())
