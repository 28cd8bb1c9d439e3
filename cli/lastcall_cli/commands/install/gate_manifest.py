"""The gate's manifest, with the URL of an installation's gate."""

from lastcall.errors import LastcallError
from lastcall_cli.aws.gate_url import GateUrl, read_gate_url
from lastcall_cli.connect import Connection
from lastcall_cli.options import read_data

_PLACEHOLDER = "https://gate.invalid/SECRET"


def gate_url(connection: Connection) -> GateUrl:
    stack = connection.stack
    if not (function := stack.outputs.get("GateFunctionName")):
        raise LastcallError(
            f"The installation for cluster {stack.settings.cluster_name} has no gate. Deploy it "
            "with Gate=private, as `lastcall doctor --before-install` shows."
        )
    return read_gate_url(connection.aws, function)


def gate_manifest(connection: Connection) -> str:
    url = gate_url(connection)
    return read_data("gate.yaml").replace(_PLACEHOLDER, f"{url.endpoint}/{url.secret}")
