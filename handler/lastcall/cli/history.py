"""`lastcall history`."""

from itertools import islice

from lastcall.aws.journal import Journal
from lastcall.cli.connect import Connection
from lastcall.cli.follow import show_disruptions
from lastcall.cli.naming import is_named, title
from lastcall.cli.options import Format
from lastcall.cli.output import say, show_json
from lastcall.clock import format_time
from lastcall.drain.summary import in_full
from lastcall.durations import format_duration
from lastcall.errors import LastcallError


def show_history(connection: Connection, node: str | None, limit: int, output: Format) -> None:
    skipped: list[str] = []
    finished = Journal(connection.aws, connection.settings).read_finished(skipped.append)
    drains = list(islice((drain for drain in finished if is_named(drain, node)), limit))
    if skipped:
        count = f"{len(skipped)} record{'s' * (len(skipped) > 1)}"
        text = f"Skipped {count} that this release cannot read: {skipped[0]}. Upgrade lastcall."
        say(text, "yellow", stderr=True)
    if node is not None and not drains:
        raise LastcallError(
            f"No drain of {node!r} finished in the last 30 days. "
            "If it is still held, see `lastcall status`."
        )
    if output is Format.JSON:
        show_json({"drains": [in_full(drain) for drain in drains], "skipped": len(skipped)})
        return
    if not drains:
        say("No drain finished in the last 30 days.")
    for drain in reversed(drains):  # The newest ends up next to the prompt.
        say(f"{title(drain)}  {drain.outcome}, from {format_time(drain.started_at)}", "bold")
        for entry in drain.timeline:
            offset = "+" + format_duration(entry.at - drain.started_at)
            say(f"{offset:>11}  {entry.text}", "yellow" if entry.warning else "")
        show_disruptions(drain)
        for foreseen in drain.foreseen:
            say(f"  Foreseen ({foreseen.kind}): {foreseen.text}. {foreseen.remedy}.", "yellow")
        say()
