"""Plans and reports, as text and as JSON."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lastcall.clock import format_time
from lastcall.drain.model.teardown_marker import Step
from lastcall.drain.pods.verdicts import Action
from lastcall_cli.aws.tagged_resources import Kind
from lastcall_cli.output import plain, say, show_table
from lastcall_cli.teardown.context import summary
from lastcall_cli.teardown.leftovers import Fate, LeftoverResource
from lastcall_cli.teardown.notify import awaited
from lastcall_cli.teardown.protection import protection_notes
from lastcall_cli.teardown.sessions import sessions_among, sessions_end_by
from lastcall_cli.teardown.steps import TeardownPreview

FORMAT = 1

_STEPS = {
    Step.DENY: "Refuse new load balancers and volumes",
    Step.NOTIFY: "Publish the marker, and wait for registered pods",
    Step.RELEASE: "Delete the owners of load balancers, and confirm in AWS",
    Step.WORKLOADS: "Stop the workloads in waves",
    Step.CONTROLLERS: "Let the controllers finish: volumes, DNS records and NodePools",
    Step.REPORT: "List what is left in AWS",
}
_STYLES = {
    Fate.LEAKED: "bold red",
    Fate.KEPT: "yellow",
    Fate.WITH_CLUSTER: "dim",
    Fate.BLOCKS_VPC: "yellow",
}


@dataclass(frozen=True)
class ResourceReport:
    leftovers: Sequence[LeftoverResource]
    aws_flags: Sequence[str]
    not_checked: Sequence[str]

    @property
    def leaks(self) -> int:
        return sum(leftover.fate is Fate.LEAKED for leftover in self.leftovers)

    @property
    def keeps_volumes(self) -> bool:
        kept = (leftover.resource for leftover in self.leftovers if leftover.fate is Fate.KEPT)
        return any(resource.kind is Kind.VOLUME for resource in kept)

    def to_json(self) -> dict[str, Any]:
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
        return {"leaks": self.leaks, "resources": resources, "not_checked": list(self.not_checked)}

    def show(self, *, foreseen: bool = False, live: bool = False) -> None:
        """Prints the resources, and the commands that remove them.

        With `foreseen` or `live`, a leak is one that would happen. `foreseen` also gives no
        commands.
        """
        words = {
            Fate.LEAKED: "would leak" if foreseen or live else "leaked",
            Fate.KEPT: "kept",
            Fate.WITH_CLUSTER: "with the cluster",
            Fate.BLOCKS_VPC: "blocking the VPC",
        }
        rows = [
            (
                plain(words[leftover.fate], _STYLES[leftover.fate]),
                leftover.resource.kind,
                name,
                leftover.reason,
            )
            for leftover in self.leftovers
            for name in [
                leftover.resource.name if ":" in leftover.resource.id else leftover.resource.id
            ]
        ]
        if rows:
            show_table(["", "kind", "resource", "why"], rows)
        if not foreseen:
            self._show_commands(Fate.LEAKED, "the leaks that nothing uses, in this order")
            self._show_commands(Fate.KEPT, "the records that external-dns will not delete")
        counts = Counter(leftover.fate for leftover in self.leftovers)
        shown = [fate for fate in Fate if counts[fate] or fate is not Fate.BLOCKS_VPC]
        say()
        for note in self.not_checked:
            say(note, "yellow")
        say(", ".join(f"{counts[fate]} {words[fate]}" for fate in shown) + ".", "bold")

    def _show_commands(self, fate: Fate, what: str) -> None:
        commands = (
            leftover.command(self.aws_flags) for leftover in self.leftovers if leftover.fate is fate
        )
        if unique := dict.fromkeys(filter(None, commands)):
            say()
            say(f"To remove {what}:")
            for command in unique:
                say(f"  {command}")


def show_next_steps(cluster: str, stack: str | None, found: ResourceReport) -> None:
    """Says what to do after a teardown that has left no leak.

    `stack` is empty if lastcall's is not known.
    """
    if stack is not None:
        removal = f"delete stack {stack}" if stack else "uninstall lastcall"
        say(
            f"Before the cluster, run `lastcall hooks remove` and then {removal}. "
            "A hook with no function holds each node for its whole timeout."
        )
    say("With eksctl, add --disable-nodegroup-eviction: the controllers' budgets cannot be met.")
    if any(leftover.fate is Fate.BLOCKS_VPC for leftover in found.leftovers):
        say(f"Delete what blocks the VPC first, and then cluster {cluster}.", "yellow")
    elif found.not_checked:
        say(f"Of what was checked, nothing would outlive cluster {cluster}.", "yellow")
    else:
        say(f"Cluster {cluster} can be deleted now.", "green")


def step_line(step: Step) -> str:
    return f"[{list(Step).index(step) + 1}/{len(Step)}] {step}: {_STEPS[step]}"


def plan_json(plan: TeardownPreview) -> dict[str, Any]:
    claims = [owner.title for owner in plan.claims if plan.marker.delete_volumes]
    return {
        "resumes": plan.resumes,
        "deadline": format_time(plan.marker.deadline),
        "awaits": [pod.title for pod in awaited([judged.pod for judged in plan.pods], plan.marker)],
        "deletes": [*_released(plan), *claims, *(owner.title for owner in plan.node_pools)],
        "blockers": protection_notes(plan.owners),
        "pods": [
            {
                "pod": judged.pod.title,
                "action": judged.verdict.action,
                "reason": judged.verdict.reason,
            }
            for judged in plan.pods
        ],
    }


def _released(plan: TeardownPreview) -> list[str]:
    if plan.sessions_first and protection_notes(plan.owners):
        return []
    return [owner.title for owner in (*plan.routes, *plan.owners) if not owner.is_protected]


def show_plan(plan: TeardownPreview, *, stderr: bool) -> None:
    def pods(action: Action) -> list[str]:
        return [judged.pod.title for judged in plan.pods if judged.verdict.action is action]

    marker, facts = plan.marker, plan_json(plan)
    claims = "DELETE, with their data" if marker.delete_volumes else "keep claims"
    first = sessions_among(plan.pods)
    details = {
        Step.NOTIFY: {f"wait until {format_time(marker.acknowledge_by)}": facts["awaits"]},
        Step.RELEASE: {
            "wait for sessions": [
                judged.pod.title for judged in first if not judged.verdict.is_work
            ],
            "wait for Jobs": [judged.pod.title for judged in first if judged.verdict.is_work],
            "delete": _released(plan),
        },
        Step.WORKLOADS: {
            "stop": pods(Action.EVICT),
            "wait for": [
                judged.pod.title
                for judged in plan.pods
                if judged.verdict.action is Action.WAIT and judged.pod.is_daemon
            ],
        },
        Step.CONTROLLERS: {
            claims: [owner.key for owner in plan.claims],
            "delete, with their nodes": [owner.title for owner in plan.node_pools],
            "leave running": pods(Action.SKIP),
        },
    }
    state = "is under way, and would go on" if plan.resumes else "would go"
    heading = f"The teardown of cluster {marker.cluster} {state} like this, by {facts['deadline']}:"
    say(heading, "bold", stderr=stderr)
    for step in Step:
        say(step_line(step), stderr=stderr)
        for verb, names in details.get(step, {}).items():
            if names:
                say(f"      {verb} ({len(names)}): {summary(names, 10)}", stderr=stderr)
    if plan.sessions_first:
        until = format_time(sessions_end_by(marker))
        say(f"Nothing is deleted until those have ended, or until {until}.", stderr=stderr)
    for note in protection_notes(plan.owners):
        say(f"It would stop after step 3: {note}", "yellow", stderr=stderr)
