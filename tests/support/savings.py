"""Work that a process of tests would do again and again, with the same result."""

import gc
from functools import cache

from botocore.loaders import JSONFileLoader, Loader


def share_service_models():
    """Each command has a boto3 session of its own, which would find and parse them anew."""
    JSONFileLoader.load_file = staticmethod(cache(JSONFileLoader().load_file))
    Loader.list_available_services = staticmethod(cache(Loader().list_available_services))


def collect_garbage_rarely():
    """A full collection walks all of moto and of those models."""
    gc.set_threshold(50_000, 20, 100)
