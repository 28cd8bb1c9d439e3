"""Two drains share a Deployment, whose controllers are played by a few lines of arithmetic."""

import math
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from lastcall.drain import replacements, residents
from lastcall.drain.allowances import Allowances
from lastcall.drain.plan import Step
from tests.support.replicas import SERVICE, around, budget, replica
from tests.support.rules import CLOSED_NODE, NOW, Scene

LEAVING = ("a", "b")
BUDGETS = st.one_of(
    st.none(),
    st.tuples(st.sampled_from([1, 2, 3, "50%", "100%"]), st.none()),
    st.tuples(st.none(), st.sampled_from([0, 1, 2, "50%"])),
)


class Deployment:
    def __init__(self, places, surge, limits, budget_label, pre_stop, starts):
        self.replicas, self.surge, self.limits, self.label = (
            len(places),
            surge,
            limits,
            budget_label,
        )
        self.starts, self.ready_at, self.now = list(starts), {}, 0
        self.pods = {
            f"uid-{number}": replica(str(number), node, pre_stop=pre_stop, grace=4)
            for number, node in enumerate(places)
        }
        self.made = len(places)

    @property
    def live(self):
        return [pod for pod in self.pods.values() if pod.is_live]

    @property
    def serving(self):
        return sum(pod.is_serving for pod in self.live)

    @property
    def needed(self):
        least, most = (
            math.ceil(int(one[:-1]) * self.replicas / 100) if isinstance(one, str) else one
            for one in self.limits or (0, None)
        )
        return max(0, self.replicas - most) if least is None else least

    def is_counted(self, pod):
        return bool(self.limits) and not (pod.detached and self.label in pod.detached.labels)

    @property
    def healthy(self):
        return sum(pod.ready and self.is_counted(pod) for pod in self.live)

    def allows(self, pod):
        return not self.is_counted(pod) or self.healthy > self.needed

    def tick(self, seconds):
        self.now += seconds
        for uid, pod in list(self.pods.items()):
            if (pod.kill_at or math.inf) <= NOW + self.now:
                del self.pods[uid]
            elif self.ready_at.get(uid, math.inf) <= self.now:
                self.pods[uid] = replace(pod, ready=True)
        while sum(not pod.detached for pod in self.live) < self.replicas:
            pod = replica(str(self.made), "staying", ready=False)
            self.pods[pod.uid] = pod
            self.ready_at[pod.uid] = self.now + self.starts[self.made % len(self.starts)]
            self.made += 1

    def observation(self, services):
        counts = {"healthy": self.healthy, "needed": self.needed, "expected": self.replicas}
        selector = {"app": "app=web", "tier": "tier=front"}[self.label]
        allowed = max(0, self.healthy - self.needed)
        budgets = (
            (budget(*self.limits, allowed=allowed, of=selector, **counts),) if self.limits else ()
        )
        fields = {"replicas": self.replicas, "surge": self.surge, "services": services}
        no_twin = "" if self.surge else "maxSurge is 0"
        seen = around(*self.pods.values(), budgets=budgets, no_twin=no_twin, **fields)
        return seen | {"leaving": frozenset(LEAVING)}

    def carry_out(self, drain, plan):
        now = NOW + self.now
        for change in plan.changes:
            if change.step is Step.RECOUNT:
                replacements.record_recount(drain, change.pod, now)
            elif change.step is Step.DETACH or self.is_allowed_for(drain, change.pod):
                self.pods[change.pod.uid] = replace(change.pod, detached=change.to)
        for pod in plan.evict:
            if self.is_allowed_for(drain, pod):
                self.pods[pod.uid] = replace(pod, kill_at=now + pod.grace)
                residents.signalled(drain, pod, "Evicted", now)

    def is_allowed_for(self, drain, pod):
        if self.allows(pod):
            residents.allowed_to_stop(drain, pod, NOW + self.now)
        else:
            residents.refused(drain, pod, "the budget", NOW + self.now, answered=True)
        return self.allows(pod)


@given(
    places=st.lists(st.sampled_from([*LEAVING, "staying"]), min_size=1, max_size=5),
    surge=st.integers(0, 3),
    limits=BUDGETS,
    budget_label=st.sampled_from(["app", "tier"]),
    pre_stop=st.sampled_from([0, 3]),
    starts=st.lists(st.sampled_from([1, 3, 8, math.inf]), min_size=1, max_size=3),
    services=st.sampled_from([(), (SERVICE,)]),
)
def test_ready_replicas_never_fall_below_what_a_plain_eviction_would_leave(services, **setup):
    web = Deployment(**setup)
    scenes = {node: Scene(replacement_wait="20s") for node in LEAVING}
    floor = max(setup["places"].count("staying"), min(web.replicas, web.needed))
    fewest = web.serving

    while web.now < 150 and not all(scene.drain.outcome for scene in scenes.values()):
        seen, allowances, plans = web.observation(services), Allowances(), []
        for name, scene in scenes.items():
            here = [pod for pod in web.pods.values() if pod.node == name]
            if scene.drain.outcome is None:
                node = replace(CLOSED_NODE, name=name)
                plans.append((scene.drain, scene.plan(*here, at=web.now, node=node, **seen)))
        for drain, plan in plans:
            allowances.trim(plan)
            web.carry_out(drain, plan)
            fewest = min(fewest, web.serving)
        web.tick(2)
        assert len(web.live) <= web.replicas + web.surge

    disruptions = [one.kind for scene in scenes.values() for one in scene.drain.disruptions]
    assert fewest >= floor
    assert fewest > 0 or "last-replica" in disruptions, "clean means clean"
    is_forbidden = web.needed > web.replicas or (setup["limits"] or ()) in (
        ("100%", None),
        (None, 0),
    )
    if web.surge and math.inf not in setup["starts"] and not is_forbidden:
        assert ({scene.drain.outcome for scene in scenes.values()}, disruptions) == ({"clean"}, [])
