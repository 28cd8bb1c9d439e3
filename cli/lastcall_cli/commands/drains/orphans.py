"""Shows orphaned ShinyProxy pods, and deletes the proven ones."""

from dataclasses import dataclass, field

import typer

from lastcall.clock import Clock
from lastcall.drain.pods.shinyproxy import realm_of_app
from lastcall.kube import pods
from lastcall.kube.client import Kube
from lastcall.label_selectors import Selector
from lastcall.settings import NO_STACK, Settings
from lastcall_cli.connect import Connection
from lastcall_cli.kube.kubeconfig import open_cluster
from lastcall_cli.kube.shinyproxy import take_census
from lastcall_cli.options import Format
from lastcall_cli.orphans import (
    NO_SERVER_FOR,
    Census,
    Orphan,
    Sign,
    Store,
    find_orphans,
)
from lastcall_cli.output import confirm, say, show_json, show_table

_TO_PROVE = {
    Sign.RESTARTED_SERVER: "If the servers use no Redis and no app recovery, pass --memory-store",
    Sign.NO_SERVER: "If no server runs unlabelled or outside the cluster, pass --confirm-no-server",
}


@dataclass
class Search:
    kube: Kube
    server_selector: Selector
    store: Store
    clock: Clock = field(default_factory=Clock)
    earlier: Census | None = None

    def orphans(self) -> list[Orphan]:
        return find_orphans(self._census(), self.store, self.earlier)

    def wait_for_servers(self) -> None:
        """Waits for a second look, if some pods have no server.

        A server may only be on its way to another node.
        """
        census = self._census()
        found = find_orphans(census, self.store)
        if any(orphan.rule is Sign.NO_SERVER and realm_of_app(orphan.pod) for orphan in found):
            say("Some pods have no server. Looking again in 10 minutes.", stderr=True)
            self.clock.sleep(NO_SERVER_FOR + 1)
            self.earlier = census

    def _census(self) -> Census:
        return take_census(self.kube, self.server_selector, self.clock.now())


def make_search(
    connection: Connection,
    selector: Selector | None,
    *,
    no_stack: bool,
    memory_store: bool,
    sessions_survive: bool,
) -> Search:
    """Joins what the flags declare with the installation's settings, or with the defaults."""
    if no_stack:
        kube = open_cluster(connection.context)
        settings = Settings.model_validate({"cluster_name": "any", **NO_STACK})
    else:
        kube, settings = connection.kube, connection.settings
    sessions_survive |= settings.shinyproxy_sessions_survive
    if memory_store and sessions_survive:
        raise typer.BadParameter(
            "--sessions-survive, or the stack, says that sessions outlive their server.",
            param_hint="--memory-store",
        )
    store = Store.SURVIVES if sessions_survive else Store.MEMORY if memory_store else Store.UNKNOWN
    if selector is None:
        selector = settings.shinyproxy_server_selector
    return Search(kube, selector, store)


def show_and_delete(search: Search, *, delete: bool, yes: bool, output: Format) -> None:
    found = search.orphans()
    if output is Format.TEXT:
        _show(found)
    proven = {orphan.pod.uid: orphan.pod.title for orphan in found if orphan.proven}
    deleted = []
    if delete and proven:
        confirm(f"Delete {', '.join(proven.values())}? Work in them is lost.", yes=yes)
        # The answer may have taken a while, so the proof is made again.
        for orphan in search.orphans():
            if orphan.proven and orphan.pod.uid in proven:
                pods.delete(search.kube, orphan.pod)
                deleted.append(orphan.pod.uid)
                say(f"Deleted {orphan.pod.title}", stderr=output is Format.JSON)
    elif delete and found:
        say("None is proven, so nothing was deleted.", stderr=True)
    if output is Format.JSON:
        show_json(
            {"orphans": [_as_json(orphan, deleted=orphan.pod.uid in deleted) for orphan in found]}
        )


def _show(found: list[Orphan]) -> None:
    if not found:
        say("No orphans.")
        return
    show_table(
        ["POD", "NODE", "STATUS", "RULE", "EVIDENCE"],
        [
            [orphan.pod.title, orphan.pod.node, _status(orphan), orphan.rule, orphan.evidence]
            for orphan in found
        ],
    )
    unprovable = [
        orphan for orphan in found if orphan.rule is Sign.NO_SERVER and not realm_of_app(orphan.pod)
    ]
    if unprovable:
        say("Without a realm, no-server cannot be proven. Delete such pods by hand.", stderr=True)
    for rule in sorted(
        {orphan.rule for orphan in found if not orphan.proven and orphan not in unprovable}
    ):
        say(f"{_TO_PROVE[rule]} to prove {rule}.", stderr=True)


def _status(orphan: Orphan) -> str:
    return "proven" if orphan.proven else "suspected"


def _as_json(orphan: Orphan, *, deleted: bool) -> dict[str, object]:
    return {
        "namespace": orphan.pod.namespace,
        "name": orphan.pod.name,
        "node": orphan.pod.node,
        "status": _status(orphan),
        "rule": orphan.rule,
        "evidence": orphan.evidence,
        "deleted": deleted,
    }
