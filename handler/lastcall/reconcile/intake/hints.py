"""The gate's hints. Each stays in the journal until a pass has taken it in."""

from collections.abc import Sequence

from lastcall.aws.session import chunks
from lastcall.drain.model import pacing
from lastcall.drain.model.reminders import Pulse
from lastcall.errors import ApiError
from lastcall.events import HintsLeft
from lastcall.notices import Eviction
from lastcall.reconcile.runtime.batch import Batch
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records

_MOST_IN_A_PASS = 3000
_MOST_IN_A_CALL = 25
_CLOCKS_DIFFER_BY = 0.1
_RETRY_AFTER = 10.0


class Hints:
    def __init__(self, run: Invocation, records: Records, batch: Batch) -> None:
        self._run = run
        self._stored: dict[str, Eviction | None] = {}
        if batch.of(HintsLeft):
            run.come_back_by(pacing.hints_announced_until(run.clock.now()) + _CLOCKS_DIFFER_BY)
        signs = batch.of(HintsLeft), batch.of(Eviction), records.reminders.of(Pulse)
        run.runtime.has_gate |= any(signs)
        try:
            for hint in batch.of(Eviction):  # Release 0.3.0 queued each hint.
                run.runtime.journal.leave_hint(hint)
            if run.runtime.has_gate:
                self._stored = run.runtime.journal.read_hints(_MOST_IN_A_PASS)
        except ApiError as error:
            run.report("Hints not read", error)
            run.is_behind = True
        run.is_behind |= len(self._stored) == _MOST_IN_A_PASS
        hints = sorted(filter(None, self._stored.values()), key=lambda hint: hint.asked_at)
        if len(hints) < len(self._stored):
            run.log.ignored("a hint in the journal cannot be read", None)
        self.held = [hint for hint in hints if not hint.observed_pod]
        self.observed = [hint for hint in hints if hint.observed_pod]

    def keep_only(self, again: Sequence[Eviction]) -> None:
        """Removes all the hints that were read, but for those to try again."""
        run, kept = self._run, set(again)
        done = [key for key, hint in self._stored.items() if hint not in kept]
        calls = chunks(done, _MOST_IN_A_CALL)
        for _, error in run.writing.each(run.runtime.journal.drop_hints, calls):
            run.report("Hints not removed", error)
        if self._stored and run.is_behind:
            run.come_back_by(run.clock.now())
        elif again:
            run.come_back_by(run.clock.now() + _RETRY_AFTER)
