"""Keeps every released name importable, after the thing that it names has moved.

When you move or rename something, add its old name to the table. A name that has no exact
successor points into `lastcall.compat`. Nothing is imported until a program asks for an old name.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

OLD_NAMES = {
    # Modules. The old name gives the very same module.
    "lastcall.act": "lastcall.reconcile.execute",
    "lastcall.aws.doctor_invoke": "lastcall.aws.functions",
    "lastcall.aws.doctor_probes": "lastcall.aws.iam_probes",
    "lastcall.aws.leaks": "lastcall.aws.tagged_resources",
    "lastcall.aws.notify": "lastcall.aws.eventbridge",
    "lastcall.drain.closing": "lastcall.drain.stages.close",
    "lastcall.drain.decide": "lastcall.drain.stages.release",
    "lastcall.drain.opening": "lastcall.drain.stages.confirm",
    "lastcall.drain.scan": "lastcall.compat.scan",
    "lastcall.hold": "lastcall.reconcile.lifecycle",
    "lastcall.intake": "lastcall.reconcile.intake",
    "lastcall.invocation": "lastcall.reconcile.invocation",
    "lastcall.kube.doctor_access": "lastcall.kube.access_reviews",
    "lastcall.kube.doctor_inventory": "lastcall.kube.workloads",
    "lastcall.kube.teardown_api": "lastcall.kube.objects",
    "lastcall.kube.teardown_backends": "lastcall.kube.api_backends",
    "lastcall.kube.teardown_marker": "lastcall.kube.config_maps",
    "lastcall.kube.teardown_owners": "lastcall.kube.balancer_owners",
    "lastcall.kube.teardown_policy": "lastcall.kube.admission_policies",
    "lastcall.kube.teardown_storage": "lastcall.kube.persistent_volumes",
    "lastcall.ledger": "lastcall.reconcile.ledger",
    "lastcall.observe": "lastcall.reconcile.observe",
    "lastcall.outcomes": "lastcall.reconcile.outcomes",
    "lastcall.rehearsal": "lastcall.reconcile.rehearsal",
    "lastcall.runtime": "lastcall.reconcile.runtime",
    "lastcall.survey": "lastcall.reconcile.read_balancers",
    "lastcall.teardown.command": "lastcall.cli.teardown",
    "lastcall.teardown.site": "lastcall.teardown.context",
    "lastcall.teardown.view": "lastcall.cli.teardown_view",
    "lastcall.telemetry": "lastcall.reconcile.telemetry",
    "lastcall.warm_pool": "lastcall.reconcile.warm_pool",
    "lastcall.work": "lastcall.tasks",
    # Functions, classes and constants.
    "lastcall.act:carry_out": "lastcall.compat.passes:carry_out",
    "lastcall.act:close_node": "lastcall.compat.passes:close_node",
    "lastcall.aws.notify:publish": "lastcall.aws.sns:publish",
    "lastcall.doctor.hook_fit:mended": "lastcall.doctor.hook_fit:fitted",
    "lastcall.drain.balancers:ask_for_last_look": "lastcall.compat.rules:ask_for_last_look",
    "lastcall.drain.balancers:leave": "lastcall.compat.rules:leave",
    "lastcall.drain.balancers:wants_deregistering": "lastcall.compat.rules:wants_deregistering",
    "lastcall.drain.closing:closed": "lastcall.compat.rules:closed",
    "lastcall.drain.closing:hold_label": "lastcall.compat.rules:hold_label",
    "lastcall.drain.closing:meet": "lastcall.compat.rules:meet",
    "lastcall.drain.commands:obey": "lastcall.drain.commands:apply_command",
    "lastcall.drain.deadline:stop_times": "lastcall.compat.rules:stop_times",
    "lastcall.drain.decide:decide": "lastcall.compat.rules:decide",
    "lastcall.drain.decide:decide_blind": "lastcall.compat.rules:decide_blind",
    "lastcall.drain.marks:close_patch": "lastcall.compat.rules:close_patch",
    "lastcall.drain.marks:is_closed": "lastcall.compat.rules:is_closed",
    "lastcall.drain.teardown:is_named": "lastcall.compat.rules:is_named",
    "lastcall.drain.teardown:overrule_budgets": "lastcall.compat.rules:overrule_budgets",
    "lastcall.drain.waves:Waves": "lastcall.compat.rules:Waves",
    "lastcall.hold:release": "lastcall.compat.passes:release",
    "lastcall.intake:hold_unrecorded": "lastcall.reconcile.lifecycle:heartbeat_unrecorded",
    "lastcall.kube.doctor_inventory:IpService": "lastcall.kube.target_group_bindings:IpService",
    "lastcall.kube.doctor_inventory:Machine": "lastcall.kube.nodes:Machine",
    "lastcall.kube.doctor_inventory:ip_services": "lastcall.kube.target_group_bindings:ip_services",
    "lastcall.kube.doctor_inventory:machines": "lastcall.kube.nodes:machines",
    "lastcall.kube.server:may": "lastcall.kube.access_reviews:may",
    "lastcall.kube.teardown_api:Permission": "lastcall.kube.access_reviews:Permission",
    "lastcall.kube.teardown_api:is_allowed": "lastcall.kube.access_reviews:is_allowed",
    "lastcall.reconcile:Pass": "lastcall.reconcile.one_pass:Pass",
    "lastcall.survey:Survey": "lastcall.compat.passes:Survey",
    "lastcall.teardown.notify:Wishes": "lastcall.teardown.notify:TeardownOptions",
    "lastcall.teardown.site:Site": "lastcall.teardown.context:TeardownContext",
    "lastcall.work:Budget": "lastcall.tasks:TimeLimit",
    # Members of classes, with their new names in the same class.
    "lastcall.drain.residents:Judged.holds": "blocks",
    "lastcall.drain.teardown:Marker.hold_on": "reason_to_keep",
    "lastcall.invocation:Invocation.budget": "reading",
    "lastcall.invocation:Invocation.closing_budget": "saving",
}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def __init__(self) -> None:
        self._names: dict[str, dict[str, str]] = defaultdict(dict)  # By today's module.
        for old, new in OLD_NAMES.items():
            module, _, name = old.partition(":")
            if name:
                self._names[OLD_NAMES.get(module, module)][name] = new

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in OLD_NAMES:
            return ModuleSpec(name, _Moved())
        spec = PathFinder.find_spec(name, path) if name in self._names else None
        if spec is not None:
            spec.loader = _WithOldNames(spec.loader, self._names[name])
        return spec


class _Moved(Loader):
    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(OLD_NAMES[module.__name__])


class _WithOldNames(Loader):
    """Loads a module as usual, then lets it answer to the names that have left it."""

    def __init__(self, loader: Any, names: dict[str, str]) -> None:
        self._loader = loader
        self._names = names

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)

        def look_up(name: str) -> object:
            if name not in self._names:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            home, _, new_name = self._names[name].partition(":")
            return getattr(import_module(home), new_name)

        vars(module)["__getattr__"] = look_up
        for old, new in self._names.items():
            owner, _, member = old.partition(".")
            if member:
                cls = getattr(module, owner)
                setattr(cls, member, vars(cls).get(new) or _same_as(new))


def _same_as(attribute: str) -> property:
    return property(
        lambda self: getattr(self, attribute), lambda self, value: setattr(self, attribute, value)
    )
