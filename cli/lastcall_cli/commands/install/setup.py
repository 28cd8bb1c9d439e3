"""`lastcall setup`: from a deployed stack to a cluster whose nodes are drained."""

import time

import typer
import yaml

from lastcall.aws.autoscaling import AutoScaling
from lastcall.kube.objects import create_or_patch
from lastcall_cli.check.kinds import plural
from lastcall_cli.commands.doctor import view
from lastcall_cli.commands.doctor.run import DRILL, check_installation
from lastcall_cli.commands.hooks.apply import add_hooks
from lastcall_cli.commands.install.gate_manifest import gate_manifest
from lastcall_cli.connect import Connection
from lastcall_cli.options import Exit, Format, read_data
from lastcall_cli.output import confirm, say

_TAKES_EFFECT_WITHIN = 2.0


def set_up(connection: Connection, *, yes: bool) -> None:
    """Applies the manifests, and adds the hooks only if the function can then answer them."""
    cluster = connection.settings.cluster_name
    has_groups = bool(AutoScaling(connection.aws).groups_of(cluster))
    _apply_manifests(connection, yes=yes)
    report = check_installation(connection, local=False, skip={"hooks"})
    view.show_report(report, local=False)
    failed = [
        result
        for result in report.results
        if result.status == "error" or (result.name == "function" and result.status != "ok")
    ]
    if failed:
        view.show_next_step(f"{view.first_fix(failed)} Then run this again. No hook was added.")
        raise typer.Exit(Exit.NO)
    if has_groups and connection.stack.is_stack:
        add_hooks(connection, None, None, Format.TEXT, launch=False, dry_run=False, yes=yes)
    is_left_to_module = has_groups and not connection.stack.is_stack
    view.show_next_step("Set the module's `groups`, and apply." if is_left_to_module else DRILL)


def _apply_manifests(connection: Connection, *, yes: bool) -> None:
    manifests = list(yaml.safe_load_all(read_data("rbac.yaml")))
    if connection.settings.gate:
        manifests += yaml.safe_load_all(gate_manifest(connection))
    kube = connection.kube
    for manifest in manifests:
        say(f"{manifest['kind']} {manifest['metadata']['name']}")
    confirm(f"Create or replace these in cluster {connection.settings.cluster_name}?", yes=yes)
    for manifest in manifests:
        create_or_patch(
            kube, f"/apis/{manifest['apiVersion']}/{plural(manifest['kind'])}", manifest
        )
    time.sleep(_TAKES_EFFECT_WITHIN)
