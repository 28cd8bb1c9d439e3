"""Named drains on the real control plane: the record tells the truth, and nobody is worse off."""

from functools import partial

import pytest

from tests.drawn.assertions import assert_no_fault
from tests.drawn.named import NAMED, UNDER_A_HOOK
from tests.drawn.stages.on_sandbox import OnSandbox
from tests.support.cases import slow

QUICK = "statefulset-waits-for-a-new-node"
OTHERS = [name for name in (*UNDER_A_HOOK, "kubectl", "autoscaler") if name != QUICK]


@pytest.mark.parametrize("name", [QUICK, *slow(*OTHERS)])
def test_a_named_drain_on_the_real_control_plane(rig, name):
    assert_no_fault(NAMED[name], partial(OnSandbox, rig), f"{name} --sandbox")
