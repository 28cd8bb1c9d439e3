"""The reminders of one invocation. Each change is written at once."""

from collections.abc import Iterable
from typing import TypeVar

from lastcall.aws.journal import serialise
from lastcall.drain.model.reminders import Caution, Reminder
from lastcall.errors import ApiError
from lastcall.reconcile.runtime.invocation import Invocation

R = TypeVar("R", bound=Reminder)

_SHOWN_FOR = 3 * 24 * 3600.0
_REPEATED_AFTER = 3600.0
_TIDY_FOR = 1.0


class Reminders:
    def __init__(self, run: Invocation, stored: Iterable[Reminder]) -> None:
        self._run = run
        self._all = {(reminder.KIND, reminder.key): reminder for reminder in stored}
        self._bodies = {key: serialise(reminder) for key, reminder in self._all.items()}

    def of(self, kind: type[R]) -> list[R]:
        return [reminder for reminder in list(self._all.values()) if isinstance(reminder, kind)]

    def get(self, kind: type[R], key: str) -> R | None:
        found = self._all.get((kind.KIND, key))
        is_valid = found is not None and self._run.clock.now() < found.expires_at
        return found if is_valid and isinstance(found, kind) else None

    def keep(self, reminder: Reminder) -> None:
        run, key, body = self._run, (reminder.KIND, reminder.key), serialise(reminder)
        if self._bodies.get(key) != body:
            run.runtime.journal.keep(reminder)
            self._all[key], self._bodies[key] = reminder, body

    def drop(self, reminder: Reminder | None) -> None:
        run = self._run
        if reminder is not None and (key := (reminder.KIND, reminder.key)) in self._all:
            run.runtime.journal.drop(reminder)
            del self._all[key], self._bodies[key]

    def drop_expired(self) -> None:
        """Removes those that have expired, for which DynamoDB would take days."""
        run, now = self._run, self._run.clock.now()
        expired = [reminder for reminder in self._all.values() if now >= reminder.expires_at]
        for _, error in run.writing.at_most(_TIDY_FOR).each(self.drop, expired):
            run.report("Reminder not removed", error)

    def warn(self, topic: str, text: str) -> bool:
        """Keeps the latest warning on each topic for users to see. Says if it is news."""
        now, known = self._run.clock.now(), self.get(Caution, topic)
        if known is not None and known.text == text and now < known.at + _REPEATED_AFTER:
            return False
        try:
            self.keep(Caution(key=topic, expires_at=now + _SHOWN_FOR, at=now, text=text))
        except ApiError as error:
            self._run.report("Warning not saved", error)
        return True
