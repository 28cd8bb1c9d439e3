"""Checks each workload of an inventory."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from lastcall.check import costs
from lastcall.check.app import App
from lastcall.check.costs import Cost
from lastcall.check.forecasts import Forecasts
from lastcall.check.gather import Gatherer
from lastcall.check.inventory import Inventory, Omission, Progress
from lastcall.check.kinds import Key
from lastcall.check.remedies import Remedy, fewest_changes, remedy_of
from lastcall.check.removal import Removal, worst_removals
from lastcall.drain.model.words import DisruptionKind as Kind
from lastcall.label_selectors import Selector
from lastcall.settings import Settings


class Status(StrEnum):
    GAP = "gap"
    NOT_CHECKED = "not-checked"
    ACCEPTED = "accepted"
    OK = "ok"


@dataclass(frozen=True)
class Finding:
    key: Key
    status: Status
    pods: int
    source: str = ""  # As file:line.
    plain: Sequence[Cost] = ()
    with_lastcall: Sequence[Cost] = ()
    remedy: Remedy | None = None
    unknown: str = ""  # Why it was not checked.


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
) -> Report:
    gatherer, checker = Gatherer(inventory, settings), _Checker(inventory, settings, now)
    keys, findings = gatherer.keys(), []
    for done, key in enumerate(keys):
        progress("Checking workloads", f"{done} of {len(keys)}")
        app = gatherer.app(key)
        if selector is None or _is_selected(app, selector):
            findings.append(checker.check(app))
    return Report(findings, inventory.omissions, inventory.notes)


def _is_selected(app: App, selector: Selector) -> bool:
    """Whether its own labels match, together with those of one of its pods."""
    of_pods = [pod.labels for pod in app.pods] or [{}]
    return any(
        selector.matches({**first, **second})
        for labels in of_pods
        for first, second in ((app.labels, labels), (labels, app.labels))
    )


class _Checker:
    def __init__(self, inventory: Inventory, settings: Settings, now: float) -> None:
        self._inventory = inventory
        self._settings = settings
        self._now = now
        self._forecasts = Forecasts()

    def check(self, app: App) -> Finding:
        source = self._inventory.sources.get(app.key, "")
        unknown = Finding(app.key, Status.NOT_CHECKED, len(app.pods), source, unknown=app.unknown)
        if app.unknown:
            return unknown
        if self._depends_on_policies(app):
            return replace(unknown, unknown="the cluster's network policies may not be read")
        finding = self._judge(app, source)
        if finding.status is not Status.GAP and (smallest := _at_its_smallest(app)):
            at_worst = self._judge(
                smallest, source, f"at its HPA's minimum of {smallest.replicas}, "
            )
            if at_worst.status is not Status.OK and finding.status is not at_worst.status:
                return replace(at_worst, pods=finding.pods)
        if finding.status is Status.OK and app.replicas and not any(pod.ready for pod in app.pods):
            return replace(unknown, unknown="none of its pods is ready")
        return finding

    def _judge(self, app: App, source: str, when: str = "") -> Finding:
        removals = self._removals(app)
        plain = _distinct((costs.plain_costs(removal) for removal in removals), when)
        ours = _distinct((costs.lastcall_costs(it, self._forecasts) for it in removals), when)
        status, remedy = Status.OK, None
        if gaps := {Kind(cost.kind) for cost in ours if cost.is_gap}:
            status, remedy = Status.GAP, self._remedy(app, gaps, removals)
        elif any(cost.accepted for cost in ours):
            status = Status.ACCEPTED
        return Finding(app.key, status, len(app.pods), source, plain, ours, remedy)

    def _remedy(self, app: App, gaps: set[Kind], removals: Iterable[Removal]) -> Remedy:
        if smallest := _at_its_smallest(app):
            app, gaps = (smallest, left) if (left := self._gaps(smallest)) else (app, gaps)
        if found := fewest_changes(app, gaps, self._gaps, self._settings):
            return remedy_of(found[0], self._inventory, accepts=found[1])
        played = [self._forecasts.of(removal).remedies for removal in removals]
        return Remedy(sorted({text for remedies in played for text in remedies.values()}), [])

    def _depends_on_policies(self, app: App) -> bool:
        """Whether it has a gap only if a policy uses its labels, and that is not known."""
        if not app.lacks_policies:
            return False
        return bool(self._gaps(app)) and not self._gaps(replace(app, policy_words=frozenset()))

    def _gaps(self, app: App) -> set[Kind]:
        return {
            kind
            for removal in self._removals(app)
            for kind, accepted in costs.lastcall_harms(removal, self._forecasts).items()
            if not accepted
        }

    def _removals(self, app: App) -> list[Removal]:
        return worst_removals(app, self._settings, self._now)


def _at_its_smallest(app: App) -> App | None:
    """As its HPA may leave it, if that is smaller than it is now."""
    if app.autoscaler is None or not any(pod.ready for pod in app.pods):
        return None
    least = max(1, app.autoscaler["spec"].get("minReplicas", 1))
    return app.resized(least) if least < app.replicas else None


def _distinct(by_node: Iterable[Iterable[Cost]], when: str) -> list[Cost]:
    """One cost of each kind. One that is not accepted goes first."""
    found: dict[str, Cost] = {}
    for cost in sorted((cost for some in by_node for cost in some), key=lambda cost: cost.accepted):
        found.setdefault(cost.kind, replace(cost, text=when + cost.text))
    return list(found.values())
