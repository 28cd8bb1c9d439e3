"""Reads a cluster or manifests, checks them, and shows the report."""

import time
from collections.abc import Callable, Sequence

from lastcall.errors import LastcallError, UnreachableError
from lastcall.label_selectors import Selector
from lastcall.settings import Settings
from lastcall_cli.check.inventory import Inventory, Progress
from lastcall_cli.check.manifests.load import BrokenInputError, read_manifests
from lastcall_cli.check.manifests.sources import read_sources
from lastcall_cli.check.manifests.waiver_file import read_waivers
from lastcall_cli.check.report import Status, check
from lastcall_cli.commands.check import view
from lastcall_cli.options import CheckFormat, Exit
from lastcall_cli.output import progress, say

_QUIET_FOR, _TELL_EVERY = 1.0, 0.1

Reader = Callable[[Progress], Inventory]


def from_files(names: Sequence[str], namespace: str | None) -> Reader:
    sources = read_sources(names)
    return lambda tell: read_manifests(sources, namespace, tell)


def from_cluster(context: str | None, namespace: str | None, everywhere: bool) -> Reader:
    from lastcall_cli.check.live import read_cluster  # Manifests need no Kubernetes client.
    from lastcall_cli.kube.kubeconfig import namespace_of, open_cluster

    kube = open_cluster(context)
    within = None if everywhere else namespace or namespace_of(context)
    return lambda tell: read_cluster(kube, within, tell)


def check_and_show(
    read: Reader,
    selector: Selector | None,
    settings: Settings,
    output: CheckFormat,
    waiver_file: str | None = None,
    *,
    quiet: bool = False,
) -> Exit:
    waivers = read_waivers(waiver_file) if waiver_file else []
    try:
        with progress() as tell:
            tell = once_it_takes_long(tell, (lambda: 0.0) if quiet else time.monotonic)
            report = check(read(tell), selector, settings, time.time(), tell, waivers)
    except BrokenInputError as error:
        for problem in error.problems:
            say(f"{problem}.", stderr=True)
        raise
    except UnreachableError as error:
        raise LastcallError(f"{error}. Check your network and --context.") from error
    view.show(report, output, quiet=quiet)
    if report.counts[Status.GAP]:
        return Exit.NO
    return Exit.OK if report.is_whole else Exit.FAILED


def once_it_takes_long(tell: Progress, now: Callable[[], float]) -> Progress:
    """Keeps a short run quiet, and a long one from spending its time on telling."""
    next_at = now() + _QUIET_FOR

    def tell_if_due(step: str, how_far: str) -> None:
        nonlocal next_at
        if (moment := now()) >= next_at:
            next_at = moment + _TELL_EVERY
            tell(step, how_far)

    return tell_if_due
