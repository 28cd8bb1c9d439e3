"""The controller revokes a security group's rule when the group's last node is labelled."""

from dataclasses import replace

import pytest

from lastcall.drain.balancers.security_groups import holds_last_rule
from lastcall.drain.model import marks
from lastcall.drain.model.marks import Mark
from tests.support.rules import NOW, OPEN_NODE, Scene

CORDONED = marks.with_marks(
    OPEN_NODE, {Mark.CORDON, Mark.SOFT_TAINT, Mark.NO_SCALE_DOWN, Mark.NO_CAPACITY}
)
LAST = {"node": CORDONED, "holds_last_rule": True}


def leaving(instance_id, *groups, is_labelled=False):
    drain = Scene().drain
    drain.instance_id = instance_id
    drain.instance.security_groups = list(groups)
    drain.closing.labelled_at = NOW if is_labelled else None
    return drain


def in_a_balancer(**values):
    scene = Scene(**values)
    read(scene, 0, i_1="healthy")
    return scene


def read(scene, at, **states):
    scene.read(at, delay=30, i_2="healthy", **states)


@pytest.mark.parametrize(
    ("others", "staying", "is_last"),
    [
        ([], {"a", "b"}, False),
        ([], {"a"}, True),
        ([leaving("i-3", "a", "b")], set(), False),
        ([leaving("i-1", "a", "b")], set(), True),
        ([leaving("i-3", "a", "b", is_labelled=True)], set(), True),
    ],
    ids=["shared", "one of its own", "a later node", "an earlier node", "a labelled node"],
)
def test_which_node_keeps_the_rule(others, staying, is_last):
    assert holds_last_rule(leaving("i-2", "a", "b"), others, staying) is is_last


def test_the_last_node_is_labelled_only_once_it_has_left_its_balancers():
    scene = in_a_balancer()
    assert Mark.LABEL not in scene.plan(**LAST).marks

    read(scene, 1, i_1="draining")
    assert Mark.LABEL not in scene.plan(at=1, **LAST).marks

    read(scene, 31)
    assert Mark.LABEL in scene.plan(at=31, **LAST).marks


def test_the_label_also_waits_for_the_other_nodes_that_need_the_rule():
    scene = in_a_balancer()
    scene.plan(**LAST)
    read(scene, 31)
    assert Mark.LABEL not in scene.plan(at=31, rule_needed_until=NOW + 50, **LAST).marks
    assert Mark.LABEL in scene.plan(at=50, rule_needed_until=NOW + 50, **LAST).marks


def test_the_label_goes_on_at_once_if_lastcall_may_not_deregister():
    assert Mark.LABEL in in_a_balancer(watch_only="true").plan(**LAST).marks


def test_a_rule_that_someone_elses_taint_may_have_cost_is_recorded():
    scene = in_a_balancer()
    tainted = replace(CORDONED, taints=(*CORDONED.taints, marks.KARPENTER_TAINT))
    scene.plan(node=tainted, holds_last_rule=True)
    assert scene.drain.unvouched == ["web"]
