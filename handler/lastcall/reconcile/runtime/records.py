"""The open drains of one invocation. Saves the ones that changed, and logs what is new in them."""

from collections.abc import Iterable
from contextlib import suppress

from lastcall.aws.journal import serialise
from lastcall.drain.model.record import MAX_TIMELINE, Drain, Leftover, Parked
from lastcall.drain.model.reminders import Outage, Recorded, Scheduled
from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome.disruptions import open_outages
from lastcall.drain.outcome.progress import BLOCKED
from lastcall.drain.outcome.settling import record_release
from lastcall.errors import ApiError, ConflictError, LastcallError
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.reminders import Reminders
from lastcall.reconcile.runtime.runtime import Known

HOOK_MAY_COME_FOR = 3600.0  # A group can take minutes to notice that an instance is dead.
_OUTAGE_FOLLOWED_FOR = 3600.0
_OFF_WITHIN = 30.0  # Of a two-minute warning's end.


class Records:
    def __init__(self, run: Invocation) -> None:
        """Reads the journal. Raises ApiError if that is not possible."""
        self._run = run
        self._journal = run.runtime.journal
        before = run.runtime.known
        contents = self._journal.read_open(
            {key: (known.body, known.drain) for key, known in before.items()}
        )
        self.known = run.runtime.known = {}
        for drain in contents.drains:
            key, known = drain.instance_id, before.get(drain.instance_id)
            if known is None or known.drain is not drain:
                known = Known(drain, contents.bodies[key], len(drain.timeline))
            self.known[key] = known
        self.drains = {
            drain.instance_id: drain for drain in contents.drains if not drain.released_at
        }
        # Released, but a failure left them among the open ones.
        self.unfiled = {drain.instance_id: drain for drain in contents.drains if drain.released_at}
        self.parked = {parked.instance_id: parked for parked in contents.parked}
        self.leftovers = contents.leftovers
        self.reminders = Reminders(run, contents.reminders)
        self.unreadable = set(contents.unreadable)
        for instance_id, why in contents.unreadable.items():
            run.log.failure("Journal record unreadable", LastcallError(why), instance=instance_id)

    def all(self) -> list[Drain]:
        return list(self.drains.values())

    def look_now(self, drain: Drain, *, at_instance: bool = False) -> None:
        """Has the drain taken through its stages in this pass, or the next."""
        if known := self.known.get(drain.instance_id):
            known.pace.next_look = 0.0
            known.pace.described_at = 0.0 if at_instance else known.pace.described_at

    def save(self, drain: Drain) -> None:
        """Stores it if it has changed. After a conflict it is left to the other pass."""
        key, body = drain.instance_id, serialise(drain)
        known = self.known.get(key)
        if known is None or known.drain is not drain:
            known = Known(drain, "", 0)
        if known.body == body:
            known.pace.is_unsaved = False
            return
        news, stored = drain.timeline[known.logged :], drain.model_copy()
        if len(stored.timeline) > MAX_TIMELINE:
            stored.trim()
            body = serialise(stored)
        try:
            self._store(stored)
        except ConflictError:
            self._forget(key)
            raise
        if drain.revision == 0:
            self._run.news.started.append(drain)
        if any(entry.reason == BLOCKED for entry in news):
            self._run.news.blocked.append(drain)
        drain.take_over(stored)
        known.body, known.logged = body, len(drain.timeline)
        known.saved_balancers = frozenset(drain.balancers)
        known.saved_at, known.pace.is_unsaved = self._run.clock.now(), False
        self.drains[key], self.known[key] = drain, known
        for entry in news:
            log = self._run.log.warning if entry.warning else self._run.log.info
            log("Drain progress", drain, detail=entry.text)
            if entry.reason and drain.node:
                self._run.news.for_nodes.append((drain, entry))

    def has_saved(self, drain: Drain, balancer_ids: Iterable[str]) -> bool:
        known = self.known.get(drain.instance_id)
        return known is not None and known.saved_balancers.issuperset(balancer_ids)

    def finish(self, drain: Drain) -> None:
        """Files a drain whose action is closed."""
        record_release(drain, self._run.clock.now())
        try:
            self.file(drain)
        except ConflictError:
            self._forget(drain.instance_id)
            raise
        except ApiError:
            with suppress(ApiError):
                self.save(drain)  # Or a later pass would complete the instance's next action.
            self._announce(drain)
            raise
        self._announce(drain)

    def file(self, drain: Drain) -> None:
        """Moves a released drain to the history."""
        at = drain.released_at or drain.started_at
        if drain.has_detached_pods and drain.node:
            leftover = Leftover(instance_id=drain.instance_id, node=drain.node, released_at=at)
            self._journal.add_leftover(leftover)
        if not drain.departure.is_held and drain.outcome is not Outcome.CALLED_OFF:
            self.reminders.keep(
                Recorded(
                    key=drain.instance_id,
                    expires_at=at + HOOK_MAY_COME_FOR,
                    started_at=drain.started_at,
                    leaves_by=drain.ceiling + _OFF_WITHIN if drain.departure.has_fixed_end else 0.0,
                )
            )
        if open_outages(drain):
            ends = at + _OUTAGE_FOLLOWED_FOR
            self.reminders.keep(
                Outage(key=drain.instance_id, expires_at=ends, started_at=drain.started_at)
            )
        for key in drain.dismissed:
            if scheduled := self.reminders.get(Scheduled, key):
                scheduled.dismissed = True
                self.reminders.keep(scheduled)
        if drain.departure.comes_back and drain.node:
            parked = Parked(
                instance_id=drain.instance_id,
                node=drain.node,
                parked_at=at,
                balancers={
                    key: membership
                    for key, membership in drain.balancers.items()
                    if membership.taken_out
                },
            )
            self._journal.park(parked)
        elif drain.instance_id in self.parked:
            self._journal.unpark(drain.instance_id)
        self._journal.finish(drain)
        self.unfiled.pop(drain.instance_id, None)
        self.known.pop(drain.instance_id, None)

    def _store(self, drain: Drain) -> None:
        earlier = self.unfiled.get(drain.instance_id)
        if earlier is None:
            self._journal.save(drain)
        else:
            self._journal.save_over(earlier, drain)
            del self.unfiled[drain.instance_id]

    def _announce(self, drain: Drain) -> None:
        self.drains.pop(drain.instance_id, None)
        self._run.log.released(drain, (drain.released_at or 0.0) - drain.started_at)
        self._run.news.finished.append(drain)

    def _forget(self, instance_id: str) -> None:
        self.drains.pop(instance_id, None)
        self.known.pop(instance_id, None)
