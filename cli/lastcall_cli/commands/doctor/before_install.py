"""`lastcall doctor --before-install`."""

import json
import re
import shlex
from functools import partial

from lastcall.aws import eks
from lastcall.errors import ClusterGoneError, LastcallError
from lastcall.settings import NO_STACK, Settings
from lastcall_cli.commands.doctor import view
from lastcall_cli.commands.doctor.run import exit_code, run_checks
from lastcall_cli.connect import Connection
from lastcall_cli.doctor.before_install import Survey
from lastcall_cli.doctor.facts import ClusterFacts
from lastcall_cli.options import DEFAULT_STACK, Exit, Format
from lastcall_cli.output import progress, say, show_json


def survey(connection: Connection, cluster: str, output: Format) -> Exit:
    aws = connection.aws
    try:
        address = eks.describe_cluster(aws, cluster)
    except ClusterGoneError as error:
        raise LastcallError(
            f"There is no cluster {cluster!r} in {aws.session.region_name}, or it is being "
            "deleted. List yours with `aws eks list-clusters`."
        ) from error
    settings = Settings.model_validate({"cluster_name": cluster, **NO_STACK})
    seen = ClusterFacts(aws, settings, lambda: connection.kube_for(cluster))
    found = Survey(seen, connection.stack_name, address)
    with progress() as tell:
        results = run_checks(found.checks(), partial(tell, f"Checking cluster {cluster}"))
    parameters = {name: _as_parameter(value) for name, value in found.parameters.items()}
    if output is Format.JSON:
        checks = view.checks_json(results)
        show_json({"cluster": cluster, "parameters": parameters, "checks": checks})
        return exit_code(results)

    say(f"Cluster {cluster}, before lastcall is installed.", "bold")
    view.show_checks(results)
    say()
    say("With SAM, after `sam build`:", "bold")
    where = ["--region", aws.session.region_name]
    where += ["--profile", connection.profile] if connection.profile else []
    command = ["sam", "deploy", "--stack-name", connection.stack_name, *where, "--resolve-s3"]
    say(f"  {shlex.join(command)} --capabilities CAPABILITY_IAM \\")
    say(f"    --parameter-overrides {shlex.join(map('='.join, parameters.items()))}")
    say("With Terraform, in the module's block:", "bold")
    for name, value in found.parameters.items():
        say(f"  {re.sub('(?<=.)(?=[A-Z])', '_', name).lower()} = {json.dumps(value)}")
    say()
    errors = [result for result in results if result.status == "error"]
    stack = [] if connection.stack_name == DEFAULT_STACK else ["--stack", connection.stack_name]
    setup = shlex.join(["lastcall", "setup", "--cluster", cluster, *stack, *where])
    view.show_next_step(
        view.first_fix(errors) or f"Deploy in one of those ways, then run `{setup}`."
    )
    return exit_code(results)


def _as_parameter(value: str | bool | list[str]) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, str) else ",".join(value)
