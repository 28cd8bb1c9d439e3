"""The journal's open items, as one invocation has them: the drains, and the reminders beside them.

A drain is saved only if it has changed, and saving logs the new lines of its timeline.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from lastcall.aws.journal import serialise
from lastcall.drain.model.record import MAX_TIMELINE, Drain
from lastcall.drain.model.reminders import (
    BadInput,
    Leftover,
    Outage,
    Parked,
    Recorded,
    Reminder,
    Scheduled,
)
from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome.disruptions import open_outages
from lastcall.drain.outcome.progress import BLOCKED
from lastcall.drain.outcome.settling import record_release
from lastcall.durations import DAY, FAR_AWAY
from lastcall.errors import ApiError, ConflictError, LastcallError
from lastcall.reconcile.runtime.invocation import Invocation, Work
from lastcall.reconcile.runtime.runtime import CachedDrain

R = TypeVar("R", bound=Reminder)

HOOK_MAY_COME_FOR = 3600.0  # An Auto Scaling group can take minutes to notice a dead instance.
_OUTAGE_FOLLOWED_FOR = 3600.0
_OFF_WITHIN = 30.0  # Of a two-minute warning's end.
_WARNING_SHOWN_FOR = 3 * DAY
_WARNING_REPEATED_AFTER = 3600.0


class Records:
    """The open drains, by instance id."""

    def __init__(self, run: Invocation) -> None:
        """Reads the journal. Raises ApiError if that fails."""
        self._run = run
        before = run.runtime.known
        contents = run.journal.read_open(
            {(cached.body, cached.drain.revision): cached.drain for cached in before.values()}
        )
        self.known = run.runtime.known = {}
        self.drains: dict[str, Drain] = {}
        self.unfiled: dict[str, Drain] = {}  # Released, but not yet moved to the history.
        for drain in contents.drains:
            key = drain.instance_id
            cached = before.get(key)
            if cached is None or cached.drain is not drain:
                cached = CachedDrain(drain, contents.bodies[key], len(drain.timeline))
            self.known[key] = cached
            (self.unfiled if drain.released_at else self.drains)[key] = drain
        self.reminders = Reminders(run, contents.reminders)
        self.unreadable = contents.unreadable.keys()
        for key, why in contents.unreadable.items():
            run.log.failure("Journal record unreadable", LastcallError(why), instance=key)

    def all(self) -> list[Drain]:
        return list(self.drains.values())

    def cached(self, drain: Drain) -> CachedDrain:
        """The drain's cache entry. A drain that is not stored gets an entry that nothing reads."""
        return self.known.get(drain.instance_id) or CachedDrain(drain)

    def look_now(self, drain: Drain, *, at_instance: bool = False) -> None:
        """Has the drain's stages run soon. With `at_instance`, EC2 is asked about it again too."""
        cached = self.cached(drain)
        cached.next_look = 0.0
        if at_instance:
            cached.described_at = 0.0

    def save(self, drain: Drain) -> None:
        """Stores the drain if it has changed. After a conflict, the other pass keeps the drain."""
        run = self._run
        key = drain.instance_id
        body = serialise(drain)
        cached = self.cached(drain)
        if cached.drain is not drain:
            cached = CachedDrain(drain)
        if cached.body == body:
            cached.is_unsaved = False
            return
        news = drain.timeline[cached.logged :]
        stored = drain.model_copy()
        if len(stored.timeline) > MAX_TIMELINE:
            stored.trim()
            body = serialise(stored)
        if earlier := self.unfiled.get(key):  # The instance's last drain still has its place.
            run.journal.add_to_history(earlier)
            stored.revision = earlier.revision
        with self._forgetting_on_conflict(key):
            run.journal.save(stored)
        self.unfiled.pop(key, None)
        if drain.revision == 0:
            run.news.started.append(drain)
        if any(entry.reason == BLOCKED for entry in news):
            run.news.blocked.append(drain)
        drain.take_over(stored)
        cached.body = body
        cached.logged = len(drain.timeline)
        cached.saved_balancers = frozenset(drain.balancers)
        cached.saved_at = run.now
        cached.is_unsaved = False
        self.drains[key] = drain
        self.known[key] = cached
        for entry in news:
            log = run.log.warning if entry.warning else run.log.info
            log("Drain progress", drain, detail=entry.text)
            if entry.reason and drain.node:
                run.news.for_nodes.append((drain, entry))

    def finish(self, drain: Drain) -> None:
        """Moves a drain whose lifecycle action is closed to the history, and has it announced."""
        record_release(drain, self._run.now)
        try:
            with self._forgetting_on_conflict(drain.instance_id):
                self.file(drain)
        except ConflictError:
            return  # The other pass announces the drain.
        except ApiError as error:
            with suppress(ApiError):
                self.save(drain)  # Otherwise a later pass would complete the next action too.
            self._run.report("Drain not moved to the history", error, drain)
        self.drains.pop(drain.instance_id, None)
        self._run.log.released(drain, (drain.released_at or 0.0) - drain.started_at)
        self._run.news.finished.append(drain)

    def file(self, drain: Drain) -> None:
        """Moves a released drain to the history, and stores notes of the work that must follow."""
        key = drain.instance_id
        at = drain.released_at or drain.started_at
        departure = drain.departure
        keep = self.reminders.keep
        if drain.has_detached_pods and drain.node:
            keep(
                Leftover(
                    key=key,
                    expires_at=at + FAR_AWAY,
                    instance_id=key,
                    node=drain.node,
                    released_at=at,
                )
            )
        if not departure.is_held and drain.outcome is not Outcome.CALLED_OFF:
            leaves_by = drain.ceiling + _OFF_WITHIN if departure.has_fixed_end else 0.0
            ends = at + HOOK_MAY_COME_FOR
            keep(
                Recorded(key=key, expires_at=ends, started_at=drain.started_at, leaves_by=leaves_by)
            )
        if open_outages(drain):
            keep(Outage(key=key, expires_at=at + _OUTAGE_FOLLOWED_FOR, started_at=drain.started_at))
        for scheduled in self.reminders.of(Scheduled):
            if scheduled.key in drain.dismissed:
                scheduled.dismissed = True
                keep(scheduled)
        if departure.comes_back and drain.node:
            taken_out = {arn: place for arn, place in drain.balancers.items() if place.taken_out}
            keep(
                Parked(
                    key=key,
                    expires_at=at + FAR_AWAY,
                    instance_id=key,
                    node=drain.node,
                    parked_at=at,
                    balancers=taken_out,
                )
            )
        else:
            self.reminders.drop(self.reminders.get(Parked, key))
        self._run.journal.finish(drain)
        self.unfiled.pop(key, None)
        self.known.pop(key, None)

    @contextmanager
    def _forgetting_on_conflict(self, instance_id: str) -> Iterator[None]:
        try:
            yield
        except ConflictError:
            self.drains.pop(instance_id, None)
            self.known.pop(instance_id, None)
            raise


class Reminders:
    """The journal's open items that are not drains. Each change is written to DynamoDB at once."""

    def __init__(self, run: Invocation, stored: Iterable[Reminder]) -> None:
        self._run = run
        self._all = {(type(reminder), reminder.key): reminder for reminder in stored}
        self._bodies = {key: serialise(reminder) for key, reminder in self._all.items()}

    def of(self, kind: type[R]) -> list[R]:
        """The journal items of one kind, with any that have expired but are not yet removed."""
        return [reminder for reminder in list(self._all.values()) if isinstance(reminder, kind)]

    def get(self, kind: type[R], key: str) -> R | None:
        """One journal item of this kind, or None if it is missing or has expired."""
        reminder = self._all.get((kind, key))
        return (
            reminder if isinstance(reminder, kind) and self._run.now < reminder.expires_at else None
        )

    def keep(self, reminder: Reminder) -> None:
        """Stores a journal item, unless the same content is stored already."""
        key = type(reminder), reminder.key
        body = serialise(reminder)
        if self._bodies.get(key) != body:
            self._run.journal.keep(reminder)
            self._all[key] = reminder
            self._bodies[key] = body

    def drop(self, reminder: Reminder | None) -> None:
        if reminder and (key := (type(reminder), reminder.key)) in self._all:
            self._run.journal.drop(reminder)
            del self._all[key], self._bodies[key]

    def drop_expired(self) -> None:
        """Removes the journal items that have expired. DynamoDB would take days to do so."""
        expired = [old for old in self._all.values() if self._run.now >= old.expires_at]
        self._run.each(Work.REMINDERS, self.drop, expired)

    def warn(self, topic: str, text: str) -> bool:
        """Stores the latest warning on a topic for `lastcall status`. Returns whether it is new."""
        now = self._run.now
        known = self.get(BadInput, topic)
        if known and known.text == text and now < known.at + _WARNING_REPEATED_AFTER:
            return False
        with self._run.reporting("Warning not saved"):
            self.keep(BadInput(key=topic, expires_at=now + _WARNING_SHOWN_FOR, at=now, text=text))
        return True

    def drop_warning(self, topic: str) -> None:
        self.drop(self.get(BadInput, topic))
