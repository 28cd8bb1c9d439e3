"""What the model's controllers share: when they run, and how they come by their pods."""

import json
import zlib

from tests.handover.model.objects import (
    controller_of,
    is_controlled_by,
    is_ready,
    is_terminating,
    ready_since,
    reference_to,
    uid_of,
)
from tests.handover.model.selectors import selects

REACTION = 0.03  # Longer than a call of the function takes, so that it can read a stale status.


class Controller:
    """Syncs each object of its kind soon after anything that it watches has changed."""

    kind = ""
    watches = ()

    def __init__(self, store):
        self.store, self.clock = store, store.clock
        self._due = set()
        for kind in self.watches:
            store[kind].listeners.append(lambda *_: self.run_at(self.clock.now() + REACTION))

    def sync(self, thing):
        raise NotImplementedError

    def run_at(self, moment):
        def run():
            self._due.discard(moment)
            for thing in self.store[self.kind].all():
                self.sync(thing)

        if not any(moment - REACTION <= due <= moment for due in self._due):
            self._due.add(moment)
            self.clock.after(moment - self.clock.now(), run)

    def beside(self, thing, kind):
        """The objects of that kind in its namespace."""
        namespace = thing["metadata"]["namespace"]
        return [each for key, each in self.store[kind].objects.items() if key[0] == namespace]


class PodOwner(Controller):
    def claim_pods(self, owner):
        """Adopts the orphans that its selector matches, and lets go of pods that it does not."""
        claimed = []
        for pod in self.beside(owner, "Pod"):
            is_own, is_orphan = is_controlled_by(pod, owner), not controller_of(pod)
            if not (is_own or is_orphan):
                continue
            matches = selects(owner["spec"]["selector"], pod)
            references = pod["metadata"].get("ownerReferences", [])
            others = [each for each in references if each["uid"] != uid_of(owner)]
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
        """Comes back when the next one has been ready for minReadySeconds."""
        wait, now = owner["spec"].get("minReadySeconds", 0), self.clock.now()
        times = [ready_since(pod) + wait if wait else now for pod in pods if is_ready(pod)]
        if coming := [moment for moment in times if now < moment < now + wait + 1]:
            self.run_at(min(coming) + 2 * REACTION)
        return sum(moment <= now for moment in times)

    def report(self, owner, pods, **more):
        status = {
            "observedGeneration": owner["metadata"]["generation"],
            "replicas": len(pods),
            "readyReplicas": sum(map(is_ready, pods)),
            "availableReplicas": self.count_available(owner, pods),
        }
        self.store.patch(owner, {"status": status | more})


def template_hash(owner):
    return f"{zlib.crc32(json.dumps(owner['spec']['template'], sort_keys=True).encode()):08x}"
