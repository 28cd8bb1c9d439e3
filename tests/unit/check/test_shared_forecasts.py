"""Workloads that are alike share one forecast. That must change no answer.

uv run python -m tests.check.test_shared_forecasts 20  # So many fresh seeds.
"""

import random
import sys

import pytest

from lastcall_cli.check import forecasts
from tests.support import manifests
from tests.support.check_cases import APART, BY_HOST, FOREIGN, LOCAL, ON_DISK, POLICY, RECREATE

AMOUNTS = [0, 1, 2, 3, 5, "0%", "25%", "50%", "90%", "100%"]


def draw_app(chance):
    pick = chance.choice
    replicas = pick([1, 1, 2, 2, 3, 4, 5, 9])
    sleep = pick([0, 0, 1, 2, 4, 5, 9, 10, 15, 19, 20, 119, 120, 200])
    pods = manifests.template(
        annotations=pick([{}] * 6 + [{"lastcall/replace": "false"}, {"lastcall/drain": "skip"}]),
        pre_stop=sleep and {"sleep": {"seconds": sleep}},
        terminationGracePeriodSeconds=sleep + pick([1, 30, 30, 400, 2000, 9000, 40000]),
        **pick([{}, {}, {"affinity": APART}, {"topologySpreadConstraints": [BY_HOST]}]),
        **pick([{}] * 9 + [{"volumes": ON_DISK["spec"]["volumes"]}]),
    )
    steps = {"rollingUpdate": {"maxSurge": pick(AMOUNTS), "maxUnavailable": pick(AMOUNTS)}}
    strategy = pick([{}, {}, RECREATE, steps])
    yield pick(
        [manifests.deployment(replicas, pods, strategy=strategy)] * 2
        + [manifests.stateful_set(replicas, pods, updateStrategy=pick([{}, steps]))]
    )
    plain = manifests.service()
    yield from pick(
        [
            *([], [plain], [plain], [plain, FOREIGN], [plain, FOREIGN, POLICY]),
            [plain, manifests.ingress("ip")],
            [manifests.service(manifests.NLB_IP)],
            [manifests.service(**LOCAL)],
            [manifests.service(publishNotReadyAddresses=True)],
        ]
    )
    if chance.random() < 0.4:
        yield manifests.budget(**{pick(["minAvailable", "maxUnavailable"]): pick(AMOUNTS)})


def differences(seed, count):
    chance = random.Random(seed)
    objects = [
        written | {"metadata": written["metadata"] | {"namespace": f"n{number}"}}
        for number in range(count)
        for written in draw_app(chance)
    ]
    shared = manifests.report_of(objects).findings
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forecasts, "_shape", lambda *_: object())
        patch.setattr(forecasts, "_PLAYED", forecasts._MOST_PLAYED)
        alone = manifests.report_of(objects).findings
    return [
        (with_cache.key, with_cache, without)
        for with_cache, without in zip(shared, alone, strict=True)
        if with_cache != without
    ]


@pytest.mark.parametrize(
    "count", [60, pytest.param(500, marks=[pytest.mark.slow, pytest.mark.release])]
)
def test_shared_and_unshared_forecasts_agree(count):
    assert differences(seed=count, count=count) == []


if __name__ == "__main__":
    for fresh_seed in random.sample(range(10**9), int(sys.argv[1])):
        print(fresh_seed, differences(fresh_seed, 500))
