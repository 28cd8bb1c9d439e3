"""What the controllers share: when they run, and how they create and adopt pods."""

import json
import zlib

from tests.fakes.kubernetes.objects import (
    controller_of,
    is_controlled_by,
    is_ready,
    is_terminating,
    ready_since,
    reference_to,
    uid_of,
)
from tests.fakes.kubernetes.selectors import selects

REACTION = 0.03  # Longer than a request takes, so that the function can read a stale status.


class Controller:
    """Syncs every object of `kind` soon after an object of a kind in `watches` has changed."""

    kind = ""
    watches = ()

    def __init__(self, store):
        self.store = store
        self.clock = store.clock
        self._due = set()
        for kind in self.watches:
            store[kind].listeners.append(lambda *_: self.run_at(self.clock.now() + REACTION))

    def sync(self, manifest):
        raise NotImplementedError

    def run_at(self, moment):
        """Syncs at that moment, unless a sync is already due just before it."""

        def run():
            self._due.discard(moment)
            for manifest in self.store[self.kind].all():
                self.sync(manifest)

        if not any(moment - REACTION <= due <= moment for due in self._due):
            self._due.add(moment)
            self.after(moment - self.clock.now(), run)

    def after(self, delay, task):
        """Runs the task later, while no request is being answered."""

        def run():
            with self.store.lock:
                task()

        self.clock.after(delay, run)

    def in_namespace_of(self, manifest, kind):
        """Returns the objects of that kind in the namespace of `manifest`."""
        namespace = manifest["metadata"]["namespace"]
        return [other for key, other in self.store[kind].objects.items() if key[0] == namespace]


class PodOwner(Controller):
    """A controller whose objects own pods directly."""

    def claim_pods(self, owner):
        """Returns the owner's pods, after adopting matching orphans and releasing the others."""
        claimed = []
        for pod in self.in_namespace_of(owner, "Pod"):
            is_own = is_controlled_by(pod, owner)
            is_orphan = not controller_of(pod)
            if not (is_own or is_orphan):
                continue
            matches = selects(owner["spec"]["selector"], pod)
            references = pod["metadata"].get("ownerReferences", [])
            others = [reference for reference in references if reference["uid"] != uid_of(owner)]
            if is_own and matches:
                claimed.append(pod)
            elif is_own:
                self.store.patch(pod, {"metadata": {"ownerReferences": others}})
            elif matches and not is_terminating(pod):
                adoption = {"ownerReferences": [*others, reference_to(owner)]}
                claimed.append(self.store.patch(pod, {"metadata": adoption}))
        return claimed

    def create_pod(self, owner, labels=None, spec=None, **naming):
        template = owner["spec"]["template"]
        metadata = template["metadata"] | naming
        metadata |= {
            "namespace": owner["metadata"]["namespace"],
            "labels": metadata["labels"] | (labels or {}),
            "ownerReferences": [reference_to(owner)],
        }
        content = {"metadata": metadata, "spec": template["spec"] | (spec or {})}
        self.store.create({"apiVersion": "v1", "kind": "Pod"} | content)

    def count_available(self, owner, pods):
        """Counts the pods that have been ready for minReadySeconds, and awaits the next one."""
        wait = owner["spec"].get("minReadySeconds", 0)
        now = self.clock.now()
        times = [ready_since(pod) + wait if wait else now for pod in pods if is_ready(pod)]
        if coming := [moment for moment in times if now < moment < now + wait + 1]:
            self.run_at(min(coming) + 2 * REACTION)
        return sum(moment <= now for moment in times)

    def report(self, owner, pods, **more):
        """Writes the owner's status."""
        status = {
            "observedGeneration": owner["metadata"]["generation"],
            "replicas": len(pods),
            "readyReplicas": sum(map(is_ready, pods)),
            "availableReplicas": self.count_available(owner, pods),
        }
        self.store.patch(owner, {"status": status | more})


def template_hash(owner):
    return f"{zlib.crc32(json.dumps(owner['spec']['template'], sort_keys=True).encode()):08x}"
