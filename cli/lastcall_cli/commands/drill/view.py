"""What `lastcall drill` prints."""

from functools import partial

from lastcall.durations import format_duration
from lastcall.settings import Settings
from lastcall.text import counted
from lastcall_cli.doctor.groups import is_managed
from lastcall_cli.drill import traffic
from lastcall_cli.drill.canary import NAMESPACE, PORT, Canary
from lastcall_cli.drill.choice import ChosenNode
from lastcall_cli.drill.report import DrillReport
from lastcall_cli.drill.resources import second_hook
from lastcall_cli.output import say, show_table

# At us-east-1's list prices: an NLB, and a public address in each of three zones.
_NLB_HOUR, _ADDRESSES_HOUR = 0.0225, 3 * 0.005
_COLOURS = {"ok": "green", "failed": "red", "not checked": "magenta"}


def show_intent(
    chosen: ChosenNode, canary: Canary, settings: Settings, *, has_url: bool, gate: bool
) -> None:
    tell, count = partial(say, stderr=True), len(canary.workloads)
    reach = "the VPC" if canary.internal else "the internet"
    tell(f"A drill in cluster {settings.cluster_name} will make, and remove again:", "bold")
    tell(f"  namespace {NAMESPACE}, with pods of {canary.image}")
    for workload in canary.workloads:
        tell(f"    {workload.name}: {workload.about}")
    tell(f"  {count} NLBs, open to {reach} on port {PORT}. They answer with a pod's name.")
    if not gate:
        tell(
            f"  hook {second_hook(settings)} on group {chosen.group.name}, until it has been tried"
        )
    tell(f"It sends {traffic.PER_SECOND} requests a second to each NLB{' and to --url' * has_url}.")
    cost = count * (_NLB_HOUR + _ADDRESSES_HOUR * (not canary.internal))
    takes = f"{15 if canary.has_controller else 20} minutes"  # Its NLBs then drain for 300 s.
    tell(f"That costs about ${cost:.2f}, an hour at list price, and takes about {takes} on AWS.")
    if gate:
        tell(
            f"It cordons {chosen.node.name} and EVICTS its pods, as `kubectl drain` would.", "bold"
        )
    tell(
        f"It TERMINATES {chosen.node.name} ({chosen.instance_id}), with what is on its disks. "
        "Its group launches a replacement.",
        "bold",
    )
    for harm in chosen.harms.values():
        tell(f"  At risk: {harm}", "red")
    if not chosen.harms:
        tell("  Its other pods move, and `lastcall plan` foresees no harm to them.")
    if is_managed(chosen.group) and not (gate or settings.gate):
        tell("  It is of a managed node group, so EKS evicts its pods too.", "yellow")
    if settings.gate and not gate:
        tell("This proves the hook. To prove the gate, drill again with --gate.", "yellow")
    if not canary.has_controller:
        tell("Without the AWS Load Balancer Controller, ip targets are not checked.", "yellow")


def show_report(report: DrillReport) -> None:
    if report["workloads"]:
        say()
        show_table(["WORKLOAD", "REQUESTS", "FAILED", "HOW"], map(_row, report["workloads"]))
        say()
    if report["hold_seconds"] is not None:
        hold, floor = (format_duration(report[key]) for key in ("hold_seconds", "floor_seconds"))
        outcome = report["drain"]["outcome"]
        say(f"Held for {hold}, against a floor of {floor}. The outcome is {outcome}.")
        say()
    for assumption in report["assumptions"] if report["workloads"] else []:
        say(f"{assumption['name']:<20}{assumption['status']}", _COLOURS[assumption["status"]])
        say(f"    {assumption['text']}")
    say()
    for problem in report["problems"]:
        say(problem, "red")
    unchecked = sum(assumption["status"] == "not checked" for assumption in report["assumptions"])
    if not report["passed"]:
        say("The drill failed.", "bold red")
    elif unchecked:
        say(f"No harm was done, but {counted(unchecked, 'assumption')} went unchecked.", "bold")
    else:
        say("The drill passed.", "bold green")


def _row(tally: DrillReport) -> list[object]:
    how = [f"{count} {error}" for error, count in tally["errors"].items()]
    if tally["failed_before"]:
        how.append(f"{tally['failed_before']} more before the termination")
    return [tally["name"], tally["requests"], tally["failed"], ", ".join(how) or "-"]
