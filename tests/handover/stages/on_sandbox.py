"""The real function, on the sandbox's real control plane."""

import math
import time

import pytest

from lastcall.settings import parameter
from lastcall_sandbox.sandbox import Sandbox
from lastcall_sandbox.timing import wait_until
from tests.handover.scenarios import SETTINGS
from tests.support.killer import Killer

_REACTION = 0.15  # Real seconds in which the controllers answer a write.


class OnSandbox(Sandbox):
    def __init__(self, rig):
        self.after_health_check = lambda: None
        self._version = 0
        super().__init__(rig, {parameter(name): text for name, text in SETTINGS.items()}, fast=True)
        self.exits = self._exits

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

    def _settle(self):
        """The real controllers keep real time, so none is skipped until they have come to rest."""
        worked = super()._settle()
        while self._was_written_to():
            time.sleep(_REACTION)
            worked |= super()._settle()
        return worked

    def _was_written_to(self):
        """Each catching up is one write itself, and all writes share one counter."""
        self.cluster.catch_up()
        before, self._version = self._version, self.cluster.pods.version
        return self._version - before > 2

    def _check_health(self):
        super()._check_health()
        self.after_health_check()
