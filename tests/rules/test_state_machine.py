"""Random histories of one drain, played against the pure rules on an injected clock."""

import math
from dataclasses import replace

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from lastcall.aws.journal import serialise
from lastcall.drain import balancers, closing, opening, pacing, residents
from lastcall.drain.decide import decide, decide_blind
from lastcall.drain.observed import (
    Balancer,
    Group,
    HookSettings,
    Node,
    Observation,
    Reading,
    TargetState,
)
from lastcall.drain.record import Drain
from tests.support.rules import NOW, pod, settings

ID, NODE, NLB = "i-1", Node("node", "i-1"), Balancer("arn", "web", "nlb")
KINDS = {
    "app": {},
    "budgeted": {},
    "critical": {"critical": True},
    "edge": {"on_host_network": True},
    "session": {"owner_kind": None},
    "daemon": {"owner_kind": "DaemonSet"},
    "critical-daemon": {"owner_kind": "DaemonSet", "critical": True},
}
PODS = st.lists(
    st.tuples(st.sampled_from(sorted(KINDS)), st.sampled_from([0, 30, 200, 6000]), st.floats(0, 1)),
    max_size=6,
)


class OneDrain(RuleBasedStateMachine):
    @initialize(
        pods=PODS,
        delay=st.sampled_from([None, 0, 40, 300]),
        max_hold=st.sampled_from(["45s", "10m", "1h"]),
        at_deadline=st.sampled_from(["stop", "abandon"]),
        order=st.sampled_from(["overlap", "strict"]),
        watch_only=st.sampled_from(["true", "false"]),
    )
    def start(self, pods, delay, **values):
        self.now, self.settings, self.delay = NOW, settings(**values), delay
        self.deregistered_at = math.inf
        self.budget_allows, self.down = False, False
        self.pods, self.needs, self.gone_at = {}, {}, {}
        for number, (kind, grace, share) in enumerate(pods):
            made = pod(f"{kind}.{number}", grace=grace, **KINDS[kind])
            self.pods[made.uid], self.needs[made.uid] = made, grace * share
        self.drain = opening.open_drain(ID, Group("workers", {}, 0, {}), self.settings, NOW)
        opening.add_hook(self.drain, "lastcall", HookSettings(1800, 172800), "", NOW)
        self.first_deadline, self.next_pass = self.drain.deadline, NOW

    @rule(seconds=st.sampled_from([0.5, 5, 45, 400]))
    def time_passes(self, seconds):
        end = self.now + seconds
        while self.drain.outcome is None and self.next_pass <= end:
            self.now = max(self.now, self.next_pass)
            self.a_pass()
        self.now = end

    @rule()
    def the_budget_changes(self):
        self.budget_allows = not self.budget_allows

    @rule()
    def the_api_server_goes_or_comes(self):
        self.down = not self.down

    @rule()
    def a_session_ends(self):
        for uid in [uid for uid, each in self.living().items() if each.owner_kind is None][:1]:
            self.gone_at[uid] = self.now

    @rule()
    def a_controller_deregisters(self):
        if self.drain.labelled_at is not None:
            self.deregistered_at = min(self.deregistered_at, self.now)

    @rule()
    def a_spot_warning_comes(self):
        if self.drain.outcome is None:
            opening.add_spot_warning(self.drain, self.now + 120, self.now)
            self.a_pass()

    @rule()
    def a_pass(self):
        if self.drain.outcome is not None:
            return
        drain = self.drain = Drain.model_validate_json(serialise(self.drain))
        assert self.now <= drain.deadline <= self.first_deadline, "never past the deadline"
        self.read_balancer()
        if self.down:
            plan = decide_blind(drain, "down", self.settings, self.now)
        else:
            closing.closed(drain, self.now, labelled=True)
            for each in drain.balancers.values():
                if balancers.wants_deregistering(drain, each, self.settings):
                    self.deregistered_at = self.now
                    balancers.deregistered(drain, each, self.now)
            seen = Observation(NODE, tuple(self.living().values()), volumes=())
            plan = decide(drain, seen, self.settings, self.now)
        self.carry_out(plan)
        self.next_pass = min(plan.next_look, self.now + pacing.TICK)
        if drain.outcome == "clean":
            assert not self.living(), "never clean while a pod lives"
            assert self.delay is None or self.now >= self.deregistered_at + max(self.delay, 120)
            assert not drain.forced

    def teardown(self):
        if hasattr(self, "drain"):
            self.time_passes(self.first_deadline - NOW)
            assert self.drain.outcome is not None, "every drain ends"

    def living(self):
        return {
            uid: each
            for uid, each in self.pods.items()
            if self.gone_at.get(uid, math.inf) > self.now
        }

    def read_balancer(self):
        known = self.drain.balancers.get(NLB.id)
        wanted = not self.drain.scan.done or (
            known and balancers.wants_reading(self.drain, known, self.now)
        )
        if wanted and self.delay is not None:
            state = "draining" if self.now >= self.deregistered_at else "healthy"
            listed = self.now < self.deregistered_at + self.delay
            targets = (TargetState(ID, {"Id": ID}, state),) if listed else ()
            reading = Reading(NLB, targets, self.now, self.delay)
            balancers.take_reading(self.drain, reading, {ID}, self.settings)
        self.drain.scan.done = True

    def carry_out(self, plan):
        workloads = [each for each in self.living().values() if not each.is_daemon]
        assert not plan.delete or self.settings.at_deadline == "stop"
        for each in plan.evict + plan.delete:
            assert not (each.is_daemon and workloads), "never a DaemonSet before a workload"
            assert each.owner_kind or each in plan.delete, "a session is never evicted"
            if each in plan.evict and each.name.startswith("budgeted") and not self.budget_allows:
                residents.refused(self.drain, each, "budget", self.now)
                continue
            self.pods[each.uid] = replace(each, kill_at=self.now + each.grace)
            self.gone_at[each.uid] = self.now + self.needs[each.uid]
            residents.signalled(self.drain, each, "Stopped", self.now)


TestOneDrain = OneDrain.TestCase
