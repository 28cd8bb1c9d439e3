"""What `lastcall teardown` and `lastcall leaks` do, once their flags are read."""

import sys
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from lastcall.aws import eks
from lastcall.clock import Clock
from lastcall.errors import ApiError, ClusterGoneError, DeniedError, LastcallError, SettingsError
from lastcall.settings import NO_STACK, Settings
from lastcall_cli.aws.installations import Installation, find_installation
from lastcall_cli.aws.tagged_resources import Inventory
from lastcall_cli.commands.teardown import view
from lastcall_cli.connect import Connection
from lastcall_cli.kube.external_dns import ExternalDns
from lastcall_cli.options import DEFAULT_STACK, Exit
from lastcall_cli.output import console, plain, progress, say, show_json
from lastcall_cli.teardown import preflight, report, steps
from lastcall_cli.teardown.abort import abort
from lastcall_cli.teardown.context import AbortedError, TeardownContext
from lastcall_cli.teardown.gaps import Gaps
from lastcall_cli.teardown.leftovers import Circumstances, LeftoverResource
from lastcall_cli.teardown.near_names import near_names
from lastcall_cli.teardown.notify import TeardownOptions


@dataclass
class TeardownCommand:
    """One run of `teardown` or `leaks`. Progress goes to stderr, and the result to stdout."""

    cluster: str
    connection: Connection
    as_json: bool

    def plan(self, options: TeardownOptions) -> Exit:
        settings = self._prepare(options, execute=False)
        with progress() as tell:
            tell("Reading the cluster and what AWS holds for it", "")
            plan = steps.preview(self._context, options, settings)
        found = self._report(plan.leftovers, self._context.gaps)
        if self.as_json:
            self._show_json(mode="plan", **view.plan_json(plan), **found.to_json())
            return Exit.OK
        view.show_plan(plan, stderr=False)
        say()
        say("If the cluster were deleted now, without a teardown:", "bold")
        found.show(foreseen=True)
        say("Nothing was changed. To go ahead, add --execute.")
        return Exit.OK

    def execute(self, options: TeardownOptions, *, yes: bool) -> Exit:
        context, settings = self._context, self._prepare(options, execute=True)
        if not yes:
            view.show_plan(steps.preview(context, options, settings), stderr=True)
            if self._ask_for_name() != self.cluster:
                say("That is not the cluster's name. Nothing was changed.", stderr=True)
                return Exit.NO
        context.marker()  # A bad one is refused before any write.
        try:
            result = steps.execute(
                context,
                options,
                settings,
                lambda step: say(view.step_line(step), "bold", stderr=True),
            )
        except AbortedError as error:
            if self.as_json:
                said = {"blockers": [str(error)], "warnings": context.warnings}
                self._show_json(
                    mode="execute", finished=False, aborted=True, deleted=context.deleted, **said
                )
            raise
        except (KeyboardInterrupt, ApiError):
            say(f"The teardown is not finished. {self._next_steps()}", stderr=True)
            raise
        found = self._report(result.leftovers, context.gaps)
        if self.as_json:
            self._show_json(
                mode="execute",
                finished=not result.blockers,
                blockers=result.blockers,
                warnings=context.warnings,
                deleted=result.deleted,
                **found.to_json(),
            )
        else:
            found.show()
            for blocker in result.blockers:
                say(blocker, "red")
            if result.blockers:
                but = ", but for sessions and Jobs" if result.stopped_sessions else ""
                say(f"The workloads were not touched{but}. {self._next_steps()}")
            elif not found.leaks:
                stack = None
                if context.function_name:
                    stack = self.connection.stack.name if self.connection.stack.is_stack else ""
                view.show_next_steps(self.cluster, stack, found)
        return Exit.NO if result.blockers or found.leaks else Exit.OK

    def abort(self) -> Exit:
        preflight.check_permissions(self._context, preflight.to_abort(self._context), [])
        found, deleted = abort(self._context)
        if self.as_json:
            self._show_json(mode="abort", aborted=found, deleted=deleted)
        elif not found and not deleted:
            say(f"No teardown of cluster {self.cluster} is under way.")
        else:
            say("The policies and the marker are lifted. Controllers restart any stopped pods.")
            say("Already deleted, and not restored:" if deleted else "Nothing else was deleted.")
            for title in deleted:
                say(f"  {title}")
        return Exit.OK

    def leaks(self, *, volumes_leak: bool, dns: ExternalDns | None, skip_dns: bool) -> Exit:
        """Lists what AWS still holds for the cluster.

        `dns` stands in for what the pods of external-dns would tell.
        """
        aws, state = self.connection.aws, "gone"
        try:
            state = "deleting" if eks.describe_cluster(aws, self.cluster).deleting else "active"
        except ClusterGoneError as error:
            state = "gone" if error.__cause__ else "deleting"
        if state == "active":
            context = self._context
            inventory, gaps = context.inventory, context.gaps
            preflight.check_permissions(
                context, preflight.to_report(context), inventory.denied_actions()
            )
            volumes_leak |= bool((marker := context.marker()) and marker.delete_volumes)
            search = partial(
                report.of_live_cluster,
                context,
                volumes_leak=volumes_leak,
                with_dns=not skip_dns,
                controllers=[dns] if dns else [],
            )
        else:
            inventory, gaps = Inventory(aws, self.cluster, Clock()), Gaps()
            preflight.refuse_if_any([], inventory.denied_actions())
            circumstances = Circumstances(self.cluster, state != "gone", volumes_leak=volumes_leak)
            dns_controllers = [] if skip_dns else [dns or ExternalDns(self.cluster, is_guess=True)]
            search = partial(report.leftovers, inventory, circumstances, gaps, dns_controllers)
        with progress() as tell:
            tell("Reading what AWS holds for the cluster", "")
            left = search()
        found = self._report(report.with_protection(inventory, left), gaps)
        similar = near_names(inventory, self.cluster) if state == "gone" and not left else []
        if self.as_json:
            self._show_json(mode="leaks", state=state, similar=similar, **found.to_json())
        else:
            headings = {
                "active": "exists. A leak is what would be left if it were deleted now",
                "deleting": "is being deleted",
                "gone": f"does not exist in {aws.session.region_name}",
            }
            say(f"Cluster {self.cluster} {headings[state]}.")
            found.show(live=state == "active")
            if state == "gone" and not volumes_leak and found.keeps_volumes:
                say("For the commands that delete volumes and their data, add --count-volumes.")
            if state == "gone" and not left:
                meant = f"Did you mean {', '.join(similar)}?" if similar else "Check --region too."
                say(f"Nothing is tagged with exactly that name. {meant}", "yellow")
        return Exit.NO if found.leaks else Exit.OK

    @cached_property
    def _context(self) -> TeardownContext:
        aws = self.connection.aws
        try:
            kube = self.connection.kube_for(self.cluster)
        except ClusterGoneError as error:
            raise LastcallError(
                f"In {aws.session.region_name}, {error}. Check the name and --region. "
                f"For what a deleted cluster left behind: lastcall leaks {self.cluster}"
            ) from error
        return TeardownContext(
            self.cluster, aws, kube, lambda text: say(f"      {text}", stderr=True)
        )

    def _prepare(self, options: TeardownOptions, *, execute: bool) -> Settings:
        """Checks the cluster's version and the caller's permissions, and finds the settings."""
        context = self._context
        preflight.check_version(context)
        denied, settings = context.inventory.denied_actions(), None
        try:
            settings = self._connect_to_installation()
        except DeniedError as error:
            denied.append(error.operation)
        needed = preflight.to_plan(context)
        if execute:
            needed = preflight.to_execute(context, delete_volumes=options.delete_volumes)
        preflight.check_permissions(context, needed, denied)
        return settings or Settings.model_validate({"cluster_name": self.cluster, **NO_STACK})

    def _connect_to_installation(self) -> Settings | None:
        """Switches to the cluster's installation, and returns its settings.

        Only a stack that was asked for by name has to be there.
        """
        name = self.connection.stack_name
        try:
            settings = self.connection.settings
            if settings.cluster_name != self.cluster:
                raise LastcallError(
                    f"Stack {name!r} serves cluster {settings.cluster_name}, not {self.cluster}."
                )
        except LastcallError as error:
            if name != DEFAULT_STACK or isinstance(error, ApiError | SettingsError):
                raise
            found = self._find_installation()
            if found is None:
                text = "No installation of lastcall was found, so pods get the default settings."
                say(text, "dim", stderr=True)
                return None
            self.connection = self.connection.to(found)
            settings = self.connection.settings
        self._context.function_name = self.connection.stack.outputs.get("FunctionName", "")
        return settings

    def _find_installation(self) -> Installation | None:
        """The cluster's installation, if the caller can find it.

        A role that was made for teardowns alone may not look.
        """
        try:
            return find_installation(self.connection.installations, self.cluster)
        except DeniedError:
            return None

    def _ask_for_name(self) -> str:
        question = (
            f"This stops everything in the cluster. Type its name, {self.cluster}, to go on: "
        )
        console(stderr=True).print(plain(question), end="", soft_wrap=True)
        answer = sys.stdin.readline()
        if not answer:
            say(stderr=True)
            raise LastcallError(
                "No name was typed, so nothing was changed. In a script, pass --yes."
            )
        return answer.strip()

    def _next_steps(self) -> str:
        return f"Run this again to go on, or call it off: lastcall teardown {self.cluster} --abort"

    def _report(self, leftovers: list[LeftoverResource], gaps: Gaps) -> view.ResourceReport:
        given = self.connection
        profile = ["--profile", given.profile] if given.profile else []
        return view.ResourceReport(
            leftovers, ["--region", given.aws.session.region_name, *profile], gaps.notes
        )

    def _show_json(self, **fields: Any) -> None:
        region = self.connection.aws.session.region_name
        show_json({"format": view.FORMAT, "cluster": self.cluster, "region": region, **fields})
