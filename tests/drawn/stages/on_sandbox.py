"""The real function, on the sandbox's real control plane."""

import math

import pytest

from lastcall.settings import parameter
from lastcall_sandbox.sandbox import Sandbox
from lastcall_sandbox.timing import wait_until
from tests.drawn.scenarios import SETTINGS
from tests.support.killer import Killer


class OnSandbox(Sandbox):
    def __init__(self, rig, *, gate=False):
        self.after_health_check = lambda: None
        self._awaited_changes = {None}
        settings = SETTINGS | ({"gate": "true"} if gate else {})
        super().__init__(rig, {parameter(name): text for name, text in settings.items()}, fast=True)
        self._deliver = self.trigger.deliver
        self.exits = self._exits
        self.cluster.reaction = 0.1  # The judge goes by the second.

    def terminate(self, instance):
        self.groups.terminate(instance)

    def power_off(self, instance):
        self.groups.power_off(instance)

    def off_at(self, instance):
        return instance.off_at or math.inf

    def records(self, instance):
        drains = (*self.open_drains(), *self.finished_drains())
        own = (drain for drain in drains if drain.instance_id == instance.id)
        return sorted(own, key=lambda drain: drain.started_at)

    def stop_passes(self, *, stopped):
        self.trigger.deliver = (lambda: False) if stopped else self._deliver

    def kill_after(self, writes):
        def counts(name):
            return name.startswith("/api") and not name.endswith("/events")

        patch = self.exits.enter_context(pytest.MonkeyPatch.context())
        Killer(self, patch, writes - 1, "after", counts)

    def wait(self, until):
        wait_until(until, "the scene")

    def _check_health(self):
        """Also sets a timer for each coming change of a target's health, so time cannot skip it."""
        super()._check_health()
        self.after_health_check()
        for pool in self.balancers.pools.values():
            changes = {target.changing_since for target in list(pool.targets.values())}
            for since in changes - self._awaited_changes:
                self._awaited_changes.add(since)
                self.timers.after(pool.check_time, lambda: None)
