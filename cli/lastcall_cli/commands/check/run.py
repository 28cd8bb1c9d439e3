"""Runs `lastcall check`: parses its flags, reads a cluster or manifests, and shows the report."""

import re
import time
from collections.abc import Callable, Iterable
from functools import partial

from typer import BadParameter

from lastcall.errors import LastcallError, SettingsError, UnreachableError
from lastcall.label_selectors import Selector
from lastcall.settings import NO_STACK, Settings, load_settings, parameter, variable
from lastcall_cli.check.inventory import Inventory, Progress
from lastcall_cli.check.manifests.files import read_files, read_waivers
from lastcall_cli.check.manifests.load import BrokenInputError, read_manifests
from lastcall_cli.check.report import Status, check
from lastcall_cli.commands.check import view
from lastcall_cli.options import Exit, Format, Repeated
from lastcall_cli.output import progress, say

_QUIET_FOR = 1.0  # Seconds before any progress is shown.
_TELL_EVERY = 0.1

Reader = Callable[[Progress], Inventory]


def parse_settings(parameters: Iterable[str]) -> Settings:
    """The default settings, changed by each NAME=VALUE that `--set` gives."""
    fields = {parameter(field): field for field in Settings.model_fields}
    values = NO_STACK | {"cluster_name": "none"}
    for given in parameters:
        name, equals, value = given.partition("=")
        if not equals or name not in fields:
            message = f"{given!r} must be NAME=VALUE with a stack parameter, such as JobWait=1h."
            raise BadParameter(message, param_hint="--set")
        values[fields[name]] = value
    try:
        return load_settings({variable(field): value for field, value in values.items()})
    except SettingsError as error:
        raise BadParameter(str(error), param_hint="--set") from error


def open_input(
    files: Repeated, context: str | None, namespace: str | None, everywhere: bool
) -> Reader:
    """Reads the files or the kubeconfig, and returns the function that makes the inventory."""
    if namespace and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", namespace):
        message = f"{namespace!r} is not a valid namespace name."
        raise BadParameter(message, param_hint="--namespace")
    if files and context:
        message = "It has no effect with -f, because no cluster is read."
        raise BadParameter(message, param_hint="--context")
    if files:
        return partial(read_manifests, read_files(files), namespace)
    from lastcall_cli.check.live import read_cluster  # Manifests need no Kubernetes client.
    from lastcall_cli.kube.kubeconfig import namespace_of, open_cluster

    kube = open_cluster(context)
    return partial(read_cluster, kube, None if everywhere else namespace or namespace_of(context))


def check_and_show(
    read: Reader,
    selector: Selector | None,
    settings: Settings,
    output: Format,
    waiver_file: str | None = None,
    *,
    quiet: bool = False,
) -> Exit:
    """Checks the inventory that `read` returns, prints the report, and returns the exit code."""
    waivers = read_waivers(waiver_file) if waiver_file else []
    try:
        with progress() as tell:
            tell = (lambda step, how_far: None) if quiet else once_it_takes_long(tell)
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


def once_it_takes_long(tell: Progress) -> Progress:
    """Wraps a progress display, so that it starts after a second and is not redrawn too often."""
    next_at = time.monotonic() + _QUIET_FOR

    def tell_if_due(step: str, how_far: str) -> None:
        nonlocal next_at
        if (moment := time.monotonic()) >= next_at:
            next_at = moment + _TELL_EVERY
            tell(step, how_far)

    return tell_if_due
