"""Reads an event from a file, however an editor or a shell saved it."""

import json
from pathlib import Path

from lastcall.errors import LastcallError
from lastcall.messages import MAX_MESSAGE_LENGTH


def read_event_file(file: Path) -> object:
    """Returns the file's JSON. Raises an error that says what is wrong with a bad file."""
    try:
        with file.open("rb") as stream:
            data = stream.read(4 * MAX_MESSAGE_LENGTH + 1)
    except OSError as error:
        raise LastcallError(f"{file} cannot be read: {error.strerror}.") from error
    if len(data) > 4 * MAX_MESSAGE_LENGTH:
        raise LastcallError(f"{file} is larger than any event that Lambda accepts.")
    try:
        # Given bytes, json tells UTF-8, UTF-16 and UTF-32 apart, and drops a byte-order mark.
        return json.loads(data)
    except json.JSONDecodeError as error:
        raise LastcallError(
            f"{file} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}."
        ) from error
    except UnicodeDecodeError as error:
        raise LastcallError(f"{file} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise LastcallError(f"{file} is nested too deeply, or holds too long a number.") from error
