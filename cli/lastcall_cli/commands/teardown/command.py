"""The flags of `lastcall teardown` and `lastcall leaks`.

`teardown` empties a cluster before it is deleted. `leaks` lists what a cluster has left in AWS.
The work is imported only once the flags are valid, so that --help stays quick.
"""

import re
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from lastcall_cli.connection_flags import connected
from lastcall_cli.options import Exit, Output, Repeated, Yes, duration_option, parse_labels

if TYPE_CHECKING:
    from lastcall_cli.connect import Connection


def _cluster_name(name: str) -> str:
    if not re.fullmatch(r"[0-9A-Za-z][A-Za-z0-9_-]{0,99}", name):
        raise BadParameter(f"{name!r} is not a valid EKS cluster name. Give the name, not the ARN.")
    return name


ClusterName = Annotated[str, Argument(callback=_cluster_name, help="The EKS cluster's name.")]
SkipDns = Annotated[bool, Option("--skip-dns", help="Ignore DNS records in Route 53.")]


@connected(without=["cluster"])
def teardown(
    cluster: ClusterName,
    execute: Annotated[
        bool, Option("--execute", help="Empty the cluster. Otherwise only the plan is shown.")
    ] = False,
    abort: Annotated[
        bool, Option("--abort", help="Call a teardown off, and list what it deleted.")
    ] = False,
    delete_volumes: Annotated[
        bool,
        Option("--delete-volumes", help="Delete every PersistentVolumeClaim, and its data."),
    ] = False,
    timeout: Annotated[
        float | None, duration_option("How long the teardown may take.  [default: 30m]", least=1)
    ] = None,
    acknowledge_wait: Annotated[
        Any, duration_option("How long to wait for pods labelled lastcall/teardown=wait.")
    ] = "5m",
    keep: Annotated[
        Repeated,
        Option(metavar="SELECTOR", help="Leave pods with these labels running too. Repeatable."),
    ] = None,
    keep_node_pools: Annotated[
        bool,
        Option("--keep-node-pools", help="Do not delete Karpenter's NodePools and instances."),
    ] = False,
    skip_dns: SkipDns = False,
    yes: Yes = False,
    *,
    connection: "Connection",
    output: Output = "text",
) -> Exit:
    """Empty a cluster in order, so that deleting it leaks nothing."""
    if abort and (execute or delete_volumes):
        raise BadParameter(
            "It cannot be combined with --execute or --delete-volumes.", param_hint="--abort"
        )
    # The teardown's marker has one selector on each line.
    selectors = tuple(" ".join(parse_labels(text, "--keep").text.split()) for text in keep or ())

    from lastcall_cli.commands.teardown.run import TeardownCommand
    from lastcall_cli.teardown.steps import TeardownOptions

    command = TeardownCommand(cluster, connection, output == "json")
    if abort:
        return command.abort()
    options = TeardownOptions(
        timeout, acknowledge_wait, delete_volumes, selectors, keep_node_pools, skip_dns
    )
    return command.execute(options, yes=yes) if execute else command.plan(options)


@connected(without=["stack", "cluster"])
def leaks(
    cluster: ClusterName,
    count_volumes: Annotated[
        bool,
        Option(
            "--count-volumes", help="Count volumes as leaked, and print commands to delete them."
        ),
    ] = False,
    dns_owner: Annotated[
        str | None,
        Option(
            metavar="ID", help="The --txt-owner-id of external-dns.  [default: the cluster's name]"
        ),
    ] = None,
    dns_prefix: Annotated[
        str, Option(metavar="TEXT", help="The --txt-prefix of external-dns.")
    ] = "",
    skip_dns: SkipDns = False,
    *,
    connection: "Connection",
    output: Output = "text",
) -> Exit:
    """List what AWS still holds for a cluster, even a deleted one."""
    if skip_dns and (dns_owner or dns_prefix):
        raise BadParameter(
            "It cannot be combined with --dns-owner or --dns-prefix.", param_hint="--skip-dns"
        )
    from lastcall_cli.commands.teardown.run import TeardownCommand

    command = TeardownCommand(cluster, connection, output == "json")
    return command.leaks(dns_owner, dns_prefix, volumes_leak=count_volumes, skip_dns=skip_dns)
