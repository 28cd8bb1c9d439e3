"""The earlier name of the module `interceptor`."""

from lastcall_sandbox.aws.interceptor import Call, Fault

__all__ = ["Call", "Fault"]
