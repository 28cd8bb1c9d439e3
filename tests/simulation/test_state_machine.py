"""Random histories of a few drains, played against the real function."""

import math

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from lastcall.drain.model.teardown_marker import Marker, Step
from tests.simulation.kube import KINDS
from tests.simulation.world import World
from tests.support.cases import slow

OVERTIME = 30 * 60
LONG_GRACE = 6000  # More than the overtime, so that nothing can wait for it.
PODS = st.lists(
    st.tuples(
        st.sampled_from(["budgeted", "session", *KINDS]),
        st.sampled_from([0, 30, 200, LONG_GRACE]),
        st.floats(0, 1),
    ),
    min_size=1,
    max_size=4,
)
NODE = st.integers(0, 2)
# Calls that no pod's stop and no release depends on.
MINOR_CALLS = [
    "elb*:*",
    "elbv2:deregister*",
    "elb:*",
    "ec2:*",
    "events:*",
    "sqs:*",
    "*:*g_instances",
]


class Drains(RuleBasedStateMachine):
    @initialize(
        nodes=st.lists(PODS, min_size=1, max_size=3),
        delay=st.sampled_from([None, 0, 40, 300]),
        max_hold=st.sampled_from(["45s", "10m", "40m"]),
        at_deadline=st.sampled_from(["stop", "stop", "abandon"]),
        order=st.sampled_from(["overlap", "strict"]),
        watch_only=st.sampled_from(["false", "true"]),
        max_parallel=st.sampled_from(["", "1"]),
    )
    def start(self, nodes, delay, **values):
        world = self.world = World(max_overtime=f"{OVERTIME}s", **values)
        self.nodes = [world.add_node() for _ in nodes]
        for instance, pods in zip(self.nodes, nodes, strict=True):
            for kind, grace, share in pods:
                world.add_pod(instance, kind, grace, grace * share)
        staying = world.add_node()
        if delay is not None:
            world.add_target_group([*self.nodes, staying], delay, "TCP")
        world.kube.budget_allows = False
        self.aws_hung = False
        self.outages = []  # Of the API server, each with its start and end.
        self.forced_at, self.spot, self.teardown_at = {}, set(), math.inf
        world.terminate(self.nodes[0])
        world.run_for(1)

    @rule(span=st.sampled_from([0.5, 5, 45, 400]))
    def time_passes(self, span):
        self.world.run_for(span)

    @rule()
    def the_other_nodes_leave(self):
        for instance in self.nodes:
            if instance.opened_at is None:
                self.world.terminate(instance)

    @rule()
    def the_budget_changes(self):
        self.world.kube.budget_allows ^= True

    @rule(span=st.sampled_from([20, 46, 400]), hangs=st.booleans())
    def the_api_server_is_away(self, span, hangs):
        kube, started = self.world.kube, self.world.now
        latency, kube.is_down = kube.latency, not hangs
        kube.latency = lambda method, url: math.inf
        self.world.run_for(span)
        kube.latency, kube.is_down = latency, False
        self.outages.append((started, self.world.now))

    @rule(reads=st.sampled_from([0, 0.5, 2, 4.7]), writes=st.sampled_from([0, 2, 10]))
    def the_api_server_changes_speed(self, reads, writes):
        self.world.kube.latency = lambda method, url: reads if method == "GET" else writes

    @rule(
        resource=st.sampled_from(["services", "volumeattachments", "lastcall-teardown", "events"])
    )
    def one_resource_hangs(self, resource):
        usual = self.world.kube.latency
        self.world.kube.latency = lambda method, url: (
            math.inf if url.endswith(resource) else usual(method, url)
        )

    @rule(
        calls=st.sampled_from([*MINOR_CALLS, "dynamodb:*", "dynamodb:put*", "autoscaling:*"]),
        kind=st.sampled_from(["error", "deny", "throttle", "hang"]),
        span=st.sampled_from([5, 46, 120]),
    )
    def aws_fails_for_a_while(self, calls, kind, span):
        aws, self.aws_hung = self.world.aws, self.aws_hung or kind == "hang"
        lasting, aws.faults = aws.faults, {calls: kind}
        self.world.run_for(span)
        aws.faults = lasting

    @rule(calls=st.sampled_from(MINOR_CALLS), kind=st.sampled_from(["error", "deny", "hang"]))
    def aws_fails_for_good(self, calls, kind):
        self.world.aws.faults, self.aws_hung = {calls: kind}, self.aws_hung or kind == "hang"

    @rule()
    def the_function_starts_cold(self):
        self.world.cold_start()

    @rule()
    def a_session_ends(self):
        running = (pod for pod in self.world.kube.pods.values() if pod.gone_at == math.inf)
        if session := next((pod for pod in running if pod.kind == "session"), None):
            session.gone_at = self.world.now

    @rule()
    def a_controller_deregisters(self):
        for group in self.world.aws.target_groups.values():
            for instance in filter(self.world.is_labelled, self.nodes):
                times = group.deregistered_at
                times[instance.id] = min(times[instance.id], self.world.now)

    @rule(number=NODE)
    def a_spot_warning_comes(self, number):
        if (instance := self.node(number)).is_held:
            self.spot.add(instance.id)
            self.world.interrupt(instance)

    @rule(number=NODE)
    def an_operator_forces(self, number):
        self.forced_at.setdefault(self.node(number).id, self.world.now)
        self.world.command("force", self.node(number))

    @rule(age=st.sampled_from([0, 30 * 86400]))
    def a_teardown_marker_appears(self, age):
        then = self.world.now - age
        self.world.kube.marker = Marker("prod", "a1", Step.NOTIFY, then, then + 60, then + 1800)
        if not age:
            self.teardown_at = min(self.teardown_at, self.world.now)

    def teardown(self):
        if not hasattr(self, "world"):
            return
        world = self.world
        leaving = [instance for instance in self.nodes if instance.opened_at is not None]
        world.run(lambda: not any(instance.is_held for instance in leaving))
        world.run_for("70s")
        assert self.aws_hung or not world.kills, "a slow cluster never costs an invocation"
        for instance in leaving:
            record = world.record(instance)
            pods = [pod for pod in world.kube.pods.values() if pod.node == instance.node]
            assert instance.closed_by == "api", "no hook expires"
            assert instance.closed_at <= record.deadline + OVERTIME + 300, "every drain ends"
            self.check_order(instance, record, pods)
            self.check_record(instance, record, pods)
            if self.hook_had_time(instance, record):
                self.check_signals(instance, pods)

    def check_order(self, instance, record, pods):
        half_time = (record.started_at + record.deadline) / 2
        overruled_at = min(self.forced_at.get(instance.id, math.inf), self.teardown_at)
        for pod in [pod for pod in pods if pod.signalled_at is not None]:
            others = self.world.kube.living(instance.node, pod.signalled_at)
            if pod.is_daemon:
                assert all(other.is_daemon for other in others), "no DaemonSet before a workload"
            if pod.how == "deleted" and pod.kind != "session":
                assert pod.offered_at is not None, "an eviction is tried first"
            if pod.how == "deleted" and pod.signalled_at < overruled_at:
                assert self.world.settings.at_deadline == "stop"
                assert pod.signalled_at >= min(half_time, record.deadline - 130) - 10
                assert f"shop/{pod.name}" in record.forced, "the record names what was forced"
            assert pod.kind != "session" or pod.how == "deleted", "a session is never evicted"
            if self.world.settings.max_parallel and pod.kind == "app":
                self.check_turn(instance, record, pod, min(half_time, overruled_at))

    def check_turn(self, instance, record, pod, queue_ends):
        if instance.id in self.spot or pod.signalled_at >= min(queue_ends, record.deadline - 130):
            return
        for older in self.nodes:
            is_busy = older.id not in self.spot and (older.closed_at or 0) > pod.signalled_at
            if is_busy and self.world.record(older).started_at < record.started_at:
                left = self.world.kube.living(older.node, pod.signalled_at)
                assert not any(other.kind == "app" for other in left), "MaxParallel is kept"

    def check_record(self, instance, record, pods):
        signalled = {f"shop/{pod.name}" for pod in pods if pod.signalled_at is not None}
        ended = {f"shop/{pod.name}" for pod in pods if pod.gone_at < instance.off_at}
        assert set(record.forced) <= signalled | ended, "what it says it stopped, it did"
        if record.outcome == "clean":
            assert not self.world.kube.living(instance.node, instance.closed_at)
            for group in self.world.aws.target_groups.values():
                assert group.quiet_at(instance) <= instance.closed_at

    def check_signals(self, instance, pods):
        is_stuck = any(pod.grace == LONG_GRACE for pod in pods)
        for pod in self.world.kube.living(instance.node, instance.off_at):
            # Daemons wait for every workload, and so die with one that outlasts the overtime.
            if not (pod.is_daemon and is_stuck):
                assert pod.signalled_at is not None, f"{pod.name} died unsignalled"
                assert is_stuck, f"{pod.name} lost its grace period"

    def hook_had_time(self, instance, record):
        """An outage is waited out past the deadline, but for no longer than the hold lasts."""
        hold = record.deadline - record.started_at
        down_for, since = 0.0, instance.closed_at
        for start, end in reversed(self.outages):
            if start <= since <= end + 30:
                down_for, since = instance.closed_at - start, start
        return (
            self.world.settings.at_deadline == "stop"
            and instance.id not in self.spot
            and down_for < min(hold, OVERTIME / 2)
        )

    def node(self, number):
        return self.nodes[number % len(self.nodes)]


@pytest.mark.drawn
@pytest.mark.parametrize("one_in", [20, *slow(3)])
def test_drains(one_in):
    """A history takes far longer than another test's example, so there are fewer."""
    fewer = settings(max_examples=settings().max_examples // one_in)
    run_state_machine_as_test(Drains, settings=fewer)
