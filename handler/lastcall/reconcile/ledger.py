"""The open drains of one invocation. Saves the ones that changed, and tells what is new."""

from lastcall.aws.journal import serialise
from lastcall.drain.record import Drain, Entry, Parked
from lastcall.errors import ConflictError, LastcallError
from lastcall.kube.events import tell_node
from lastcall.reconcile.invocation import Invocation


class Ledger:
    def __init__(self, run: Invocation) -> None:
        """Reads the journal. Raises ApiError if that is not possible."""
        self._run = run
        self._journal = run.runtime.journal
        contents = self._journal.read_open()
        self.drains = {drain.instance_id: drain for drain in contents.drains}
        self.parked = {parked.instance_id: parked for parked in contents.parked}
        self.finished: list[Drain] = []
        self.unreadable = set(contents.unreadable)
        self._saved = {drain.instance_id: serialise(drain) for drain in contents.drains}
        self._told = {drain.instance_id: len(drain.timeline) for drain in contents.drains}
        for instance_id, why in contents.unreadable.items():
            run.log.failure("Journal record unreadable", LastcallError(why), instance=instance_id)

    def all(self) -> list[Drain]:
        return list(self.drains.values())

    def save(self, drain: Drain) -> None:
        """After a conflict the drain belongs to the other pass, and this one forgets it."""
        key = drain.instance_id
        if self._saved.get(key) == serialise(drain):
            return
        news = drain.timeline[self._told.get(key, 0) :]
        trimmed = drain.model_copy()
        trimmed.trim()
        try:
            self._journal.save(trimmed)
        except ConflictError:
            self.drains.pop(key, None)
            raise
        drain.revision, drain.timeline = trimmed.revision, trimmed.timeline
        self.drains[key] = drain
        self._saved[key], self._told[key] = serialise(drain), len(drain.timeline)
        for entry in news:
            self._tell(drain, entry)

    def finish(self, drain: Drain) -> None:
        now = self._run.clock.now()
        if drain.warm_pool == "returning" and drain.node:
            self._journal.park(
                Parked(instance_id=drain.instance_id, node=drain.node, parked_at=now)
            )
        elif drain.instance_id in self.parked:
            self._journal.unpark(drain.instance_id)
        finished = drain.model_copy(update={"released_at": now})
        self._journal.finish(finished)
        del self.drains[drain.instance_id]
        self._run.runtime.visited.pop(drain.instance_id, None)
        self._run.log.released(drain, now - drain.started_at)
        self.finished.append(finished)

    def _tell(self, drain: Drain, entry: Entry) -> None:
        log = self._run.log
        (log.warning if entry.warning else log.info)("Drain progress", drain, detail=entry.text)
        if entry.reason and drain.node and not self._run.closing_budget.spent:
            try:
                tell_node(self._run.kube, drain.node, entry)
            except LastcallError as error:
                log.warning("Event not posted on the Node", drain, error=str(error))
