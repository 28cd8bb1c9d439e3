"""`lastcall drill`: says what it will do, asks, runs it, and cleans up whatever happens."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from lastcall.aws.journal import Journal
from lastcall.errors import LastcallError
from lastcall.kube import gate, nodes
from lastcall.kube.server import served_at
from lastcall.reconcile.preview import Previewer
from lastcall_cli.commands.drains.follow import Follower
from lastcall_cli.commands.drains.plan import locate
from lastcall_cli.commands.drill import view
from lastcall_cli.connect import Connection
from lastcall_cli.drill import choice, report, stopping, traffic
from lastcall_cli.drill.canary import INSTANCE, NAMESPACE, Canary
from lastcall_cli.drill.choice import ChosenNode, NotDrainedError
from lastcall_cli.drill.resources import DrillResources, LeftoverError
from lastcall_cli.drill.termination import Termination
from lastcall_cli.failures import explain
from lastcall_cli.options import Exit, Format
from lastcall_cli.output import confirm, say, show_json

_CALM = 3.0  # Of traffic before the termination, and after the instance is gone.
_CLOCK_SKEW = 3600.0  # Between this machine and the function, at most.
_tell = partial(say, stderr=True)


@dataclass(frozen=True)
class DrillOptions:
    node: str | None
    image: str
    url: str | None
    internal: bool
    timeout: float
    gate: bool


def drill(connection: Connection, options: DrillOptions, output: Format, *, yes: bool) -> Exit:
    resources = DrillResources(connection.aws, connection.kube, connection.settings)
    resources.refuse_leftovers()
    if options.url and (error := traffic.get(options.url).error):
        raise LastcallError(
            f"--url fails before the drill has begun: {error}. Nothing was changed."
        )
    try:
        chosen = _choose(connection, options, options.node)
    except NotDrainedError as finding:
        return _show(report.of_refusal(resources.settings, str(finding), gate=options.gate), output)
    canary = Canary(
        options.image,
        chosen.node.name,
        [node.name for node in chosen.others],
        [taint for node in (chosen.node, *chosen.others) for taint in node.taints],
        has_controller=bool(served_at(resources.kube, "targetgroupbindings.elbv2.k8s.aws")),
        internal=options.internal,
    )
    view.show_intent(
        chosen, canary, resources.settings, has_url=bool(options.url), gate=options.gate
    )
    confirm("Go ahead?", yes=yes)
    with stopping.at_pauses_only(), _cleaning_up(resources, connection.flag):
        return _show(_run(connection, resources, chosen, canary, options), output)


def clean_up(connection: Connection, output: Format) -> Exit:
    removed = DrillResources(connection.aws, connection.kube, connection.settings).remove()
    if output is Format.JSON:
        show_json({"cluster": connection.settings.cluster_name, "removed": removed})
    else:
        say(f"Removed {' and '.join(removed)}." if removed else "No drill has left anything.")
    return Exit.OK


def _choose(connection: Connection, options: DrillOptions, name: str | None) -> ChosenNode:
    kube = connection.kube
    if options.gate and (problem := gate.probe(kube)):
        raise NotDrainedError(
            f"Evictions would not be held, as {problem}. No node was touched. "
            "Run `lastcall doctor`."
        )
    previewer = Previewer(connection.settings, connection.aws, kube)
    named = None if name is None else next(locate(connection, previewer, [name]))
    return choice.choose(previewer, list(map(nodes.parse_node, kube.list(nodes.NODES))), named)


def _run(
    connection: Connection,
    resources: DrillResources,
    chosen: ChosenNode,
    canary: Canary,
    options: DrillOptions,
) -> report.DrillReport:
    resources.build(canary)
    _tell("Waiting for the canary's load balancers. On AWS, that takes about five minutes.")
    balancers = resources.wait_until_it_serves(canary, chosen.instance_id)
    # Meanwhile, someone may have begun a session on the node, protected it, or removed the hook.
    now = _choose(connection, options, chosen.instance_id)
    if news := [text for key, text in now.harms.items() if key not in chosen.harms]:
        raise LastcallError(
            f"The node was left running, as this has come up: {news[0]}. Try again."
        )

    journal = Journal(resources.aws, resources.settings)
    follower = Follower(journal, chosen.instance_id, time.time())
    records = partial(_records_of, journal, chosen.instance_id, time.time() - _CLOCK_SKEW)
    earlier = records()
    termination = Termination(
        resources, chosen, balancers, follower.read, partial(_show_news, follower)
    )
    urls = {balancer.workload.name: balancer.url for balancer in balancers}
    with traffic.load(urls | ({"url": options.url} if options.url else {})) as answers:
        stopping.pause(_CALM)
        if options.gate:
            _tell(f"Evicting the pods of {chosen.node.name}, and then terminating it.")
            pod = next(balancer.pod for balancer in balancers if balancer.workload is INSTANCE)
            seen = termination.run_through_the_gate(f"{NAMESPACE}/{pod}", options.timeout)
        else:
            _tell(f"Terminating {chosen.instance_id}.")
            seen = termination.run(options.timeout)
        stopping.pause(_CALM)
    if termination.has_terminated:
        seen.records = len(records() - earlier)
    seen.answers = answers
    seen.witness = next(balancer.pod for balancer in balancers if balancer.workload.is_witness)
    return report.of_run(seen, resources.settings)


def _records_of(journal: Journal, instance_id: str, since: float) -> set[float]:
    """The starts of the instance's drains. One that is being filed may be read twice."""
    recent = takewhile(lambda drain: drain.started_at >= since, journal.read_finished())
    drains = [*journal.read_open().drains, *recent]
    return {drain.started_at for drain in drains if drain.instance_id == instance_id}


def _show_news(follower: Follower) -> None:
    for entry in follower.take_news():
        if entry.reason not in ("", "Command"):
            _tell(f"  {entry.text}", "dim")


def _show(result: report.DrillReport, output: Format) -> Exit:
    (show_json if output is Format.JSON else view.show_report)(result)
    return Exit.OK if result["passed"] else Exit.NO


@contextmanager
def _cleaning_up(resources: DrillResources, flag: str) -> Iterator[None]:
    """Removes what the drill made when the block ends, however it ends."""
    is_ours = True
    try:
        yield
    except LeftoverError:
        is_ours = False
        raise
    except LastcallError as error:
        _tell(f"The drill stops: {explain(error)}", "red")  # The clean-up may fail too.
        raise
    finally:
        if is_ours:
            _remove(resources, flag)


def _remove(resources: DrillResources, flag: str) -> None:
    with suppress(OSError):  # The terminal may be gone.
        _tell(f"Removing namespace {NAMESPACE} and its load balancers.")
    try:
        resources.remove()
    except BaseException:
        _tell(
            f"Not all is removed, and NLBs cost money. Run: lastcall drill --clean-up{flag}", "red"
        )
        raise
