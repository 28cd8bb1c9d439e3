"""For a name that matches nothing: the names that the caller may have meant."""

from contextlib import suppress
from difflib import get_close_matches

from lastcall.aws import eks
from lastcall.errors import DeniedError
from lastcall_cli.aws.tagged_resources import Inventory


def near_names(inventory: Inventory, wanted: str) -> list[str]:
    """Names like the wanted one, of clusters that exist or that only tags remember."""
    names = inventory.tagged_clusters()
    with suppress(DeniedError):
        names |= set(eks.list_clusters(inventory.aws))
    names.discard(wanted)
    wanted = wanted.lower()
    close = get_close_matches(wanted, {name.lower() for name in names}, n=5, cutoff=0.7)
    return sorted(name for name in names if name.lower() in close or wanted in name.lower())[:8]
