"""The gate's URL, from the variables of its function. No output of a stack may hold the secret."""

from dataclasses import dataclass, field

from lastcall.aws.session import Aws
from lastcall.errors import LastcallError
from lastcall.settings import variable
from lastcall_cli.aws.functions import read_function


@dataclass(frozen=True)
class GateUrl:
    endpoint: str
    secret: str = field(repr=False)


def read_gate_url(aws: Aws, function: str) -> GateUrl:
    found = read_function(aws, function)
    if found is None:
        raise LastcallError(
            f"The gate's function {function} no longer exists. Deploy with Gate=false, and then "
            "with the gate again."
        )
    environment = found.get("Environment", {})
    if "Error" in environment:
        cause = environment["Error"].get("Message", "").rstrip(".")
        raise LastcallError(f"The variables of function {function} cannot be read: {cause}.")
    variables = environment.get("Variables", {})
    names = variable("gate_endpoint"), variable("gate_token")
    if missing := [name for name in names if not variables.get(name)]:
        raise LastcallError(
            f"Function {function} has no {' and no '.join(missing)}. Undo the change to it."
        )
    return GateUrl(*(variables[name] for name in names))
