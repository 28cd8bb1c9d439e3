"""`terraform destroy` and `helm uninstall`, wired as docs/teardown.md shows."""

import pytest

from lastcall_sandbox.estate import estate_of
from lastcall_sandbox.timing import wait_until
from tests.real.terraform.workspace import AWS_PROVIDER
from tests.support.teardown import is_untouched

pytestmark = [pytest.mark.tools, pytest.mark.timeout(900)]

CHART = """
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}}
spec: {type: LoadBalancer, ports: [{port: 80}]}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-farewell
  annotations: {helm.sh/hook: pre-delete}
spec:
  template:
    spec: {restartPolicy: Never, containers: [{name: main, image: sandbox.invalid/none}]}
"""
STACK = """
resource "terraform_data" "node_group" {}

resource "helm_release" "shop" {
  name       = "shop"
  chart      = "./chart"
  namespace  = "%s"
  timeout    = 60
  depends_on = [terraform_data.node_group]
}

module "teardown" {
  source     = "./teardown"
  cluster    = "sandbox"
  region     = "eu-west-1"
  depends_on = [terraform_data.node_group, helm_release.shop]
}
"""
GROUP = """
resource "aws_autoscaling_group" "web" {
  name                 = "web"
  launch_configuration = "workers"
  vpc_zone_identifier  = ["%s"]
  min_size             = 0
  max_size             = 1
  %s
}
"""


@pytest.fixture
def hooks_run(cluster, workspace):
    """Writes the Helm chart, and returns a list of the releases whose pre-delete hook has run."""
    workspace.write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}")
    workspace.write("chart/templates/all.yaml", CHART)
    kubelet = cluster.cluster.kubelet
    ran = []

    def finish(life, what):
        if what == "ready" and "-farewell-" in life.name:
            ran.append(life.name.partition("-")[0])
            cluster.timers.after(0.5, lambda: kubelet.exit(life))

    kubelet.listeners.append(finish)
    return ran


def test_only_an_armed_destroy_empties_the_cluster(cluster, workspace, hooks_run, lastcall):
    namespace = cluster.apps.namespace
    target = "-target=terraform_data.node_group"
    with estate_of(cluster) as estate:
        estate.service("web")
        app = cluster.apps.deployment("app", on=estate.karpenter.launch("default"))
        workspace.run("helm", "install", "blog", "./chart", "--namespace", namespace)
        workspace.write("main.tf", STACK % namespace)
        workspace.copy("infra/teardown-armed", "teardown")
        workspace.init()
        workspace.apply()
        wait_until(lambda: estate.resources.balancers == 3, "the balancers")

        for armed_for in ("", "sandbox-2", "*"):
            stopped = workspace.destroy(target, check=False, LASTCALL_TEARDOWN=armed_for)
            assert stopped.returncode == 1
            assert "again with LASTCALL_TEARDOWN=sandbox\n" in stopped.stdout
            assert "again with LASTCALL_SKIP_TEARDOWN=1" in stopped.stdout
        assert estate.resources.balancers == 3
        assert hooks_run == []
        workspace.destroy("-target=module.teardown", LASTCALL_SKIP_TEARDOWN="1")
        assert is_untouched(cluster)
        assert app.first.running
        assert estate.resources.balancers == 3

        workspace.apply()
        destroyed = workspace.destroy(LASTCALL_TEARDOWN="other,sandbox")
        workspace.run("helm", "uninstall", "blog", "--namespace", namespace, "--timeout", "60s")
        estate.delete_cluster()

    assert "Cluster sandbox can be deleted now." in destroyed.stdout
    assert hooks_run == ["shop", "blog"]
    left = lastcall("leaks", "sandbox", "-o", "json").json
    assert left["state"] == "gone"
    assert left["resources"] == []
    assert left["not_checked"] == []


@pytest.mark.release
def test_an_initial_hook_replaces_an_existing_group_as_the_advice_warns(cluster, workspace):
    block = """initial_lifecycle_hook {
      name                 = "lastcall"
      lifecycle_transition = "autoscaling:EC2_INSTANCE_TERMINATING"
    }"""
    workspace.write("main.tf", AWS_PROVIDER + GROUP % (cluster.cloud.subnet_id, ""))
    workspace.init()
    workspace.apply()

    workspace.write("main.tf", AWS_PROVIDER + GROUP % (cluster.cloud.subnet_id, block))

    assert "aws_autoscaling_group.web must be replaced" in workspace.run("terraform", "plan").stdout
