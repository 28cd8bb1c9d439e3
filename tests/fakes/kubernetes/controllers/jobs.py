"""The Job controller, for Jobs that need one pod to succeed."""

from tests.fakes.kubernetes.controllers.base import PodOwner
from tests.fakes.kubernetes.objects import is_active, is_controlled_by, name_of

_FIRST_BACK_OFF = 10.0


class Jobs(PodOwner):
    kind = "Job"
    watches = ("Job", "Pod")

    def __init__(self, store):
        super().__init__(store)
        self._retry_at = {}  # By name.

    def sync(self, job):
        name = name_of(job)
        status = job["status"]
        now = self.clock.now()
        pods = [pod for pod in self.in_namespace_of(job, "Pod") if is_controlled_by(pod, job)]
        if status.get("conditions") or any(map(is_active, pods)):
            return
        if any(pod["status"]["phase"] == "Succeeded" for pod in pods):
            self._end(job, "Complete", succeeded=1)
        elif status.get("active"):
            failed = status.get("failed", 0) + 1
            self.store.patch(job, {"status": {"active": 0, "failed": failed}})
            self._retry_at[name] = now + _FIRST_BACK_OFF * 2 ** (failed - 1)
            self.run_at(self._retry_at[name] + 1)
        elif status.get("failed", 0) > job["spec"]["backoffLimit"]:
            self._end(job, "Failed")
        elif now >= self._retry_at.get(name, now):
            self.create_pod(job, {"batch.kubernetes.io/job-name": name}, generateName=f"{name}-")
            self.store.patch(job, {"status": {"active": 1}})

    def _end(self, job, condition, **counts):
        status = {"active": 0, "conditions": [{"type": condition, "status": "True"}], **counts}
        self.store.patch(job, {"status": status})
