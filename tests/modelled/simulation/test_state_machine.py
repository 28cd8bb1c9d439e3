"""Random histories of a few drains, drawn by Hypothesis and played against the real function."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from lastcall.drain.model.teardown_marker import Marker, Step
from lastcall_sandbox.cluster.controller import AUTOSCALER_TAINT
from lastcall_sandbox.cluster.kubelet import SHUTDOWN
from tests.modelled.simulation.simulation import POD_KINDS, Simulation
from tests.support.cases import slow
from tests.support.events import HEALTH_TYPE, REBALANCE_TYPE

MINUTE = 60


def any_of(*values):
    return st.sampled_from(values)


class History(RuleBasedStateMachine):
    """What every history has: a world, cold starts, and a judgement at the end."""

    def __init__(self):
        super().__init__()
        self.world = None
        self._exits = ExitStack()

    def create_world(self, **values):
        self.world = self._exits.enter_context(Simulation(**values))
        self.world.set_budgets(allow=False)
        return self.world

    @rule()
    def the_function_starts_cold(self):
        self.world.cold_start()

    def teardown(self):
        with self._exits:
            if self.world:
                self.finish_and_check()

    def finish_and_check(self):
        raise NotImplementedError


OVERTIME = 30 * MINUTE
LONG_GRACE = 6000  # More than the overtime, so that nothing can wait for it.
# Each pod's kind, its grace period, and the share of that which it needs to stop.
PODS = st.lists(
    st.tuples(
        any_of("budgeted", "session", *POD_KINDS), any_of(0, 30, 200, LONG_GRACE), st.floats(0, 1)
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


class HookDrains(History):
    """Drains under a hook, while AWS and Kubernetes fail.

    Each drain ends, stops its pods in order, and has a true record.
    """

    @initialize(
        nodes=st.lists(PODS, min_size=1, max_size=3),
        delay=any_of(None, 0, 40, 300),
        max_hold=any_of("45s", "10m", "40m"),
        at_deadline=any_of("stop", "stop", "abandon"),
        order=any_of("overlap", "strict"),
        watch_only=any_of("false", "true"),
        max_parallel=any_of("", "1"),
    )
    def start(self, nodes, delay, **values):
        world = self.create_world(max_overtime=f"{OVERTIME}s", **values)
        self.nodes = [world.add_node() for _ in nodes]
        for instance, pods in zip(self.nodes, nodes, strict=True):
            for kind, grace, share in pods:
                world.add_pod(instance, kind, grace, grace * share)
        staying = world.add_node()
        self.groups = []
        if delay is not None:
            self.groups.append(world.add_target_group([*self.nodes, staying], delay, "nlb"))
        self.aws_hung = False
        self.outages = []  # The start and end of each outage of the API server.
        self.forced_at = {}  # By instance id.
        self.spot = set()  # The ids of the instances that got a Spot warning.
        self.teardown_at = math.inf
        world.terminate(self.nodes[0])
        world.run_for(1)

    @rule(span=any_of(0.5, 5, 45, 400))
    def time_passes(self, span):
        self.world.run_for(span)

    @rule()
    def the_other_nodes_leave(self):
        for instance in self.nodes:
            if instance.opened_at is None:
                self.world.terminate(instance)

    @rule()
    def the_budgets_change(self):
        self.world.set_budgets(allow=not self.world.budgets_allow)

    @rule(span=any_of(20, 46, 400), hangs=st.booleans())
    def the_api_server_is_away(self, span, hangs):
        transport = self.world.transport
        started_at = self.world.now
        usual = transport.latency
        transport.is_down = not hangs
        transport.latency = lambda method, path: math.inf
        self.world.run_for(span)
        transport.is_down = False
        transport.latency = usual
        self.outages.append((started_at, self.world.now))

    @rule(reads=any_of(0, 0.5, 2, 4.7), writes=any_of(0, 2, 10))
    def the_api_server_changes_speed(self, reads, writes):
        self.world.transport.latency = lambda method, path: reads if method == "GET" else writes

    @rule(resource=any_of("services", "volumeattachments", "lastcall-teardown", "events"))
    def one_resource_hangs(self, resource):
        usual = self.world.transport.latency
        self.world.transport.latency = lambda method, path: (
            math.inf if path.endswith(resource) else usual(method, path)
        )

    @rule(
        calls=any_of(*MINOR_CALLS, "dynamodb:*", "dynamodb:put*", "autoscaling:*"),
        kind=any_of("error", "deny", "throttle", "hang"),
        span=any_of(5, 46, 120),
    )
    def aws_fails_for_a_while(self, calls, kind, span):
        lasting = self.world.aws.faults
        self.break_aws(calls, kind)
        self.world.run_for(span)
        self.world.aws.faults = lasting

    @rule(calls=any_of(*MINOR_CALLS), kind=any_of("error", "deny", "hang"))
    def aws_fails_for_good(self, calls, kind):
        self.break_aws(calls, kind)

    @rule()
    def a_session_ends(self):
        running = (pod for pod in self.world.pods.values() if pod.gone_at == math.inf)
        if session := next((pod for pod in running if pod.kind == "session" and not pod.how), None):
            self.world.end_pod(session)

    @rule()
    def a_controller_deregisters(self):
        for group in self.groups:
            for instance in filter(self.world.is_labelled, self.nodes):
                group.deregister(instance)

    @rule(number=NODE)
    def a_spot_warning_comes(self, number):
        if (instance := self.node(number)).is_held:
            self.spot.add(instance.id)
            self.world.interrupt(instance)

    @rule(number=NODE)
    def an_operator_forces(self, number):
        self.forced_at.setdefault(self.node(number).id, self.world.now)
        self.world.command("force", self.node(number))

    @rule(age=any_of(0, 30 * 86400))
    def a_teardown_marker_appears(self, age):
        then = self.world.now - age
        marker = Marker("prod", "a1", Step.NOTIFY, then, then + 60, then + 1800)
        self.world.set_teardown_marker(marker.to_data())
        if not age:
            self.teardown_at = min(self.teardown_at, self.world.now)

    def finish_and_check(self):
        world = self.world
        leaving = [instance for instance in self.nodes if instance.opened_at is not None]
        world.run(lambda: not any(instance.is_held for instance in leaving))
        world.run_for("70s")
        assert self.aws_hung or not world.kills, "a slow cluster never costs an invocation"
        for instance in leaving:
            record = world.record(instance)
            assert instance.closed_by == "api", "no hook expires"
            assert instance.closed_at <= record.deadline + OVERTIME + 300, "every drain ends"
            self.check_order(instance, record)
            self.check_record(instance, record)
            if self.hook_had_time(instance, record):
                self.check_signals(instance)

    def check_order(self, instance, record):
        half_time = (record.started_at + record.deadline) / 2
        overruled_at = min(self.forced_at.get(instance.id, math.inf), self.teardown_at)
        for pod in [pod for pod in self.world.pods_on(instance) if pod.signalled_at is not None]:
            others = self.world.living(instance, pod.signalled_at)
            if pod.is_daemon:
                assert all(other.is_daemon for other in others), "no DaemonSet before a workload"
            if pod.how == "deleted" and pod.kind != "session":
                assert pod.offered_at is not None, "an eviction is tried first"
            if pod.how == "deleted" and pod.signalled_at < overruled_at:
                assert self.world.settings.at_deadline == "stop"
                assert pod.signalled_at >= min(half_time, record.deadline - 130) - 10
                assert f"shop/{pod.name}" in record.forced, "the record names what was forced"
            if pod.kind == "session":
                assert pod.how == "deleted", "a session is never evicted"
            if self.world.settings.max_parallel and pod.kind == "app":
                self.check_turn(instance, record, pod, min(half_time, overruled_at))

    def check_turn(self, instance, record, pod, queue_ends):
        if instance.id in self.spot or pod.signalled_at >= min(queue_ends, record.deadline - 130):
            return
        for older in self.nodes:
            is_busy = older.id not in self.spot and (older.closed_at or 0) > pod.signalled_at
            if is_busy and self.world.record(older).started_at < record.started_at:
                left = self.world.living(older, pod.signalled_at)
                assert not any(other.kind == "app" for other in left), "MaxParallel is kept"

    def check_record(self, instance, record):
        pods = self.world.pods_on(instance)
        signalled = {f"shop/{pod.name}" for pod in pods if pod.signalled_at is not None}
        ended = {f"shop/{pod.name}" for pod in pods if pod.gone_at < instance.off_at}
        assert set(record.forced) <= signalled | ended, "each pod recorded as forced was stopped"
        if record.outcome == "clean":
            assert not self.world.living(instance, instance.closed_at)
            for group in self.groups:
                assert group.quiet_at(instance) <= instance.closed_at

    def check_signals(self, instance):
        is_stuck = any(pod.grace == LONG_GRACE for pod in self.world.pods_on(instance))
        for pod in self.world.living(instance, instance.off_at):
            # Daemons wait for every workload, and so die with a pod that outlasts the overtime.
            if not (pod.is_daemon and is_stuck):
                assert pod.signalled_at is not None, f"{pod.name} died unsignalled"
                assert is_stuck, f"{pod.name} lost its grace period"

    def hook_had_time(self, instance, record):
        """Whether lastcall could have stopped every pod.

        It waits out an outage past the deadline, but for no longer than the hold lasts.
        """
        hold = record.deadline - record.started_at
        down_since = instance.closed_at
        for start, end in reversed(self.outages):
            if start <= down_since <= end + 30:
                down_since = start
        return (
            self.world.settings.at_deadline == "stop"
            and instance.id not in self.spot
            and instance.closed_at - down_since < min(hold, OVERTIME / 2)
        )

    def break_aws(self, calls, kind):
        self.world.aws.faults = {calls: kind}
        self.aws_hung = self.aws_hung or kind == "hang"

    def node(self, number):
        return self.nodes[number % len(self.nodes)]


HOLD = 90 * MINUTE
JOB_WAIT = 15 * MINUTE
# lastcall notices within this time that a cause has gone: a tick, after the longest outage below.
NOTICES_WITHIN = 5 * MINUTE
EARLY_PODS = st.lists(
    any_of("session", "job", "single", "budgeted", "app", "edge", "daemon"),
    min_size=1,
    max_size=5,
    unique=True,
)
EARLY_NODE = any_of(0, 0, 0, 1)
DELIVERY = any_of("once", "twice", "late", "lost")
SPAN = any_of(400, 20 * MINUTE, 70, 45 * MINUTE, 30, 1)
# Each rule that gives a node a cause to drain takes such a wait. Hypothesis leaves out whole rules
# at random, so most histories would otherwise let no time pass while there is a cause.
WAIT = SPAN | st.just(0)


@dataclass
class Need:
    """A period in which a node must be emptied, with the earliest time to stop each kind of pod."""

    node: str
    singles_from: float
    jobs_from: float
    others_from: float
    until: float = math.inf
    is_maintenance: bool = False

    def excuses(self, kind, at):
        earliest = {"single": self.singles_from, "job": self.jobs_from}.get(kind, self.others_from)
        return earliest <= at <= self.until + NOTICES_WITHIN


class EarlyDrains(History):
    """Drains that begin before any hook.

    Nothing is harmed before it must be, and a node that stays ends as it began.
    """

    @initialize(
        pods=st.tuples(EARLY_PODS, EARLY_PODS),
        has_spare_node=any_of(True, True, False),
        delay=any_of(0, 300),
    )
    def start(self, pods, has_spare_node, delay):
        world = self.create_world(max_hold=f"{HOLD}s", on_rebalance="drain")
        self.nodes = [world.add_node(), world.add_node()]
        for instance, kinds in zip(self.nodes, pods, strict=True):
            for kind in kinds:
                world.add_pod(instance, kind)
        self.members = list(self.nodes)
        if has_spare_node:
            self.members.append(world.add_node())
        self.group = world.add_target_group(self.members, delay)
        self.needs = []
        self.windows = {}  # By instance id: when its maintenance starts.
        self.kept = {}  # By instance id: the Need of an operator's `drain --keep`.
        self.late_events = []
        self.lost_power = set()  # Ids of instances, and names of pods.

    @rule(span=SPAN)
    def time_passes(self, span):
        for _ in range(math.ceil(span / MINUTE)):
            self.world.run_for(min(span, MINUTE))
            self.check_a_target_is_left()
            self.check_windows()

    @rule(
        numbers=any_of([0], [0], [1], [0, 1]),
        code=any_of("instance-stop", "system-reboot"),
        starts_in=any_of(30 * MINUTE, 80 * MINUTE, 10 * HOLD),
        delivery=DELIVERY,
        wait=WAIT,
    )
    def maintenance_is_scheduled_or_moved(self, numbers, code, starts_in, delivery, wait):
        start = self.world.now + starts_in
        for instance in self.staying(*numbers):
            self.end_window(instance)
            times = {"NotBefore": start, "NotAfter": start + 2 * HOLD}
            event = {key: datetime.fromtimestamp(at, UTC) for key, at in times.items()}
            instance.events = {code: event | {"Code": code, "InstanceEventId": code}}
            last_moment = start - 7 * MINUTE
            self.needs.append(
                Need(
                    instance.node,
                    start - 17 * MINUTE,
                    last_moment,
                    last_moment,
                    is_maintenance=True,
                )
            )
            self.windows[instance.id] = start
            self.send_health_event(instance, "upcoming", delivery)
        self.time_passes(wait)

    @rule(number=EARLY_NODE, delivery=DELIVERY)
    def maintenance_is_cancelled(self, number, delivery):
        self.end_window(self.nodes[number])
        self.send_health_event(self.nodes[number], "closed", delivery)

    @rule(number=EARLY_NODE, delivery=DELIVERY, wait=WAIT)
    def a_rebalance_is_recommended(self, number, delivery, wait):
        self.deliver("aws.ec2", REBALANCE_TYPE, {"instance-id": self.nodes[number].id}, delivery)
        self.time_passes(wait)

    @rule()
    def late_events_come(self):
        self.world.aws.queue += reversed(self.late_events)
        self.late_events = []

    @rule(number=EARLY_NODE, has_taint=any_of(True, False), wait=WAIT)
    def the_autoscaler_decides(self, number, has_taint, wait):
        instance = self.nodes[number]
        if not instance.is_stopped:
            taints = self.world.cluster.node(instance.node)["spec"].get("taints", [])
            taints = [taint for taint in taints if taint["key"] != AUTOSCALER_TAINT]
            if has_taint:
                taints.append({"key": AUTOSCALER_TAINT, "effect": "NoSchedule"})
            patch = {"spec": {"taints": taints}}
            self.world.admin.request("PATCH", f"/api/v1/nodes/{instance.node}", patch)
        self.time_passes(wait)

    @rule(number=EARLY_NODE, wait=WAIT)
    def an_operator_keeps_a_node(self, number, wait):
        for instance in self.staying(number):
            self.kept.setdefault(instance.id, self.add_need_from_now(instance))
            self.command("keep", instance)
        self.time_passes(wait)

    @rule(number=EARLY_NODE)
    def an_operator_reopens_a_node(self, number):
        for instance in self.staying(number):
            self.command("reopen", instance)
            record = self.world.record(instance)
            if not record or not record.causes:
                self.windows.pop(instance.id, None)
                if need := self.kept.pop(instance.id, None):
                    need.until = self.world.now

    @rule(number=EARLY_NODE)
    def an_operator_extends_a_kept_node(self, number):
        instance = self.nodes[number]
        if instance.id in self.kept and self.staying(number) and not instance.events:
            self.world.run_for(NOTICES_WITHIN)
            self.command("extend", instance, HOLD)
            self.kept[instance.id].others_from += HOLD

    @rule(number=EARLY_NODE, is_spot=st.booleans())
    def the_instance_leaves(self, number, is_spot):
        for instance in self.staying(number):
            need = self.add_need_from_now(instance)
            self.windows.pop(instance.id, None)
            if is_spot and not instance.is_stopped:
                need.jobs_from = need.others_from = need.singles_from
                self.world.interrupt(instance)
            else:
                if kept := self.kept.get(instance.id):
                    need.others_from = max(need.others_from, kept.others_from)
                self.world.terminate(instance)

    @rule(number=EARLY_NODE)
    def the_instance_is_stopped_or_started(self, number):
        for instance in self.staying(number):
            instance.is_stopped = not instance.is_stopped
            if instance.is_stopped:
                self.lose_pods(instance)
                self.end_window(instance)
                self.world.cluster.forget(instance.node)
            else:
                self.world.cluster.join(instance.node, instance.id)

    @rule(number=EARLY_NODE, kind=any_of("app", "job", "session"))
    def a_pod_comes_to_an_open_node(self, number, kind):
        for instance in self.staying(number):
            is_open = not instance.is_stopped and not self.world.is_cordoned(instance)
            if is_open and instance.id not in self.kept:
                self.world.add_pod(instance, kind)

    @rule(calls=any_of("ec2:*", "dynamodb:*", "elb*:*"), span=any_of(20, 100))
    def aws_fails_for_a_while(self, calls, span):
        self.world.aws.faults = {calls: "error"}
        self.world.run_for(span)
        self.world.aws.faults = {}
        self.world.run_for(70)

    def finish_and_check(self):
        """Takes every cause away, and lets the drains end."""
        world = self.world
        for number, instance in enumerate(self.nodes):
            self.end_window(instance)
            self.the_autoscaler_decides(number, has_taint=False, wait=0)
            if instance.is_stopped:
                self.the_instance_is_stopped_or_started(number)
        self.late_events_come()
        world.run_for("3m")
        for number, instance in enumerate(self.nodes):
            if instance.id in self.kept:
                self.an_operator_reopens_a_node(number)
        world.run(lambda: all(drain.released_at for drain in world.drains()), "24h")
        world.run_for("3m")
        for instance in self.nodes:
            for pod in world.pods_on(instance):
                self.check_pod(instance, pod)
        for instance in self.staying(0, 1):
            self.check_as_it_began(instance)

    def check_pod(self, instance, pod):
        is_harmed = pod.kind in ("session", "job", "single") or pod.how == "deleted"
        if pod.kind == "budgeted" and pod.how and self.had_no_node_left(pod.signalled_at):
            is_harmed = False  # Its PodDisruptionBudget could never be met again.
        if pod.signalled_at is not None and is_harmed:
            needs = [need for need in self.needs if need.node == pod.node]
            is_excused = any(need.excuses(pod.kind, pod.signalled_at) for need in needs)
            assert is_excused, f"{pod.name} was stopped before it had to be"
        if instance.opened_at is not None and pod.name not in self.lost_power:
            assert pod.gone_at <= instance.closed_at, f"{pod.name} died with its instance"

    def had_no_node_left(self, at):
        leaving_at = [min(member.opened_at or math.inf, member.off_at) for member in self.members]
        return max(leaving_at) <= at

    def check_a_target_is_left(self):
        """Unless a node must go or has been off, lastcall leaves the target group a target."""
        is_needed = any(need.excuses("single", self.world.now) for need in self.needs)
        if not (is_needed or self.lost_power):
            assert any(map(self.group.is_registered, self.members)), "no target is left"

    def check_windows(self):
        """Carries out the maintenance that is due, which must find its node empty."""
        for instance in self.nodes:
            if self.world.now >= self.windows.get(instance.id, math.inf):
                pods = self.world.living(instance, self.world.now)
                assert not pods, f"{pods} run into the window"
                self.lose_pods(instance)
                self.end_window(instance)
                self.world.cluster.reboot(instance.node)

    def check_as_it_began(self, instance):
        node = self.world.cluster.node(instance.node)
        assert node["metadata"]["labels"] == {"kubernetes.io/hostname": instance.node}
        assert "annotations" not in node["metadata"]
        assert set(node["spec"]) == {"providerID"}
        assert self.group.is_registered(instance), "the node is back in its target group"
        for pod in self.world.living(instance, self.world.now):
            assert set(pod.life.pod["metadata"]["annotations"]) == {SHUTDOWN}

    def staying(self, *numbers):
        """Returns those of the numbered instances that have had no hook and no Spot warning."""
        return [
            instance
            for instance in (self.nodes[number] for number in numbers)
            if instance.opened_at is None and instance.off_at == math.inf
        ]

    def add_need_from_now(self, instance):
        now = self.world.now
        self.needs.append(Need(instance.node, now, now + JOB_WAIT, now + HOLD - 2 * MINUTE))
        return self.needs[-1]

    def end_window(self, instance):
        instance.events = {}
        self.windows.pop(instance.id, None)
        for need in self.needs:
            if need.node == instance.node and need.is_maintenance:
                need.until = min(need.until, self.world.now)

    def lose_pods(self, instance):
        self.lost_power.add(instance.id)
        for pod in self.world.living(instance, self.world.now):
            self.world.end_pod(pod)
            self.lost_power.add(pod.name)

    def command(self, verb, instance, span=0):
        self.world.command(verb, instance, span)
        self.world.run_for(5)

    def send_health_event(self, instance, status, delivery):
        detail = {"service": "EC2", "eventTypeCategory": "scheduledChange", "statusCode": status}
        detail["affectedEntities"] = [{"entityValue": instance.id}]
        self.deliver("aws.health", HEALTH_TYPE, detail, delivery)

    def deliver(self, source, kind, detail, delivery):
        self.world.publish(source, kind, detail)
        message = self.world.aws.queue.pop()
        if delivery in ("once", "twice"):
            self.world.aws.queue.append(message)
        if delivery in ("late", "twice"):
            self.late_events.append(message)


def play(machine, part, one_in, steps):
    """Plays one history for every `one_in` examples of another test, because it takes far longer.

    Each part draws other histories, so that the parts can run side by side.
    """

    def create():
        return machine()

    fewer = settings(max_examples=settings().max_examples // one_in, stateful_step_count=steps)
    if fewer.derandomize:
        seed(part)(create)
        # Shrinking a history outlasts a test's timeout, so only the profile `long` does that.
        fewer = settings(fewer, phases=[Phase.generate])
    run_state_machine_as_test(create, settings=fewer)


@pytest.mark.drawn
@pytest.mark.parametrize("part", [1, *slow(*range(2, 9))])
def test_a_hooks_drain_ends_in_order_with_a_true_record(part):
    play(HookDrains, part, one_in=20, steps=50)


@pytest.mark.drawn
@pytest.mark.parametrize("part", [1, *slow(*range(2, 21))])
def test_nothing_is_harmed_before_it_must_be_and_a_node_that_stays_ends_as_it_began(part):
    play(EarlyDrains, part, one_in=15, steps=12)
