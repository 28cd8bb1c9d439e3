"""The real function, on the sandbox's real control plane."""

import math

import pytest

from lastcall.settings import parameter
from lastcall_sandbox.sandbox import Sandbox
from lastcall_sandbox.timing import wait_until
from tests.handover.scenarios import SETTINGS
from tests.support.killer import Killer


class OnSandbox(Sandbox):
    def __init__(self, rig):
        self.after_health_check = lambda: None
        self._awaited_changes = {None}
        super().__init__(rig, {parameter(name): text for name, text in SETTINGS.items()}, fast=True)
        self.exits = self._exits
        self.cluster.reaction = 0.1  # The judge goes by the second.

    def terminate(self, instance):
        self.groups.terminate(instance)

    def power_off(self, instance):
        self.groups.power_off(instance)

    def off_at(self, instance):
        return instance.off_at or math.inf

    def record(self, instance):
        return next(each for each in self.finished_drains() if each.instance_id == instance.id)

    def kill_after(self, writes):
        def counts(name):
            return name.startswith("/api") and not name.endswith("/events")

        patch = self.exits.enter_context(pytest.MonkeyPatch.context())
        Killer(self, patch, writes - 1, "after", counts)

    def wait(self, until):
        wait_until(until, "the scene")

    def _check_health(self):
        """Time must not skip over the moment at which a target's health changes."""
        super()._check_health()
        self.after_health_check()
        for pool in self.balancers.pools.values():
            changes = {target.changing_since for target in list(pool.targets.values())}
            for since in changes - self._awaited_changes:
                self._awaited_changes.add(since)
                self.timers.after(pool.check_time, lambda: None)
