"""The names of the types that every part of lastcall uses."""

from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")
Json = dict[str, Any]  # A JSON object, such as a Kubernetes manifest or a reply from AWS.
Labels = Mapping[str, str]  # Also a Service's selector, annotations, or an AWS resource's tags.
