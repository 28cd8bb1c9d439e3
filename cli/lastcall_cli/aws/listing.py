"""Reads long lists from the AWS APIs whose rate limit the command shares with controllers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from lastcall.aws.rate import RateLimit
from lastcall.aws.session import Aws, call

# The keys by which a reply points at its next page, and the parameters that take their values.
_NEXT_PAGE = {
    "NextMarker": "Marker",
    "NextRecordName": "StartRecordName",
    "NextRecordType": "StartRecordType",
    "NextRecordIdentifier": "StartRecordIdentifier",
}


def list_slowly(
    rate: RateLimit, aws: Aws, action: str, key: str, **parameters: object
) -> Iterator[Any]:
    """Yields the items under `key` of an ELB or Route 53 reply, keeping to the rate limit.

    A throttled page is read again after a pause, which boto3's paginators cannot do.
    """
    start: dict[str, str] = {}
    while True:
        page = rate.call(partial(call, aws, action, **parameters, **start))
        yield from page[key]
        start = {name: page[pointer] for pointer, name in _NEXT_PAGE.items() if page.get(pointer)}
        if not start:
            return
