"""What `lastcall teardown` and `lastcall leaks` do, once their flags are read.

Each mode checks the caller's permissions, calls `lastcall_cli.teardown`, prints the result and
returns the exit code. Progress goes to stderr, and the result to stdout.
"""

from contextlib import suppress

from lastcall.aws import eks
from lastcall.errors import ApiError, ClusterGoneError, DeniedError, LastcallError, SettingsError
from lastcall.kube.client import Kube
from lastcall.settings import default_settings
from lastcall_cli.aws.installations import find_installation
from lastcall_cli.aws.tagged_resources import Kind
from lastcall_cli.commands.teardown import view
from lastcall_cli.connect import Connection
from lastcall_cli.kube.external_dns import ExternalDns
from lastcall_cli.options import DEFAULT_STACK, Exit
from lastcall_cli.output import console, plain, progress, say, show_json
from lastcall_cli.teardown import preflight, report
from lastcall_cli.teardown.abort import abort
from lastcall_cli.teardown.context import AbortedError, TeardownContext
from lastcall_cli.teardown.leftovers import Circumstances, Fate, LeftoverResource
from lastcall_cli.teardown.steps import Teardown, TeardownOptions


class TeardownCommand:
    """One run of `lastcall teardown` or `lastcall leaks`."""

    def __init__(self, cluster: str, connection: Connection, as_json: bool) -> None:
        self._cluster = cluster
        self._connection = connection
        self._as_json = as_json
        self._region = connection.aws.session.region_name
        self._context = TeardownContext(cluster, connection.aws, self._connect)

    def plan(self, options: TeardownOptions) -> Exit:
        """Shows what a teardown would do, and what would leak without one. It changes nothing."""
        teardown = self._prepare(options, execute=False)
        with progress() as tell:
            tell("Reading the cluster and its resources in AWS", "")
            plan = teardown.plan()
            resources = self._report(teardown.find_leftovers(pools_stay=False))
        if self._as_json:
            self._show_json("plan", **view.plan_json(plan), **resources.to_json())
        else:
            view.show_plan(plan, stderr=False)
            say()
            say("If the cluster were deleted now, without a teardown:", "bold")
            resources.show("would leak", with_commands=False)
            say("Nothing was changed. To go ahead, add --execute.")
        return Exit.OK

    def execute(self, options: TeardownOptions, *, yes: bool) -> Exit:
        """Empties the cluster, once the user has confirmed by typing its name or with --yes."""
        context = self._context
        teardown = self._prepare(options, execute=True)
        if not yes:
            view.show_plan(teardown.plan(), stderr=True)
            if self._ask_for_name() != self._cluster:
                say("That is not the cluster's name. Nothing was changed.", stderr=True)
                return Exit.NO
        context.read_marker()  # An invalid marker is refused before any write.
        how_to_go_on = (
            "Run the same command again to continue, or call the teardown off with: "
            f"lastcall teardown {self._cluster} --abort"
        )
        try:
            result = teardown.execute(lambda step: say(view.step_line(step), "bold", stderr=True))
        except AbortedError as error:
            if self._as_json:
                self._show_json(
                    "execute",
                    finished=False,
                    aborted=True,
                    deleted=context.deleted,
                    blockers=[str(error)],
                    warnings=context.warnings,
                )
            raise
        except (KeyboardInterrupt, ApiError):
            say(f"The teardown is not finished. {how_to_go_on}", stderr=True)
            raise
        resources = self._report(result.leftovers)
        blockers = result.blockers
        failed = blockers or resources.with_fate(Fate.LEAKED)
        if self._as_json:
            self._show_json(
                "execute",
                finished=not blockers,
                blockers=blockers,
                warnings=context.warnings,
                deleted=result.deleted,
                **resources.to_json(),
            )
        else:
            resources.show("leaked")
            for blocker in blockers:
                say(blocker, "red")
            if blockers:
                say(
                    "The teardown ended before step 4, so it has stopped no pods, except for any "
                    f"sessions and Jobs that the warnings above name. {how_to_go_on}"
                )
            elif not failed:
                self._show_next_steps(resources)
        return Exit.NO if failed else Exit.OK

    def abort(self) -> Exit:
        """Calls a teardown off, and lists what it had already deleted."""
        preflight.check_permissions(self._context, preflight.to_abort(self._context.kube))
        was_under_way, deleted = abort(self._context)
        if self._as_json:
            self._show_json("abort", aborted=was_under_way, deleted=deleted)
        elif was_under_way or deleted:
            say(
                "The teardown is called off: its admission policies and its marker are removed. "
                "Controllers will start the stopped pods again."
            )
            say("Already deleted, and not restored:" if deleted else "Nothing else was deleted.")
            for title in deleted:
                say(f"  {title}")
        else:
            say(f"No teardown of cluster {self._cluster} is under way.")
        return Exit.OK

    def leaks(
        self, dns_owner: str | None, dns_prefix: str, *, volumes_leak: bool, skip_dns: bool
    ) -> Exit:
        """Lists the cluster's resources in AWS, whether or not the cluster still exists."""
        context = self._context
        try:
            is_active = not eks.describe_cluster(context.aws, self._cluster).deleting
            state = "active" if is_active else "deleting"
        except ClusterGoneError:
            is_active = False
            state = "deleting" if eks.cluster_exists(context.aws, self._cluster) else "gone"
        needed = preflight.to_report(context.kube) if is_active else []
        preflight.check_permissions(context, needed, context.inventory.denied_actions())
        circumstances = Circumstances(self._cluster, state != "gone", volumes_leak=volumes_leak)
        with progress() as tell:
            tell("Reading the cluster's resources in AWS", "")
            if is_active and (marker := report.read_cluster(context, circumstances)):
                circumstances.volumes_leak |= marker.delete_volumes
            # Only a live cluster has pods of external-dns, from which to read its configuration.
            if dns_owner or dns_prefix or not (is_active or skip_dns):
                given = ExternalDns(dns_owner or self._cluster, dns_prefix, is_guess=not dns_owner)
                circumstances.dns_controllers = [given]
            elif not skip_dns:
                circumstances.dns_controllers = report.read_external_dns(context)
            leftovers = report.find_leftovers(context, circumstances)
        report.mark_protected(context, leftovers)
        resources = self._report(leftovers)
        is_unknown = state == "gone" and not leftovers
        similar = report.similar_names(context) if is_unknown else []
        if self._as_json:
            self._show_json("leaks", state=state, similar=similar, **resources.to_json())
        else:
            headings = {
                "active": "exists. A leak is what would be left if it were deleted now",
                "deleting": "is being deleted",
                "gone": f"does not exist in {self._region}",
            }
            say(f"Cluster {self._cluster} {headings[state]}.")
            resources.show("would leak" if is_active else "leaked")
            kept = {leftover.resource.kind for leftover in resources.with_fate(Fate.KEPT)}
            if state == "gone" and not volumes_leak and Kind.VOLUME in kept:
                say("For the commands that delete volumes and their data, add --count-volumes.")
            if is_unknown:
                hint = f"Did you mean {', '.join(similar)}?" if similar else "Check --region too."
                say(f"No AWS resource is tagged with exactly that cluster name. {hint}", "yellow")
        return Exit.NO if resources.with_fate(Fate.LEAKED) else Exit.OK

    def _connect(self) -> Kube:
        try:
            return self._connection.kube_for(self._cluster)
        except ClusterGoneError as error:
            raise LastcallError(
                f"In {self._region}, {error}. Check the name and --region. To see what a deleted "
                f"cluster left behind, run: lastcall leaks {self._cluster}"
            ) from error

    def _prepare(self, options: TeardownOptions, *, execute: bool) -> Teardown:
        """Checks the cluster's version and the caller's permissions, and finds the settings."""
        context = self._context
        preflight.check_version(context)
        denied = context.inventory.denied_actions()
        settings = default_settings(self._cluster)
        try:
            if self._use_installation():
                settings = self._connection.settings
                context.function_name = self._connection.stack.outputs.get("FunctionName", "")
            else:
                text = "No installation of lastcall was found, so the default settings apply."
                say(text, "dim", stderr=True)
        except DeniedError as error:
            denied.append(error.operation)
        needed = preflight.to_plan(context.kube)
        if execute:
            needed += preflight.to_execute(context.kube, delete_volumes=options.delete_volumes)
        preflight.check_permissions(context, needed, denied)
        return Teardown(context, options, settings)

    def _use_installation(self) -> bool:
        """Points the connection at the cluster's installation of lastcall. False if there is none.

        A teardown needs no installation, but a stack that was named with --stack must exist.
        """
        connection = self._connection
        try:
            if (served := connection.settings.cluster_name) != self._cluster:
                raise LastcallError(
                    f"Stack {connection.stack_name!r} serves cluster {served}, not "
                    f"{self._cluster}. Name the right stack with --stack, or leave that flag out."
                )
            return True
        except (ApiError, SettingsError):
            raise
        except LastcallError:
            if connection.stack_name != DEFAULT_STACK:
                raise
        with suppress(DeniedError):  # A role that was made only for teardowns may not search.
            if installation := find_installation(connection.installations, self._cluster):
                self._connection = connection.to(installation)
                return True
        return False

    def _ask_for_name(self) -> str:
        question = f"This stops everything in the cluster. To go on, type {self._cluster}: "
        try:
            return console(stderr=True).input(plain(question)).strip()
        except EOFError:
            say(stderr=True)
            raise LastcallError(
                "The cluster's name was not typed, so nothing was changed. In a script, pass --yes."
            ) from None

    def _show_next_steps(self, resources: view.ResourceReport) -> None:
        """Says how to delete the cluster, after a teardown that has left no leak."""
        if self._context.function_name:
            stack = self._connection.stack
            removal = f"delete stack {stack.name}" if stack.is_stack else "uninstall lastcall"
            say(
                f"Before you delete the cluster, run `lastcall hooks remove` and then {removal}. "
                "A lifecycle hook whose function is gone holds each node for its whole timeout."
            )
        say(
            "If you delete the cluster with eksctl, add --disable-nodegroup-eviction, because the "
            "controllers' PodDisruptionBudgets can no longer be met."
        )
        if resources.with_fate(Fate.BLOCKS_VPC):
            say(f"Delete what blocks the VPC first, and then cluster {self._cluster}.", "yellow")
        elif resources.not_checked:
            say(f"Nothing that could be checked would outlive cluster {self._cluster}.", "yellow")
        else:
            say(f"Cluster {self._cluster} can be deleted now.", "green")

    def _report(self, leftovers: list[LeftoverResource]) -> view.ResourceReport:
        aws_flags = ["--region", self._region]
        if profile := self._connection.profile:
            aws_flags += ["--profile", profile]
        not_checked = [
            f"{topic.value} were not checked: {str(cause).rstrip('.')}."
            for topic, cause in self._context.unchecked.items()
        ]
        return view.ResourceReport(leftovers, aws_flags, not_checked)

    def _show_json(self, mode: str, **fields: object) -> None:
        show_json(
            {"format": 1, "cluster": self._cluster, "region": self._region, "mode": mode, **fields}
        )
