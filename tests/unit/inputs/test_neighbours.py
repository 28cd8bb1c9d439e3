"""What is read from the objects around a pod."""

import pytest

from lastcall.clock import format_time, parse_time
from lastcall.drain.model.observed import share_of
from lastcall.kube.services import parse_service
from lastcall.kube.workloads import parse_job

ON_EVICTION = {"onPodConditions": [{"type": "DisruptionTarget"}]}


@pytest.mark.parametrize(
    ("spec", "status", "has_retries"),
    [
        ({}, {}, True),
        ({"backoffLimit": 0}, {}, False),
        ({"backoffLimit": 2}, {"failed": 1}, True),
        ({"backoffLimit": 2}, {"failed": 2}, False),
        ({"backoffLimit": 2}, {"active": 3}, False),
        ({"backoffLimitPerIndex": 0, "backoffLimit": 2**31 - 1}, {}, False),
        (
            {
                "backoffLimit": 0,
                "podFailurePolicy": {"rules": [ON_EVICTION | {"action": "Ignore"}]},
            },
            {},
            True,
        ),
        ({"podFailurePolicy": {"rules": [ON_EVICTION | {"action": "FailJob"}]}}, {}, False),
    ],
)
def test_whether_a_job_would_outlive_an_eviction(spec, status, has_retries):
    assert parse_job({"metadata": {}, "spec": spec, "status": status}).has_retries == has_retries


@pytest.mark.parametrize(
    ("name", "ports", "more", "only_scraped"),
    [
        ("karpenter", [{"name": "http-metrics", "port": 8080}], {}, True),
        ("external-dns", [{"name": "http", "port": 7979}], {}, True),
        ("cert-manager", [{"name": "tcp-prometheus-servicemonitor", "port": 9}], {}, True),
        ("operator-metrics-service", [{"name": "https", "port": 8443}], {}, True),
        ("loki-gateway", [{"name": "http-metrics", "port": 80}], {}, False),
        ("metrics-server", [{"name": "https", "port": 443}], {}, False),
        ("web", [{"name": "http", "port": 80}, {"name": "metrics", "port": 9100}], {}, False),
        ("statsd", [{"name": "metrics", "port": 8125, "protocol": "UDP"}], {}, False),
        ("public", [{"name": "metrics", "port": 80}], {"type": "LoadBalancer"}, False),
        ("peers", [], {"clusterIP": "None"}, False),
    ],
)
def test_which_services_are_only_scraped(name, ports, more, only_scraped):
    manifest = {"metadata": {"namespace": "shop", "name": name}, "spec": {"ports": ports, **more}}
    assert parse_service(manifest).only_scraped == only_scraped


@pytest.mark.parametrize(
    ("amount", "pods"), [(3, 3), ("25%", 2.5), ("0" * 5000 + "10%", 1), ("many", 0), (0, 0)]
)
def test_a_share_is_read_whatever_its_length(amount, pods):
    assert share_of(amount, 10) == pods


def test_a_time_past_the_last_year_can_be_written():
    assert format_time(parse_time("9999-12-31T23:59:59-23:59")) == "9999-12-31T23:59:59Z"
