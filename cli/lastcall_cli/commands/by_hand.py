"""The arguments of the commands with which an operator changes something by hand.

`drain` starts a drain. `extend`, `force`, `release` and `reopen` change an open drain. `undo` and
`orphans` clean up. The commands themselves are in `commands/drains/`.
"""

import re
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, BadParameter, Option

from lastcall.clock import parse_time
from lastcall.verbs import Verb
from lastcall_cli.commands.drains.command import (
    TIME_WITH_ZONE,
    NodeName,
    positive_seconds,
)
from lastcall_cli.connection_flags import connected
from lastcall_cli.options import Context, Exit, Output, Repeated, Yes, parse_labels

if TYPE_CHECKING:
    from lastcall_cli.connect import Connection

GroupName = Annotated[
    str | None,
    Option("--group", metavar="NAME", help="Instead of NODE: each open drain of this group."),
]


@connected()
def drain(
    nodes: Annotated[list[str], Argument(metavar="NODE...", help="Instance ids, or Nodes' names.")],
    decrement: Annotated[
        bool,
        Option("--decrement", help="Lower the group's desired capacity: launch no replacement."),
    ] = False,
    keep: Annotated[
        bool, Option("--keep", help="Empty the node, and leave the instance running.")
    ] = False,
    wait: Annotated[
        bool,
        Option("--wait", help="Follow the drain to its end. Exits with 1 if it had disruptions."),
    ] = False,
    yes: Yes = False,
    *,
    connection: "Connection",
    output: Output = "text",
) -> Exit:
    """Drain nodes, and have their group terminate and replace them."""
    from lastcall_cli.commands.drains.drain import InstanceAction, drain_nodes

    if keep and decrement:
        raise BadParameter("--keep terminates nothing, so it cannot be used with --decrement.")
    action = InstanceAction.REPLACE
    if keep:
        action = InstanceAction.KEEP
    if decrement:
        action = InstanceAction.DECREMENT
    return drain_nodes(connection, nodes, action, output, yes=yes, wait=wait)


@connected()
def reopen(
    node: Annotated[str, Argument(help="An instance id, or a Node's name.")],
    yes: Yes = False,
    *,
    connection: "Connection",
    output: Output = "text",
) -> None:
    """Call off a drain, and put the node back into service.

    It works only while the instance is not being terminated.
    """
    from lastcall_cli.commands.drains.intervene import intervene

    intervene(connection, Verb.REOPEN, node, None, output, yes=yes)


@connected()
def extend(
    node: NodeName = None,
    duration: Annotated[
        str | None, Argument(help="How much later the deadline should be, such as 2h.")
    ] = None,
    deadline: Annotated[
        str | None,
        Option(
            metavar="WHEN",
            help="Instead of DURATION: set the deadline, which may bring it forward. Give a "
            "duration from now, such as 30m, or a time, such as 2026-03-09T18:00:00Z.",
        ),
    ] = None,
    group: GroupName = None,
    yes: Yes = False,
    *,
    connection: "Connection",
    output: Output = "text",
) -> None:
    """Move a drain's deadline.

    It moves only as far as the lifecycle hook, or whoever is evicting the pods, can wait.
    """
    if group is not None and duration is None:  # The only argument is then the duration.
        duration = node
        node = None
    at = None
    seconds = 0.0
    if duration is not None and deadline is None:
        problem = f"{duration!r} is not a positive duration. Example: 1h30m."
        seconds = positive_seconds(duration, problem)
    elif duration is not None or deadline is None:
        raise BadParameter("Give either DURATION or --deadline WHEN.")
    elif not (re.search(f"{TIME_WITH_ZONE}$", deadline) and (at := parse_time(deadline))):
        problem = (
            f"--deadline {deadline!r} is neither a positive duration nor a time with its zone. "
            "Examples: 30m, 2026-03-09T18:00:00Z."
        )
        seconds = positive_seconds(deadline, problem)
    from lastcall_cli.commands.drains.intervene import intervene

    verb = Verb.EXTEND if deadline is None else Verb.SET_DEADLINE
    intervene(connection, verb, node, group, output, yes=yes, seconds=seconds, at=at)


@connected()
def force(
    node: NodeName = None,
    budgets: Annotated[
        bool,
        Option(
            "--budgets",
            help="Stop only the pods whose eviction a PodDisruptionBudget or a webhook refuses.",
        ),
    ] = False,
    pod: Annotated[
        Repeated,
        Option(metavar="[NAMESPACE/]NAME", help="Stop only this pod. May be repeated."),
    ] = None,
    group: GroupName = None,
    yes: Yes = False,
    *,
    connection: "Connection",
    output: Output = "text",
) -> None:
    """Stop the pods that block a drain.

    This ends their sessions and work, and bypasses their PodDisruptionBudgets. Each pod still
    gets its grace period.
    """
    if pod and node is None:
        raise BadParameter("--pod needs NODE, the node that the pod runs on.")
    verb = Verb.FORCE_SOME if budgets or pod else Verb.FORCE
    from lastcall_cli.commands.drains.intervene import intervene

    intervene(connection, verb, node, group, output, pod or (), yes=yes, budgets=budgets)


@connected()
def release(
    node: NodeName = None,
    group: GroupName = None,
    yes: Yes = False,
    *,
    connection: "Connection",
    output: Output = "text",
) -> None:
    """Stop holding a node now, whatever still runs on it.

    If the lifecycle hook holds the instance, it terminates, and its pods die with it. If the gate
    holds someone's evictions, they go through. To stop the pods gracefully, use `lastcall force`.
    """
    from lastcall_cli.commands.drains.intervene import intervene

    intervene(connection, Verb.RELEASE, node, group, output, yes=yes)


def undo(
    nodes: Annotated[
        Repeated,
        Argument(metavar="[NODE]...", help="Only these nodes, and the pods on them."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the changes.")] = False,
    yes: Yes = False,
    context: Context = None,
    output: Output = "text",
) -> None:
    """Undo what lastcall changed on the cluster's Nodes and pods.

    It removes lastcall's cordons, taints, labels and annotations. Use it if the stack was deleted
    during a drain. It needs only a kubeconfig. Exits with 1 if a change failed.
    """
    from lastcall_cli.commands.drains.undo import undo_marks

    raise typer.Exit(undo_marks(nodes or [], context, output, dry_run=dry_run, yes=yes))


@connected()
def orphans(
    delete: Annotated[
        bool, Option("--delete", help="Delete the pods that are proven to be orphans.")
    ] = False,
    memory_store: Annotated[
        bool,
        Option(
            "--memory-store",
            help="Declare that the ShinyProxy servers use no Redis and no app recovery. "
            "A pod that is older than its server is then a proven orphan.",
        ),
    ] = False,
    sessions_survive: Annotated[
        bool,
        Option(
            "--sessions-survive",
            help="Declare that the servers use Redis or app recovery, so that sessions survive "
            "a server's restart.",
        ),
    ] = False,
    confirm_no_server: Annotated[
        bool,
        Option(
            "--confirm-no-server",
            help="Look again after 10 minutes. "
            "A pod that had no server both times is then a proven orphan.",
        ),
    ] = False,
    server_selector: Annotated[
        str | None,
        Option(
            help="A label selector for your ShinyProxy servers.  "
            "[default: the stack's ShinyproxyServerSelector]"
        ),
    ] = None,
    no_stack: Annotated[
        bool, Option("--no-stack", help="Use only the kubeconfig, and default settings.")
    ] = False,
    yes: Yes = False,
    *,
    connection: "Connection",
    output: Output = "text",
) -> None:
    """List ShinyProxy pods that their server has forgotten."""
    from lastcall.settings import default_settings
    from lastcall_cli.commands.drains.orphans import show_orphans
    from lastcall_cli.kube.kubeconfig import open_cluster
    from lastcall_cli.orphans import Store

    selector = (
        None if server_selector is None else parse_labels(server_selector, "--server-selector")
    )
    if no_stack:
        kube = open_cluster(connection.context)
        settings = default_settings("any")
    else:
        kube = connection.kube
        settings = connection.settings
    if selector is None:
        selector = settings.shinyproxy_server_selector
    store = Store.MEMORY if memory_store else Store.UNKNOWN
    if sessions_survive or settings.shinyproxy_sessions_survive:
        if memory_store:
            raise BadParameter(
                "--memory-store contradicts --sessions-survive, or the stack's parameter "
                "ShinyproxySessionsSurvive, which says that sessions outlive their server."
            )
        store = Store.SURVIVES
    show_orphans(
        kube, selector, store, output, confirm_no_server=confirm_no_server, delete=delete, yes=yes
    )
