"""The StatefulSet controller. A new pod has the old pod's name, so it comes once that is gone."""

from tests.fakes.kubernetes.controllers.base import PodOwner, template_hash
from tests.fakes.kubernetes.objects import is_terminating, name_of

_REVISION = "controller-revision-hash"


class StatefulSets(PodOwner):
    kind = "StatefulSet"
    watches = ("StatefulSet", "Pod")

    def sync(self, owner):
        pods = {name_of(pod): pod for pod in self.claim_pods(owner)}
        names = [f"{name_of(owner)}-{number}" for number in range(owner["spec"]["replicas"])]
        revision = f"{name_of(owner)}-{template_hash(owner)}"
        if self._fill(owner, names, pods, revision):
            self._update(owner, [pods.get(name) for name in names], revision)
        self.report(owner, pods.values(), updateRevision=revision)

    def _fill(self, owner, names, pods, revision):
        """Creates the missing pods. Returns False if it must wait for a pod before it goes on."""
        taken = {name_of(pod) for pod in self.in_namespace_of(owner, "Pod")}
        for name in names:
            if name not in taken:
                labels = {_REVISION: revision, "statefulset.kubernetes.io/pod-name": name}
                self.create_pod(owner, labels, name=name)
            is_ordered = owner["spec"]["podManagementPolicy"] == "OrderedReady"
            if is_ordered and not self._is_available(owner, pods.get(name)):
                return False
        return True

    def _update(self, owner, pods, revision):
        """Replaces outdated pods one at a time, from the highest ordinal down."""
        for pod in reversed(pods):
            if pod and pod["metadata"]["labels"][_REVISION] != revision:
                self.store.delete(pod)
                return
            if not self._is_available(owner, pod):
                return

    def _is_available(self, owner, pod):
        return pod and not is_terminating(pod) and self.count_available(owner, [pod])
