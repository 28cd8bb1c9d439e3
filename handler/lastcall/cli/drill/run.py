"""`lastcall drill`: says what it will do, asks, plays it, and cleans up whatever happens."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from lastcall.aws.journal import Journal
from lastcall.cli.connect import Connection
from lastcall.cli.drains.follow import Follower
from lastcall.cli.drains.plan import locate
from lastcall.cli.drill import view
from lastcall.cli.failures import explain
from lastcall.cli.options import Exit, Format
from lastcall.cli.output import confirm, say, show_json
from lastcall.drill import choice, report, traffic
from lastcall.drill.canary import NAMESPACE, Canary
from lastcall.drill.choice import NotDrainedError, Victim
from lastcall.drill.exercise import Exercise
from lastcall.drill.site import LeftoverError, Site
from lastcall.errors import LastcallError
from lastcall.kube import nodes
from lastcall.kube.server import served_at
from lastcall.reconcile.preview import Rehearsal

_CALM = 3.0  # Of traffic before the termination, and after the instance is gone.
_tell = partial(say, stderr=True)


@dataclass(frozen=True)
class Wishes:
    node: str | None
    image: str
    url: str | None
    internal: bool
    timeout: float


def drill(connection: Connection, wishes: Wishes, output: Format, *, yes: bool) -> Exit:
    site = Site(connection.aws, connection.kube, connection.settings)
    site.refuse_leftovers()
    if wishes.url and (error := traffic.get(wishes.url).error):
        raise LastcallError(
            f"--url fails before the drill has begun: {error}. Nothing was changed."
        )
    try:
        victim = _choose(connection, wishes.node)
    except NotDrainedError as finding:
        return _show(report.unplayed(site.settings, str(finding)), output)
    canary = Canary(
        wishes.image,
        victim.node.name,
        [one.name for one in victim.others],
        [taint for node in (victim.node, *victim.others) for taint in node.taints],
        has_controller=bool(served_at(site.kube, "targetgroupbindings.elbv2.k8s.aws")),
        internal=wishes.internal,
    )
    view.show_intent(victim, canary, site.settings, has_url=bool(wishes.url))
    confirm("Go ahead?", yes=yes)
    with _cleaning_up(site, connection.flag):
        return _show(_play(connection, site, victim, canary, wishes), output)


def clean_up(connection: Connection, output: Format) -> Exit:
    removed = Site(connection.aws, connection.kube, connection.settings).remove()
    if output is Format.JSON:
        show_json({"cluster": connection.settings.cluster_name, "removed": removed})
    else:
        say(f"Removed {' and '.join(removed)}." if removed else "No drill has left anything.")
    return Exit.OK


def _choose(connection: Connection, name: str | None) -> Victim:
    kube = connection.kube
    rehearsal = Rehearsal(connection.settings, connection.aws, kube)
    named = None if name is None else next(locate(connection, rehearsal, [name]))
    return choice.choose(rehearsal, list(map(nodes.parse_node, kube.list(nodes.NODES))), named)


def _play(
    connection: Connection, site: Site, victim: Victim, canary: Canary, wishes: Wishes
) -> report.Report:
    site.build(canary)
    _tell("Waiting for the canary's load balancers. On AWS, that takes about five minutes.")
    fronts = site.wait_until_it_serves(canary, victim.instance_id)
    # Meanwhile, someone may have begun a session on the node, protected it, or removed the hook.
    now = _choose(connection, victim.instance_id)
    if news := [harm for harm in now.harms if harm not in victim.harms]:
        raise LastcallError(
            f"The node was left running, as this has come up: {news[0]}. Try again."
        )

    follower = Follower(Journal(site.aws, site.settings), victim.instance_id, time.time())
    exercise = Exercise(site, victim, fronts, follower.read, lambda text: _tell(f"  {text}", "dim"))
    urls = {front.workload.name: front.url for front in fronts}
    with traffic.load(urls | ({"url": wishes.url} if wishes.url else {})) as answers:
        time.sleep(_CALM)
        _tell(f"Terminating {victim.instance_id}.")
        seen = exercise.run(wishes.timeout)
        time.sleep(_CALM)
    seen.answers = answers
    seen.witness = next(front.pod for front in fronts if front.workload.is_witness)
    return report.played(seen, site.settings)


def _show(result: report.Report, output: Format) -> Exit:
    (show_json if output is Format.JSON else view.show_report)(result)
    return Exit.OK if result["passed"] else Exit.NO


@contextmanager
def _cleaning_up(site: Site, flag: str) -> Iterator[None]:
    """Also after `kill`, or a closed terminal."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {one: signal.signal(one, signal.default_int_handler) for one in numbers if is_main}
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
        try:
            if is_ours:
                _remove(site, flag)
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _remove(site: Site, flag: str) -> None:
    with suppress(OSError):  # The terminal may be gone.
        _tell(f"Removing namespace {NAMESPACE} and its load balancers.")
    try:
        site.remove()
    except BaseException:
        _tell(
            f"Not all is removed, and NLBs cost money. Run: lastcall drill --clean-up{flag}", "red"
        )
        raise
