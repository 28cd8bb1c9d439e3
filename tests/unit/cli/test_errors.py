"""Each mistake gives one line with its cause and the next step."""

import json

import pytest

from lastcall.errors import LastcallError
from lastcall_sandbox import DATA
from lastcall_sandbox.event_files import read_event_file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_an_event_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = (DATA / "events" / "terminate.json").read_text()
    (tmp_path / "event.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))

    assert read_event_file(tmp_path / "event.json") == json.loads(text)


def test_broken_json_gives_its_line_and_column(tmp_path):
    (tmp_path / "event.json").write_text('{\n  "a": 1\n  "b": 2\n}')
    with pytest.raises(LastcallError, match="line 3, column 3"):
        read_event_file(tmp_path / "event.json")
