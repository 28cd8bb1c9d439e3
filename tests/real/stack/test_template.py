"""The SAM template's parameters, alarms, rules and conditions."""


def test_a_crashed_pass_blocks_the_queue_only_briefly(cluster):
    assert 0 < cluster.stack.visibility_timeout - cluster.stack.function["Timeout"] <= 10
