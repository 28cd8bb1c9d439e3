import re

import pytest

from lastcall.events import TERMINATING
from lastcall_cli.doctor.groups import DEFAULT_HOOK
from tests.support.paths import ROOT

INFRA = ROOT / "infra"


@pytest.mark.parametrize("file", ["hook.yaml", "hook.tf"])
def test_snippets_make_the_same_hook_as_the_command(file):
    text = (INFRA / file).read_text()

    def value(name):
        return re.search(rf'^ *{name} *[:=] "?([^"\n]+)', text, re.IGNORECASE | re.MULTILINE)[1]

    assert int(value("heartbeat_?timeout")) == DEFAULT_HOOK.heartbeat_timeout
    assert value("default_?result") == DEFAULT_HOOK.default_result
    assert value("lifecycle_?transition") == TERMINATING
