"""`lastcall orphans`: shows orphaned ShinyProxy pods, and deletes those that are proven."""

import time

from lastcall.drain.pods.shinyproxy import realm_of_app
from lastcall.kube import pods
from lastcall.kube.client import Kube
from lastcall.label_selectors import Selector
from lastcall_cli.options import Format
from lastcall_cli.orphans import (
    NO_SERVER_FOR,
    Orphan,
    OrphanRule,
    Store,
    find_orphans,
    take_census,
)
from lastcall_cli.output import confirm, say, show_json, show_table


def show_orphans(
    kube: Kube,
    server_selector: Selector,
    store: Store,
    output: Format,
    *,
    confirm_no_server: bool,
    delete: bool,
    yes: bool,
) -> None:
    """Prints the cluster's orphans. With `delete`, asks, and then deletes the proven orphans.

    With `confirm_no_server`, pods that have no server are looked at again after 10 minutes, because
    a server that is missing only once may be on its way to another node.
    """
    census = take_census(kube, server_selector)
    orphans = find_orphans(census, store)
    earlier = None
    if confirm_no_server and any(
        orphan.rule is OrphanRule.NO_SERVER and realm_of_app(orphan.pod) for orphan in orphans
    ):
        say("Some pods have no ShinyProxy server. Looking again in 10 minutes.", stderr=True)
        time.sleep(NO_SERVER_FOR + 1)
        earlier = census
        orphans = find_orphans(take_census(kube, server_selector), store, earlier)
    if output == "text":
        _show_table(orphans)

    proven = {orphan.pod.uid: orphan.pod.title for orphan in orphans if orphan.proven}
    deleted = []
    if delete and proven:
        confirm(f"Delete {', '.join(proven.values())}? Any work in them will be lost.", yes=yes)
        # The answer may have taken a while, so each orphan is proven again.
        for orphan in find_orphans(take_census(kube, server_selector), store, earlier):
            if orphan.proven and orphan.pod.uid in proven:
                pods.delete(kube, orphan.pod)
                deleted.append(orphan.pod.uid)
                say(f"Deleted {orphan.pod.title}", stderr=output == "json")
    elif delete and orphans:
        say("No pod is proven to be an orphan, so nothing was deleted.", stderr=True)
    if output == "json":
        shown = [
            {
                "namespace": orphan.pod.namespace,
                "name": orphan.pod.name,
                "node": orphan.pod.node,
                "status": orphan.status,
                "rule": orphan.rule,
                "evidence": orphan.evidence,
                "deleted": orphan.pod.uid in deleted,
            }
            for orphan in orphans
        ]
        show_json({"orphans": shown})


def _show_table(orphans: list[Orphan]) -> None:
    show_table(
        ["POD", "NODE", "STATUS", "RULE", "EVIDENCE"],
        [
            [orphan.pod.title, orphan.pod.node, orphan.status, orphan.rule, orphan.evidence]
            for orphan in orphans
        ],
        if_empty="No orphans.",
    )
    for advice in sorted({_how_to_prove(orphan) for orphan in orphans if not orphan.proven}):
        say(advice, stderr=True)


def _how_to_prove(orphan: Orphan) -> str:
    """Tells the user what would turn a suspected orphan into a proven orphan."""
    if orphan.rule is OrphanRule.RESTARTED_SERVER:
        return (
            "If the ShinyProxy servers use no Redis and no app recovery, pass --memory-store to "
            "prove that the restarted-server pods are orphans."
        )
    if realm_of_app(orphan.pod):
        return (
            "If no ShinyProxy server runs without its labels or outside the cluster, pass "
            "--confirm-no-server to prove that the no-server pods are orphans."
        )
    return (
        "A no-server pod that names no ShinyProxy realm cannot be proven to be an orphan. "
        "If nobody uses it, delete it by hand."
    )
