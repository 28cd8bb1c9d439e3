"""Reads whole lists from AWS's APIs, page by page.

A failed call raises an ApiError that names its IAM action, so a denial says what to allow.
"""

from collections.abc import Iterator
from typing import Any

from lastcall.aws.rate import RateLimit
from lastcall.aws.session import Aws, calling

# The keys by which a reply points at its next page, and the parameters that take their values.
_NEXT_PAGE = {
    "NextMarker": "Marker",
    "NextRecordName": "StartRecordName",
    "NextRecordType": "StartRecordType",
    "NextRecordIdentifier": "StartRecordIdentifier",
}


def search(aws: Aws, service: str, method: str, items: str, **parameters: object) -> Iterator[Any]:
    """Calls a boto3 method, and yields what the JMESPath `items` selects from each page."""
    with calling(_iam_action(service, method)):
        yield from aws.client(service).get_paginator(method).paginate(**parameters).search(items)


def list_slowly(
    rate: RateLimit, aws: Aws, service: str, method: str, key: str, **parameters: object
) -> Iterator[Any]:
    """Yields the items under `key` of an ELB or Route 53 reply, keeping to the rate limit.

    A throttled page is read again after a pause, which boto3's paginators cannot do.
    """
    start: dict[str, str] = {}

    def read_page() -> Any:
        with calling(_iam_action(service, method)):
            return getattr(aws.client(service), method)(**parameters, **start)

    while True:
        page = rate.call(read_page)
        yield from page[key]
        start = {name: page[pointer] for pointer, name in _NEXT_PAGE.items() if page.get(pointer)}
        if not start:
            return


def _iam_action(service: str, method: str) -> str:
    prefix = "elasticloadbalancing" if service.startswith("elb") else service
    return f"{prefix}:{method.title().replace('_', '')}"
