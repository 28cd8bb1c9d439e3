"""Plans and reports, as text and as JSON."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lastcall.cli.output import plain, say, show_table
from lastcall.clock import format_time
from lastcall.drain.teardown import Step
from lastcall.drain.verdicts import Action
from lastcall.teardown.context import summary
from lastcall.teardown.leftovers import Fate, Leftover
from lastcall.teardown.notify import awaited
from lastcall.teardown.release import protection_notes
from lastcall.teardown.steps import Preview

FORMAT = 1

_STEPS = {
    Step.DENY: "Refuse new load balancers and volumes",
    Step.NOTIFY: "Publish the marker, and wait for registered pods",
    Step.RELEASE: "Delete the owners of load balancers, and confirm in AWS",
    Step.WORKLOADS: "Stop the workloads in waves",
    Step.CONTROLLERS: "Let the controllers finish, and leave them running",
    Step.REPORT: "List what is left in AWS",
}
_STYLES = {Fate.LEAKED: "bold red", Fate.KEPT: "yellow", Fate.WITH_CLUSTER: "dim"}


@dataclass(frozen=True)
class Report:
    leftovers: Sequence[Leftover]
    aws_flags: Sequence[str]
    kubectl_flags: Sequence[str]

    @property
    def leaks(self) -> int:
        return sum(each.fate is Fate.LEAKED for each in self.leftovers)

    def to_json(self) -> dict[str, Any]:
        resources = [
            {
                "kind": each.resource.kind,
                "id": each.resource.id,
                "name": each.resource.name,
                "fate": each.fate,
                "reason": each.reason,
                "command": each.command(self.aws_flags, self.kubectl_flags),
            }
            for each in self.leftovers
        ]
        return {"leaks": self.leaks, "resources": resources}

    def show(self, *, foreseen: bool = False) -> None:
        """`foreseen` words it as what would happen, and gives no commands."""
        words = {Fate.LEAKED: "would leak" if foreseen else "leaked", Fate.KEPT: "kept"}
        words[Fate.WITH_CLUSTER] = "with the cluster"
        rows = [
            (plain(words[each.fate], _STYLES[each.fate]), each.resource.kind, name, each.reason)
            for each in self.leftovers
            for name in [each.resource.name if ":" in each.resource.id else each.resource.id]
        ]
        if rows:
            show_table(["", "kind", "resource", "why"], rows)
        for fate, heading in (
            (Fate.LEAKED, "the leaks, in this order"),
            (Fate.KEPT, "what is kept"),
        ):
            of_fate = [each for each in self.leftovers if each.fate is fate]
            if of_fate and not foreseen:
                say()
                say(f"To remove {heading}:")
                flags = self.aws_flags, self.kubectl_flags
                for command in dict.fromkeys(each.command(*flags) for each in of_fate):
                    say(f"  {command}")
        counts = Counter(each.fate for each in self.leftovers)
        say()
        say(", ".join(f"{counts[fate]} {words[fate]}" for fate in Fate) + ".", "bold")


def step_line(step: Step) -> str:
    return f"[{list(Step).index(step) + 1}/{len(Step)}] {step}: {_STEPS[step]}"


def plan_json(plan: Preview) -> dict[str, Any]:
    claims = [each.title for each in plan.claims if plan.marker.delete_volumes]
    return {
        "resumes": plan.resumes,
        "deadline": format_time(plan.marker.deadline),
        "awaits": [pod.title for pod in awaited([each.pod for each in plan.pods], plan.marker)],
        "deletes": [each.title for each in plan.owners if not each.protected_by] + claims,
        "blockers": protection_notes(plan.owners),
        "pods": [
            {"pod": each.pod.title, "action": each.verdict.action, "reason": each.verdict.reason}
            for each in plan.pods
        ],
    }


def show_plan(plan: Preview, *, stderr: bool) -> None:
    def pods(action: Action) -> list[str]:
        return [each.pod.title for each in plan.pods if each.verdict.action is action]

    marker, facts = plan.marker, plan_json(plan)
    claims = "DELETE, with their data" if marker.delete_volumes else "keep claims"
    details = {
        Step.NOTIFY: {f"wait until {format_time(marker.acknowledge_by)}": facts["awaits"]},
        Step.RELEASE: {"delete": [each.title for each in plan.owners if not each.protected_by]},
        Step.WORKLOADS: {"stop": pods(Action.EVICT), "wait for sessions": pods(Action.WAIT)},
        Step.CONTROLLERS: {
            claims: [each.key for each in plan.claims],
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
    for note in facts["blockers"]:
        say(f"It would stop after step 3: {note}", "yellow", stderr=stderr)
