"""Workloads that a drain would harm, although lastcall does all that it can for them."""

from lastcall.doctor.facts import ClusterFacts
from lastcall.doctor.findings import CheckOutput, sentence, warning
from lastcall.drain.model.observed import Pod, Surroundings
from lastcall.drain.pods import callers, shinyproxy, successors
from lastcall.drain.pods.peers import Peers
from lastcall.drain.pods.verdicts import ACCEPT_GAP, Action, accepts_gap
from lastcall.settings import Settings


def unprotected(seen: ClusterFacts) -> CheckOutput:
    names = {member.pod.uid: member.workload for member in seen.workload_pods}
    found = {
        names[judged.pod.uid]: harms
        for judged, around in seen.samples.values()
        if judged.verdict.action is Action.EVICT
        and not accepts_gap(judged.pod)
        and (harms := _harms(judged.pod, around, seen.settings, seen.clock.now()))
    }
    for name, (problem, fix) in sorted(found.items()):
        yield warning(name, f"{name} {sentence(problem)}", fix)


def shinyproxy_server(seen: ClusterFacts) -> CheckOutput:
    pods, selector = (
        (member.pod for member in seen.workload_pods),
        seen.settings.shinyproxy_server_selector,
    )
    if missing := shinyproxy.missing_server_warning(pods, selector):
        fix = "Set ShinyproxyServerSelector. If no server runs, see `lastcall orphans`."
        yield warning("shinyproxy", missing, fix)


def _harms(
    pod: Pod, around: Surroundings, settings: Settings, now: float
) -> tuple[str, str] | None:
    """How a drain would harm its callers, and the fix. `ip` targets have their own check."""
    why = successors.reason_against_successor(pod, around, settings)
    if why and (way := Peers({pod.node}, set(), now).last_in(pod, around)):
        fix = f'Run a second replica, or annotate its pods {ACCEPT_GAP}: "true".'
        return f"leaves {way.name} with no pod while its node is drained, as {why}", fix
    for service in callers.proxied(pod, around):
        if service.lists_unready and pod.pre_stop < settings.endpoint_lag:
            problem = f"cannot leave Service {service.title} first, as that publishes unready pods"
            return problem, "Turn publishNotReadyAddresses off, or keep it for a headless Service."
    return None
