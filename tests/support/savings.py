"""Saves processor time that each test process would spend on repeating the same work."""

import gc
from functools import cache

from botocore.loaders import JSONFileLoader, Loader


def share_service_models():
    """Caches botocore's service models, which each command's own session would parse again."""
    JSONFileLoader.load_file = staticmethod(cache(JSONFileLoader().load_file))
    Loader.list_available_services = staticmethod(cache(Loader().list_available_services))


def collect_garbage_rarely():
    """Makes garbage collection rare, because a full collection walks all of moto and botocore."""
    gc.set_threshold(50_000, 20, 100)
