"""Workloads that a drain would harm. `lastcall check` finds them for four of the checks."""

from lastcall.drain.model.words import DisruptionKind as Kind
from lastcall.drain.pods import shinyproxy
from lastcall.probes.findings import CheckOutput, sentence, unknown, warning
from lastcall_cli.check.costs import Cost
from lastcall_cli.check.report import Finding
from lastcall_cli.doctor.facts import ClusterFacts

CHECKS = "budgets", "ip-targets", "local-services", "workloads"
BUDGETS, IP_TARGETS, LOCAL_SERVICES, WORKLOADS = CHECKS
_GATE_PREFIX = "target-health."


def gaps(check: str, seen: ClusterFacts) -> CheckOutput:
    """The gaps that belong to one of the four checks."""
    report = seen.workload_report
    for omission in report.omissions:
        if omission.hides_gaps:
            problem = f"{omission.subject}: {sentence(omission.cause)}"
            yield unknown(problem, "Get this permission, then run doctor again.")
    for found in report.findings:
        for cost in found.with_lastcall:
            owner, subject = _owner_and_subject(found, cost)
            if cost.is_gap and owner == check:
                more = f"For the YAML, run `lastcall check -n {found.key.namespace}`."
                fix = (
                    f"{found.advice} {more}"
                    if found.remedy and found.remedy.patches
                    else found.advice
                )
                yield warning(subject, f"{found.key.title}: {sentence(cost.text)}", fix)
        if check == IP_TARGETS:
            yield from _missing_readiness_gate(found)
        if check == WORKLOADS and found.unknown and not found.waived:
            yield f"{found.key.title} was not checked, as {sentence(found.unknown)}"


def _owner_and_subject(found: Finding, cost: Cost) -> tuple[str, str]:
    """The check that reports a gap, and the object that the gap is listed under."""
    app = found.app
    if cost.kind == Kind.WAIT_GIVEN_UP and app.budgets:
        return BUDGETS, ", ".join(budget.title for budget in app.budgets)
    if cost.kind == Kind.UNCOVERED_LAG and app.ip_groups:
        return IP_TARGETS, app.ip_groups[0].service
    if cost.kind == Kind.LAST_REPLICA and app.local:
        return LOCAL_SERVICES, app.local[0].title
    return WORKLOADS, f"{app.key.namespace}/{app.key.name}"


def _missing_readiness_gate(found: Finding) -> CheckOutput:
    """lastcall waits for a successor to be a healthy target, but a budget does not."""
    app = found.app
    has_gate = any(gate.startswith(_GATE_PREFIX) for gate in app.spec.readiness_gates)
    if app.ip_groups and not (has_gate or found.runs_twice or found.unknown):
        service = app.ip_groups[0].service
        yield warning(
            service,
            f"Service {service} has ip targets, and the pods of {app.key.title} have no "
            "readiness gate. A budget counts a new pod before the balancer uses it.",
            f"Run `kubectl label namespace {app.key.namespace} "
            "elbv2.k8s.aws/pod-readiness-gate-inject=enabled`, then restart the pods.",
        )


def shinyproxy_server(seen: ClusterFacts) -> CheckOutput:
    pods = (member.pod for member in seen.workload_pods)
    if missing := shinyproxy.missing_server_warning(pods, seen.settings.shinyproxy_server_selector):
        fix = "Set ShinyproxyServerSelector. If no server runs, see `lastcall orphans`."
        yield warning("shinyproxy", missing, fix)
