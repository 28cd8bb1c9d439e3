"""What the steps of a teardown share, and how they wait."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from lastcall.aws.session import Aws
from lastcall.aws.tagged_resources import Inventory
from lastcall.clock import Clock
from lastcall.drain.teardown import Marker
from lastcall.errors import ApiError, DeniedError, LastcallError
from lastcall.kube import config_maps
from lastcall.kube.admission_policies import Policy
from lastcall.kube.balancer_owners import Owner, Owners
from lastcall.kube.client import Kube
from lastcall.kube.objects import delete_if_there
from lastcall.tasks import TimeLimit

T = TypeVar("T")

_PATIENCE = 60.0  # With an API that keeps failing, or a policy that does not take effect.
_TELL_EVERY = 2.0


@dataclass
class TeardownContext:
    cluster: str
    aws: Aws
    kube: Kube
    tell: Callable[[str], None]
    clock: Clock = field(default_factory=Clock)
    warnings: list[str] = field(default_factory=list)
    marker_id: str | None = None  # Once published, every wait ends if the marker is withdrawn.

    @cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.aws, self.cluster, self.clock)

    @cached_property
    def owners(self) -> Owners:
        return Owners(self.kube)

    def marker(self) -> Marker | None:
        return config_maps.read_marker(self.kube, self.cluster)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            self.tell(f"Warning: {text}")

    def insist(self, task: Callable[[], T]) -> T:
        """Repeats a task that is safe to repeat, while its failure may pass."""
        give_up_at = self.clock.now() + _PATIENCE
        while True:
            try:
                self._check_marker()
                return task()
            except ApiError as error:
                if isinstance(error, DeniedError) or self.clock.now() >= give_up_at:
                    raise
                self.tell(f"Trying again: {error}")
                self.clock.sleep(_TELL_EVERY)
                self.kube.outage = None

    def wait(self, look: Callable[[], Sequence[str]], until: float) -> Sequence[str]:
        """Looks until there is no blocker. Returns those that are left when the time is up."""
        started = told_at = self.clock.now()
        told = ""
        while (blockers := self.insist(look)) and (now := self.clock.now()) < until:
            text = f"Waiting for {summary(blockers)}"
            if text != told and now >= told_at + _TELL_EVERY:
                self.tell(text)
                told, told_at = text, now
            self.clock.sleep(min(0.2 + (now - started) / 25, 5, until - now))
        return blockers

    def each(self, task: Callable[[T], object], items: Iterable[T]) -> None:
        """Side by side. One failure stops no other, and is raised at the end."""
        for _, error in TimeLimit(self.clock, math.inf).each(task, items):
            raise error

    def delete(self, things: Iterable[Owner]) -> None:
        if due := [each for each in things if not each.deleting]:
            titles = [each.title for each in due]
            config_maps.add_to_log(self.kube, titles)
            self.each(lambda thing: delete_if_there(self.kube, thing.url), due)
            self.tell(f"Deleting {summary(titles)}")

    def enforce(self, policy: Policy) -> None:
        def look() -> list[str]:
            return [] if policy.is_in_force(self.kube) else [f"policy {policy.name} to take effect"]

        self.insist(lambda: policy.install(self.kube))
        if self.wait(look, self.clock.now() + _PATIENCE):
            raise LastcallError(
                f"ValidatingAdmissionPolicy {policy.name} is installed, but refuses nothing. "
                "Check that the API server runs that admission plugin, and run this again."
            )

    def _check_marker(self) -> None:
        if self.marker_id is not None:
            marker = self.marker()
            if marker is None or marker.id != self.marker_id:
                raise LastcallError("Someone has aborted this teardown, so it stops here.")


def summary(items: Sequence[str], shown: int = 3) -> str:
    more = f"; and {len(items) - shown} more" if len(items) > shown else ""
    return "; ".join(items[:shown]) + more
