"""Reads what is left in AWS. Writes nothing."""

from dataclasses import replace

from lastcall.aws.tagged_resources import Inventory, Kind
from lastcall.kube.persistent_volumes import list_volumes
from lastcall.teardown.context import TeardownContext
from lastcall.teardown.leftovers import Circumstances, Fate, Leftover


def circumstances(site: TeardownContext, *, volumes_leak: bool) -> Circumstances:
    volumes = list_volumes(site.kube) if volumes_leak else []
    retained = {each.ebs_id for each in volumes if each.retained}
    return Circumstances(site.cluster, True, site.owners.find(), volumes_leak, retained)


def leftovers(inventory: Inventory, known: Circumstances) -> list[Leftover]:
    """Leaks come first, in the order in which they can be deleted."""
    found = [known.judge(each) for each in inventory.read()]
    return sorted(found, key=lambda each: list(Fate).index(each.fate))


def with_protection(inventory: Inventory, found: list[Leftover]) -> list[Leftover]:
    """Costs a call for each leaked balancer."""
    return [
        replace(each, protected=True, reason=f"{each.reason}, and deletion protection is on")
        if each.fate is Fate.LEAKED
        and each.resource.kind is Kind.BALANCER
        and inventory.is_protected(each.resource)
        else each
        for each in found
    ]
