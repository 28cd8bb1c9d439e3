"""The list of doctor's checks, in the order in which they are shown."""

from collections.abc import Callable, Mapping
from functools import partial

from lastcall.probes.access import ACCESS_CHECKS
from lastcall.probes.findings import Check, CheckOutput
from lastcall_cli.doctor import controllers, groups, workloads
from lastcall_cli.doctor.delivery import delivery
from lastcall_cli.doctor.facts import ClusterFacts
from lastcall_cli.doctor.gate import gate
from lastcall_cli.doctor.release import release

_CONFIGURATION: dict[str, Callable[[ClusterFacts], CheckOutput]] = {
    "hooks": groups.hooks,
    "group-tags": groups.group_tags,
    "other-hooks": groups.other_hooks,
    "managed-groups": groups.managed_groups,
    "rival-drainers": controllers.rival_drainers,
    "autoscaler": controllers.autoscaler,
    **{name: partial(workloads.gaps, name) for name in workloads.CHECKS},
    "shinyproxy": workloads.shinyproxy_server,
    "versions": controllers.versions,
    "teardown": controllers.teardown,
}
CHECKS = ("function", *ACCESS_CHECKS, "delivery", "release", "gate", *_CONFIGURATION)


def configuration_checks(
    seen: ClusterFacts, outputs: Mapping[str, str], function_version: str | None
) -> dict[str, Check]:
    """The checks that need only the caller's own access."""
    checks: dict[str, Callable[[ClusterFacts], CheckOutput]] = {
        "delivery": partial(delivery, function=outputs["FunctionName"]),
        "release": partial(release, function_version=function_version),
        "gate": partial(gate, gate_function=outputs.get("GateFunctionName", "")),
        **_CONFIGURATION,
    }
    return {name: partial(check, seen) for name, check in checks.items()}
