"""What `lastcall drill` does, once its flags are read.

It chooses a node, says what it will do, asks, runs the drill and prints the report. Whatever
happens after the user has agreed, it then removes what it has created.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from time import time

from lastcall.aws.journal import Journal
from lastcall.drain.model.record import Drain
from lastcall.durations import format_duration
from lastcall.errors import LastcallError
from lastcall.kube import gate
from lastcall.kube.api_server import served_at
from lastcall.text import counted
from lastcall.type_aliases import Json
from lastcall_cli.commands.drains.follow import Follower
from lastcall_cli.commands.drains.plan import locate
from lastcall_cli.connect import Connection
from lastcall_cli.doctor.groups import is_managed
from lastcall_cli.drill.assumptions import FAILED, NOT_CHECKED, OK, build_report
from lastcall_cli.drill.canary import DESCRIPTIONS, INSTANCE, LOCAL, NAMESPACE, PORT, Canary
from lastcall_cli.drill.choice import ChosenNode, NotDrainedError, choose
from lastcall_cli.drill.measures import (
    REQUESTS_PER_SECOND,
    Measures,
    send_request,
    steady_requests,
)
from lastcall_cli.drill.resources import DrillResources, NamespaceTakenError
from lastcall_cli.drill.termination import Termination
from lastcall_cli.failures import explain
from lastcall_cli.options import Exit
from lastcall_cli.output import confirm, say, show_json, show_table
from lastcall_cli.waiting import defer_signals, pause

_QUIET_SECONDS = 3.0  # Of requests before the termination, and after the instance is gone.
_CLOCK_SKEW = 3600.0  # Between this machine and the function, at most.
# Dollars an hour at us-east-1's list prices: an NLB, and a public address in each of three zones.
_NLB_PRICE = 0.0225
_ADDRESSES_PRICE = 3 * 0.005
_COLOURS = {OK: "green", FAILED: "red", NOT_CHECKED: "magenta"}
_tell = partial(say, stderr=True)


@dataclass
class DrillCommand:
    """One run of `lastcall drill`. Progress goes to stderr, and the report to stdout."""

    connection: Connection
    as_json: bool
    url: str | None  # The user's own service, which gets requests too.
    timeout: float
    tests_gate: bool

    @cached_property
    def _resources(self) -> DrillResources:
        connection = self.connection
        return DrillResources(connection.aws, connection.kube, connection.settings)

    def drill(self, node: str | None, image: str, *, internal: bool, yes: bool) -> Exit:
        """Runs a drill on the named node, or on a harmless one, and cleans up afterwards."""
        self._resources.refuse_leftovers()
        if self.url and (failure := send_request(self.url).error):
            raise LastcallError(
                f"A request to --url failed before the drill began: {failure}. Nothing was changed."
            )
        try:
            chosen = self._choose(node)
        except NotDrainedError as refusal:
            return self._report(Measures(evictions={} if self.tests_gate else None), str(refusal))
        has_controller = served_at(self.connection.kube, "targetgroupbindings.elbv2.k8s.aws")
        canary = Canary(image, [chosen.node, *chosen.others], bool(has_controller), internal)
        self._show_intent(chosen, canary)
        confirm("Go ahead?", yes=yes)
        owns_namespace = True
        with defer_signals():
            try:
                return self._report(self._measure(chosen, canary))
            except NamespaceTakenError:
                owns_namespace = False
                raise
            except LastcallError as error:
                _tell(f"The drill stops: {explain(error)}", "red")  # The clean-up may fail too.
                raise
            finally:
                if owns_namespace:
                    self._remove()

    def clean_up(self) -> Exit:
        """Removes whatever an earlier drill has left behind."""
        removed = self._resources.remove()
        if self.as_json:
            show_json({"cluster": self.connection.settings.cluster_name, "removed": removed})
        else:
            say(f"Removed {' and '.join(removed)}." if removed else "No drill has left anything.")
        return Exit.OK

    def _choose(self, name: str | None) -> ChosenNode:
        connection = self.connection
        kube = connection.kube
        if self.tests_gate and (problem := gate.probe(kube)):
            raise NotDrainedError(
                f"The gate would not hold evictions, because {problem}. No node was touched. "
                "Run `lastcall doctor`."
            )
        named = None if name is None else next(locate(connection, [name]))
        return choose(connection, named)

    def _measure(self, chosen: ChosenNode, canary: Canary) -> Measures:
        """Deploys the canary, and removes the node while requests are sent to the canary."""
        resources = self._resources
        instance_id = chosen.instance_id
        resources.build(canary)
        _tell("Waiting for the test workloads' NLBs. On AWS, that takes about five minutes.")
        balancers = resources.wait_until_it_serves(canary, instance_id)
        # Meanwhile, someone may have begun a session on the node, protected it or removed the hook.
        for key, harm in self._choose(instance_id).harms.items():
            if key not in chosen.harms:
                raise LastcallError(
                    "The node was not terminated, because a new risk came up while the drill was "
                    f"being set up: {harm}. Run the drill again."
                )

        journal = Journal(resources.aws, resources.settings)
        follower = Follower(journal, instance_id, time())
        read_drain = partial(_read_and_show, follower)
        termination = Termination(resources, chosen, balancers, read_drain, self.timeout)
        pods = {balancer.workload: balancer.pod for balancer in balancers}
        urls = {balancer.workload: balancer.url for balancer in balancers}
        if self.url:
            urls["url"] = self.url
        measures = termination.measures
        measures.local_pod = pods[LOCAL]
        with steady_requests(urls) as measures.answers:
            pause(_QUIET_SECONDS)
            if self.tests_gate:
                _tell(f"Evicting the pods of {chosen.node.name}, and then terminating it.")
                since = time() - _CLOCK_SKEW
                earlier = _drain_starts(journal, instance_id, since)
                if termination.evict_and_terminate(f"{NAMESPACE}/{pods[INSTANCE]}"):
                    measures.records = len(_drain_starts(journal, instance_id, since) - earlier)
            else:
                _tell(f"Terminating {instance_id}.")
                termination.terminate()
            pause(_QUIET_SECONDS)
        return measures

    def _remove(self) -> None:
        with suppress(OSError):  # The terminal may be gone.
            _tell(f"Removing namespace {NAMESPACE} and its load balancers.")
        try:
            self._resources.remove()
        except BaseException:
            _tell(
                "The drill could not remove everything that it created, and its NLBs cost money. "
                f"Run: lastcall drill --clean-up{self.connection.flag}",
                "red",
            )
            raise

    def _show_intent(self, chosen: ChosenNode, canary: Canary) -> None:
        """Says what the drill will create and terminate, what that costs, and what is at risk."""
        settings = self.connection.settings
        node = chosen.node.name
        count = len(canary.workloads)
        reach = "the VPC" if canary.internal else "the internet"
        _tell(f"A drill in cluster {settings.cluster_name} will create, and remove again:", "bold")
        _tell(f"  namespace {NAMESPACE}, with pods of {canary.image}")
        for workload in canary.workloads:
            _tell(f"    {workload}: {DESCRIPTIONS[workload]}")
        _tell(f"  {count} NLBs, open to {reach} on port {PORT}. They answer with a pod's name.")
        if not self.tests_gate:
            _tell(
                f"  lifecycle hook {self._resources.second_hook} on group {chosen.group.name}, "
                "for a few seconds"
            )
        also = " and to --url" if self.url else ""
        _tell(f"It sends {REQUESTS_PER_SECOND} requests a second to each NLB{also}.")
        cost = count * (_NLB_PRICE if canary.internal else _NLB_PRICE + _ADDRESSES_PRICE)
        minutes = 15 if canary.has_controller else 20  # Without it, the NLBs drain for 300 s.
        _tell(
            f"The NLBs cost about ${cost:.2f}, which is one hour at list price. "
            f"On AWS, the drill takes about {minutes} minutes."
        )
        if self.tests_gate:
            _tell(f"It cordons {node} and EVICTS its pods, as `kubectl drain` would.", "bold")
        _tell(
            f"It TERMINATES {node} ({chosen.instance_id}), and the data on its disks is lost. "
            "Its Auto Scaling group launches a replacement.",
            "bold",
        )
        for harm in chosen.harms.values():
            _tell(f"  At risk: {harm}", "red")
        if not chosen.harms:
            _tell("  The node's other pods move, and `lastcall plan` foresees no harm to them.")
        if settings.gate and not self.tests_gate:
            _tell("This tests the lifecycle hook. To test the gate, drill with --gate.", "yellow")
        elif is_managed(chosen.group) and not self.tests_gate:
            _tell("  The node is in a managed node group, so EKS evicts its pods too.", "yellow")
        if not canary.has_controller:
            _tell("Without the AWS Load Balancer Controller, ip targets are not checked.", "yellow")

    def _report(self, measures: Measures, refusal: str = "") -> Exit:
        report = build_report(measures, self.connection.settings, refusal)
        if self.as_json:
            show_json(report)
        else:
            _show_report(report)
        return Exit.OK if report["passed"] else Exit.NO


def _drain_starts(journal: Journal, instance_id: str, since: float) -> set[float]:
    """When each recent drain of the instance began.

    This is a set, because a drain that is just ending can be read both as open and as finished.
    """
    recent = takewhile(lambda drain: drain.started_at >= since, journal.read_finished())
    drains = [*journal.read_open().drains, *recent]
    return {drain.started_at for drain in drains if drain.instance_id == instance_id}


def _read_and_show(follower: Follower) -> Drain | None:
    """Reads the drain's journal record, and prints what is new in its timeline."""
    drain = follower.read()
    for entry in follower.take_news():
        if entry.reason not in ("", "Command"):
            _tell(f"  {entry.text}", "dim")
    return drain


def _show_report(report: Json) -> None:
    assumptions = report["assumptions"]
    if report["workloads"]:
        say()
        show_table(["WORKLOAD", "REQUESTS", "FAILED", "HOW"], map(_row, report["workloads"]))
        say()
        if report["hold_seconds"] is not None:
            say(
                f"lastcall held the node for {format_duration(report['hold_seconds'])}. The "
                f"shortest safe hold, or floor, is {format_duration(report['floor_seconds'])}. "
                f"The outcome is {report['drain']['outcome']}."
            )
            say()
        for assumption in assumptions:
            say(f"{assumption['name']:<20}{assumption['status']}", _COLOURS[assumption["status"]])
            say(f"    {assumption['text']}")
    say()
    for problem in report["problems"]:
        say(problem, "red")
    if not report["passed"]:
        say("The drill failed.", "bold red")
    elif unchecked := sum(assumption["status"] == NOT_CHECKED for assumption in assumptions):
        say(f"No harm was done, but {counted(unchecked, 'assumption')} went unchecked.", "bold")
    else:
        say("The drill passed.", "bold green")


def _row(workload: Json) -> list[object]:
    how = [f"{count} {error}" for error, count in workload["errors"].items()]
    if workload["failed_before"]:
        how.append(f"{workload['failed_before']} more before the termination")
    return [workload["name"], workload["requests"], workload["failed"], ", ".join(how) or "-"]
