"""Workloads that a drain would harm, because lastcall cannot start their successors first."""

from lastcall.doctor.findings import Said, sentence, warning
from lastcall.doctor.inventory import Inventory
from lastcall.drain import exposure, shinyproxy, twins
from lastcall.drain.observed import Pod, Surroundings
from lastcall.drain.verdicts import Action
from lastcall.durations import format_duration
from lastcall.settings import Settings


def unprotected(seen: Inventory) -> Said:
    names = {member.pod.uid: member.workload for member in seen.members}
    found = {
        names[judged.pod.uid]: harms
        for judged, around in seen.survey.values()
        if judged.verdict.action is Action.EVICT
        and (harms := _harms(judged.pod, around, seen.settings))
    }
    for name, (problem, fix) in sorted(found.items()):
        yield warning(name, f"{name} {sentence(problem)}", fix)


def shinyproxy_server(seen: Inventory) -> Said:
    pods, selector = (one.pod for one in seen.members), seen.settings.shinyproxy_server_selector
    if missing := shinyproxy.missing_server_warning(pods, selector):
        fix = "Set ShinyproxyServerSelector. If no server runs, see `lastcall orphans`."
        yield warning("shinyproxy", missing, fix)


def _harms(pod: Pod, around: Surroundings, settings: Settings) -> tuple[str, str] | None:
    """The problem and its fix. The check of `ip` targets covers their longer lag."""
    why = twins.reason_against_twin(pod, around, settings)
    problems, fixes = [], []
    if why and around.workload and not twins.ready_elsewhere(around, {pod.node}):
        problems.append("is down while its node is drained")
        fixes.append("Run a replica on another node, under a disruption budget.")
    if why is None and twins.labels_to_unlist(pod, around) is None:
        why = "network policies select it by the labels of its Services"
    services = exposure.services_that_count(pod, around)
    if why and services and pod.pre_stop < settings.endpoint_lag:
        problems.append(f"stops while Service {services[0]} still sends it requests")
        fixes.append(f"Add a preStop sleep of {format_duration(settings.endpoint_lag)} or more.")
    return (f"{', and '.join(problems)}, as {why}", " ".join(fixes)) if problems else None
