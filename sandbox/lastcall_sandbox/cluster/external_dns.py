"""Simulates external-dns, which makes a hosted zone match the Services once in each interval."""

from typing import Any

from lastcall_sandbox.aws.cloud import Cloud
from lastcall_sandbox.cluster.admin import Admin, Json
from lastcall_sandbox.cluster.apps import App
from lastcall_sandbox.cluster.operators import Operator
from lastcall_sandbox.timing import Timers

DOMAIN = "sandbox.invalid"


class ExternalDnsController(Operator):
    """Gives each Service that has a load balancer an alias, and a TXT record of its owner."""

    def __init__(self, admin: Admin, timers: Timers, app: App, cloud: Cloud) -> None:
        super().__init__(admin, timers, app)
        arguments = app.first.pod["spec"]["containers"][0]["args"]
        self._flags = dict(argument.removeprefix("--").split("=", 1) for argument in arguments)
        self._route53 = cloud.client("route53")
        reply = self._route53.create_hosted_zone(Name=DOMAIN, CallerReference=app.first.uid)
        self.zone: str = reply["HostedZone"]["Id"].rpartition("/")[2]
        self.published: dict[str, list[Json]] = {}  # By the Service's name.
        self._queue(self._synchronise)

    def _synchronise(self) -> bool:
        wanted = {
            service["metadata"]["name"]: self._wanted(service, balancers[0]["hostname"])
            for service in self._admin.items("/api/v1/services")
            if (balancers := service["status"].get("loadBalancer", {}).get("ingress"))
        }
        for name in wanted.keys() - self.published.keys():
            self.change("CREATE", wanted[name])
            self.published[name] = wanted[name]
        if self._flags["policy"] == "sync":
            for name in self.published.keys() - wanted.keys():
                self.change("DELETE", self.published.pop(name))
        self._queue(self._synchronise, float(self._flags["interval"].removesuffix("s")))
        return True

    def _wanted(self, service: Json, host: str) -> list[Json]:
        return self.records_of(service["metadata"]["namespace"], service["metadata"]["name"], host)

    def records_of(self, namespace: str, name: str, host: str) -> list[Json]:
        """Returns the alias and the TXT record that external-dns would create for a Service."""
        alias = {"HostedZoneId": "Z2IFOLAFXWLO4F", "DNSName": host, "EvaluateTargetHealth": True}
        claim = (
            f'"heritage=external-dns,external-dns/owner={self._flags["txt-owner-id"]},'
            f'external-dns/resource=service/{namespace}/{name}"'
        )
        text: dict[str, Any] = {"Type": "TXT", "TTL": 300, "ResourceRecords": [{"Value": claim}]}
        return [
            {"Name": f"{name}.{DOMAIN}.", "Type": "A", "AliasTarget": alias},
            {"Name": f"a-{name}.{DOMAIN}.", **text},
        ]

    def change(self, action: str, records: list[Json]) -> None:
        changes = [{"Action": action, "ResourceRecordSet": record} for record in records]
        self._route53.change_resource_record_sets(
            HostedZoneId=self.zone, ChangeBatch={"Changes": changes}
        )
