"""Checks that the parts of an installation are of one release."""

from lastcall.kube.server import rbac_version
from lastcall.probes.findings import CheckOutput, warning
from lastcall.version import VERSION, is_older
from lastcall_cli.doctor.facts import ClusterFacts


def release(seen: ClusterFacts, function_version: str | None) -> CheckOutput:
    if function_version is None:
        yield "The function gave no version, so its RBAC was not compared with it."
        return
    if function_version != VERSION:
        yield f"The function is version {function_version}, and this command {VERSION}."
    version = rbac_version(seen.kube)
    if version is None:
        yield "There is no ClusterRole lastcall, whose version could be compared."
    elif is_older(version, function_version):
        its = f"version {version}" if version else "an earlier release"
        yield warning(
            "lastcall",
            f"ClusterRole lastcall is of {its}, and the function of {function_version}. "
            "It may lack rights that drains now use.",
            f"With the command of {function_version}, run `lastcall rbac | kubectl apply -f -`.",
        )
