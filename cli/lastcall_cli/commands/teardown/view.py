"""Shows a teardown's plan, and the report of a cluster's AWS resources, as text and as JSON."""

from dataclasses import dataclass
from functools import partial

from lastcall.clock import format_time
from lastcall.drain.model.observed import Pod
from lastcall.drain.model.teardown_marker import Step
from lastcall.drain.pods.verdicts import Action
from lastcall.type_aliases import Json
from lastcall_cli.output import plain, say, show_table
from lastcall_cli.teardown.context import summary, titles
from lastcall_cli.teardown.leftovers import Fate, LeftoverResource
from lastcall_cli.teardown.steps import TeardownPlan
from lastcall_cli.teardown.workloads import sessions_among, sessions_end_by

_STEPS = {
    Step.DENY: "Refuse new load balancers and volumes",
    Step.NOTIFY: "Announce the teardown, and wait for pods that asked for time to clean up",
    Step.RELEASE: "Delete the objects that own load balancers, and confirm in AWS",
    Step.WORKLOADS: "Stop the workloads in waves",
    Step.CONTROLLERS: "Let the controllers finish: volumes, DNS records and NodePools",
    Step.REPORT: "List what is left in AWS",
}
_STYLES = {Fate.LEAKED: "bold red", Fate.WITH_CLUSTER: "dim"}
_COMMAND_HEADINGS = {
    Fate.LEAKED: "To remove the leaks that nothing uses, run these in order:",
    Fate.KEPT: "To remove the DNS records that external-dns will not delete, run:",
}


@dataclass(frozen=True)
class ResourceReport:
    """A cluster's AWS resources with their fates, ready to be printed."""

    leftovers: list[LeftoverResource]
    aws_flags: list[str]  # For the commands that delete resources.
    not_checked: list[str]

    def with_fate(self, fate: Fate) -> list[LeftoverResource]:
        """The resources that have this fate."""
        return [leftover for leftover in self.leftovers if leftover.fate is fate]

    def to_json(self) -> Json:
        """The report's keys in the output of `-o json`."""
        resources = [
            {
                "kind": leftover.resource.kind,
                "id": leftover.resource.id,
                "name": leftover.resource.name,
                "fate": leftover.fate,
                "reason": leftover.reason,
                "command": leftover.command(self.aws_flags),
            }
            for leftover in self.leftovers
        ]
        leaks = len(self.with_fate(Fate.LEAKED))
        return {"leaks": leaks, "resources": resources, "not_checked": self.not_checked}

    def show(self, leak_word: str, *, with_commands: bool = True) -> None:
        """Prints a table of the resources, the commands that delete them, and the totals.

        `leak_word` is what a leak is called: "leaked", or "would leak" for a cluster that lives on.
        """
        words = {
            Fate.LEAKED: leak_word,
            Fate.KEPT: "kept",
            Fate.WITH_CLUSTER: "with the cluster",
            Fate.BLOCKS_VPC: "blocking the VPC",
        }
        rows = []
        for leftover in self.leftovers:
            resource = leftover.resource
            word = plain(words[leftover.fate], _STYLES.get(leftover.fate, "yellow"))
            name = resource.name if ":" in resource.id else resource.id  # An ARN is too long.
            rows.append((word, resource.kind, name, leftover.reason))
        if rows:
            show_table(["", "kind", "resource", "why"], rows)
        if with_commands:
            self._show_commands()
        say()
        for note in self.not_checked:
            say(note, "yellow")
        if not self.with_fate(Fate.BLOCKS_VPC):
            del words[Fate.BLOCKS_VPC]
        totals = (f"{len(self.with_fate(fate))} {word}" for fate, word in words.items())
        say(f"{', '.join(totals)}.", "bold")

    def _show_commands(self) -> None:
        for fate, heading in _COMMAND_HEADINGS.items():
            commands = (leftover.command(self.aws_flags) for leftover in self.with_fate(fate))
            if unique := dict.fromkeys(filter(None, commands)):
                say()
                say(heading)
                for command in unique:
                    say(f"  {command}")


def step_line(step: Step) -> str:
    """The heading of a teardown step, with its number and what it does."""
    return f"[{list(Step).index(step) + 1}/{len(Step)}] {step}: {_STEPS[step]}"


def plan_json(plan: TeardownPlan) -> Json:
    """The plan's keys in the output of `-o json`."""
    claims = titles(plan.claims) if plan.marker.delete_volumes else []
    return {
        "resumes": plan.resumes,
        "deadline": format_time(plan.marker.deadline),
        "awaits": plan.awaits,
        "deletes": plan.balancer_owners + claims + plan.node_pools,
        "blockers": plan.blockers,
        "pods": [
            {"pod": entry.pod.title, "action": entry.verdict.action, "reason": entry.verdict.reason}
            for entry in plan.pods
        ],
    }


def show_plan(plan: TeardownPlan, *, stderr: bool) -> None:
    """Prints each step of a teardown, with the objects that it would wait for, stop or delete."""

    def pods(action: Action) -> list[Pod]:
        return [entry.pod for entry in plan.pods if entry.verdict.action is action]

    show = partial(say, stderr=stderr)
    marker = plan.marker
    sessions = sessions_among(plan.pods)
    claims_verb = "DELETE, with their data" if marker.delete_volumes else "keep claims"
    details = {
        Step.NOTIFY: {f"wait until {format_time(marker.acknowledge_by)}": plan.awaits},
        Step.RELEASE: {
            "wait for sessions": [
                entry.pod.title for entry in sessions if not entry.verdict.is_work
            ],
            "wait for Jobs": [entry.pod.title for entry in sessions if entry.verdict.is_work],
            "delete": plan.balancer_owners,
        },
        Step.WORKLOADS: {
            "stop": titles(pods(Action.EVICT)),
            "wait for": [pod.title for pod in pods(Action.WAIT) if pod.is_daemon],
        },
        Step.CONTROLLERS: {
            claims_verb: [claim.key for claim in plan.claims],
            "delete, with their nodes": plan.node_pools,
            "leave running": titles(pods(Action.SKIP)),
        },
    }
    state = "is under way, and would go on" if plan.resumes else "would go"
    deadline = format_time(marker.deadline)
    show(f"The teardown of cluster {marker.cluster} {state} like this, by {deadline}:", "bold")
    for step in Step:
        show(step_line(step))
        for verb, names in details.get(step, {}).items():
            if names:
                show(f"      {verb} ({len(names)}): {summary(names, 10)}")
    if sessions:
        until = format_time(sessions_end_by(marker))
        show(f"Nothing is deleted until the sessions and Jobs have ended, or until {until}.")
    for blocker in plan.blockers:
        show(f"The teardown would stop after step 3: {blocker}", "yellow")
