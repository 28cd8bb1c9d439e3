"""Runs `lastcall setup`, which takes a deployed stack to a cluster whose nodes are drained.

Setup applies the Kubernetes manifests, runs doctor, and adds the lifecycle hooks. This module also
fills in the gate's manifest, which `lastcall gate` prints.
"""

import time
from functools import partial

import typer
import yaml

from lastcall.errors import LastcallError
from lastcall.kube.objects import create_or_patch
from lastcall_cli.aws.stack_resources import read_function, variables_of
from lastcall_cli.check.kinds import plural
from lastcall_cli.commands.doctor.run import check_installation
from lastcall_cli.commands.doctor.view import TRY_A_DRILL, first_fix, show_next_step
from lastcall_cli.commands.hooks.changes import carry_out, plan_adding
from lastcall_cli.connect import Connection
from lastcall_cli.options import Exit, read_data
from lastcall_cli.output import confirm, say

_TAKES_EFFECT_WITHIN = 2.0  # Seconds until the API server uses new RBAC and webhooks.


def set_up(connection: Connection, *, yes: bool) -> None:
    """Applies lastcall's manifests, runs doctor, and adds the hooks if doctor finds no error.

    A hook that the function cannot answer would delay every scale-in.
    """
    has_groups = connection.groups()
    _apply_manifests(connection, yes=yes)
    report = check_installation(connection, local=False, skip={"hooks"})
    report.show()
    if failed := [
        result
        for result in report.results
        if result.status == "error" or (result.name == "function" and result.findings)
    ]:
        show_next_step(f"{first_fix(failed)} Then run `lastcall setup` again. No hook was added.")
        raise typer.Exit(Exit.NO)
    if has_groups and not connection.stack.is_stack:
        show_next_step("Set the module's `groups`, and apply.")
        return
    if has_groups:
        carry_out(connection, partial(plan_adding, connection), yes=yes)
    show_next_step(TRY_A_DRILL)


def _apply_manifests(connection: Connection, *, yes: bool) -> None:
    manifests = list(yaml.safe_load_all(read_data("rbac.yaml")))
    if connection.settings.gate:
        manifests += yaml.safe_load_all(gate_manifest(connection))
    kube = connection.kube  # A wrong kubeconfig fails here, before the question.
    for manifest in manifests:
        say(f"{manifest['kind']} {manifest['metadata']['name']}")
    confirm(
        f"Create or replace these objects in cluster {connection.settings.cluster_name}?", yes=yes
    )
    for manifest in manifests:
        create_or_patch(
            kube, f"/apis/{manifest['apiVersion']}/{plural(manifest['kind'])}", manifest
        )
    time.sleep(_TAKES_EFFECT_WITHIN)


def gate_manifest(connection: Connection) -> str:
    """Returns the YAML for the gate's webhook and RBAC, with this installation's secret URL."""
    url = "/".join(gate_endpoint_and_secret(connection))
    return read_data("gate.yaml").replace("https://gate.invalid/SECRET", url)


def gate_endpoint_and_secret(connection: Connection) -> list[str]:
    """Returns the two parts of the gate's URL: its endpoint, and the secret that is its path.

    They come from the gate's Lambda function, because a stack's outputs must not hold a secret.
    """
    name = connection.stack.outputs.get("GateFunctionName")
    if not name:
        raise LastcallError(
            f"The installation for cluster {connection.settings.cluster_name} has no gate, "
            "lastcall's eviction webhook. To add one, deploy with Gate=private, as "
            "`lastcall doctor --before-install` shows."
        )
    function = read_function(connection.aws, name)
    if function is None:
        raise LastcallError(
            f"The gate's Lambda function {name} no longer exists. To recreate it, deploy with "
            "Gate=false, and then deploy with the gate again."
        )
    variables = variables_of(function)
    needed = "LASTCALL_GATE_ENDPOINT", "LASTCALL_GATE_TOKEN"
    if missing := [variable for variable in needed if not variables.get(variable)]:
        raise LastcallError(
            f"The gate's Lambda function {name} lacks the environment variable "
            f"{' and '.join(missing)}. Undo the manual change to that function."
        )
    return [variables[variable] for variable in needed]
