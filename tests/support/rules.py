"""Inputs for the pure rules."""

from lastcall.drain.observed import Pod
from lastcall.settings import load_settings, variable

REQUIRED = {
    "LASTCALL_CLUSTER_NAME": "prod",
    "LASTCALL_QUEUE_URL": "http://127.0.0.1/1/lastcall.fifo",
    "LASTCALL_TABLE_NAME": "journal",
}
NOW = 1_800_000_000.0


def settings(**values):
    return load_settings(REQUIRED | {variable(name): value for name, value in values.items()})


def pod(name="app", owner_kind="ReplicaSet", **fields):
    return Pod("shop", name, f"uid-{name}", owner_kind=owner_kind, **fields)
