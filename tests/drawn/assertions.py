"""The one assertion of the tests that play a scenario, on either stage."""

import pytest

from tests.drawn.trial import IN_AN_OUTAGE, Trial


def assert_no_fault(scenario, make_stage, arguments):
    """Fails with the drain's story, and with the command that plays it again from `arguments`.

    An outage of lastcall may cost requests, as docs/gate.md says, if the record admits them.
    `python -m tests.drawn` counts those drains too.
    """
    trial = Trial(scenario, make_stage)
    if any(fault.kind != IN_AN_OUTAGE for fault in trial.faults):
        pytest.fail(f"uv run python -m tests.drawn {arguments}\n{trial.report()}", pytrace=False)
