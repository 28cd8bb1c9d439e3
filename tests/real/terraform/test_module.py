"""infra/terraform, applied with real Terraform. The sandbox runs the zip that it uploads."""

import json
import os
import re
import shutil
import sys
import time
from contextlib import ExitStack
from functools import partial

import pytest
import yaml
from filelock import FileLock
from moto.iam.models import AWSManagedPolicy

from lastcall.version import VERSION
from lastcall_sandbox.artifact import runnable
from lastcall_sandbox.aws.resources import Resources
from lastcall_sandbox.aws.template import Template, source
from lastcall_sandbox.hosting import Host
from tests.real.terraform.workspace import AWS_PROVIDER
from tests.support.auto_scaling import hooks_of
from tests.support.cluster import sessions_of
from tests.support.paths import ROOT
from tests.support.releases import RELEASES, unpack, without_the_policy
from tests.support.shop import Shop
from tools.settings.parameters import read_parameters

pytestmark = [pytest.mark.tools, pytest.mark.timeout(1500)]

TOPIC = "arn:aws:sns:eu-west-1:123456789012:pages"
OTHER_WAY = {
    "WatchOnly": "true",
    "FollowMaintenance": "false",
    "OnRebalance": "drain",
    "MaxParallel": "3",
    "BalancerRate": "1.5",
    "AlarmTopicArn": TOPIC,
    "OutcomeTopicArn": TOPIC,
    "CreateDashboard": "true",
    "CreateAccessEntry": "false",
    "PermissionsBoundaryArn": "arn:aws:iam::123456789012:policy/bounds",
    "MemorySize": "1024",
    "Gate": "true",
}

KEY = "arn:aws:kms:eu-west-1:123456789012:key/1234"
LOCKED_DOWN = {"KmsKeyArn": KEY, "BalancerTag": "team=shop", "NamespaceMaxHold": "*=1h"}
TOKENS = {"GateToken": "new" * 11, "GatePreviousToken": "old" * 11}


def snake(name):
    return re.sub("(?<=.)(?=[A-Z])", "_", name).lower()


@pytest.fixture
def module(cluster, workspace):
    """Returns a function that applies the Terraform module with stack parameters and variables."""
    initialised = set()

    def apply(parameters=(), package="lastcall.zip", folder="infra/terraform", **variables):
        shutil.rmtree(workspace.folder / "lastcall", ignore_errors=True)
        workspace.copy(folder, "lastcall")
        given = {snake(name): value for name, value in dict(parameters).items()} | variables
        given |= {"source": "./lastcall", "cluster_name": cluster.name, "package": package}
        outputs = {"lastcall": {"value": "${module.lastcall}", "sensitive": True}}
        workspace.write("provider.tf", AWS_PROVIDER)
        workspace.write(
            "main.tf.json", json.dumps({"module": {"lastcall": given}, "output": outputs})
        )
        if folder not in initialised:  # An earlier release has fewer providers.
            initialised.add(folder)
            workspace.init()
        apply.stdout = workspace.apply().stdout
        return json.loads((workspace.folder / "terraform.tfstate").read_text())

    return apply


@pytest.fixture
def no_code(cluster, workspace):
    """Deletes the sandbox's stack, and writes an empty zip for tests that run no function."""
    cluster.stack.delete()
    workspace.write("empty.py", "")
    workspace.run(sys.executable, "-m", "zipfile", "-c", "lastcall.zip", "empty.py")


@pytest.fixture
def package(workspace, tmp_path, tmp_path_factory, worker_id):
    """Returns a function that puts a Lambda zip, of the checkout by default, into the workspace."""
    base = tmp_path_factory.getbasetemp()
    checkouts_zip = (base if worker_id == "master" else base.parent) / "checkout.zip"

    def build(output, *arguments):
        # HOME is for the index that pip or uv is set to.
        variables = {name: os.environ[name] for name in ("PATH", "HOME")}
        variables["PYTHON"] = str(runnable(tmp_path).python)
        workspace.run("lastcall", "package", "--output", output, *arguments, **variables)

    def provide(output, *arguments):
        if arguments:
            build(output, *arguments)
            return
        with FileLock(f"{checkouts_zip}.lock"):  # All workers of a run share one build.
            if checkouts_zip.exists():
                shutil.copy(checkouts_zip, workspace.folder / output)
            else:
                build(output)
                shutil.copy(workspace.folder / output, checkouts_zip)

    return provide


@pytest.fixture
def hosted(cluster):
    with ExitStack() as exits:
        yield Host(cluster, exits)


def delete_the_sandboxs_hook(cluster):
    cluster.cloud.client("autoscaling").delete_lifecycle_hook(
        AutoScalingGroupName="workers", LifecycleHookName="lastcall"
    )


def wait_for_deploy(cluster, before):
    cluster.run(lambda: cluster.function is not before, "60s", "The deploy")


def canonical(value):
    """Returns the value without meaningless differences: order, a list of one, a number as text."""
    if isinstance(value, dict):
        return {key: canonical(item) for key, item in value.items() if item not in (None, [])}
    if isinstance(value, list):
        items = sorted(map(canonical, value), key=lambda item: json.dumps(item, sort_keys=True))
        return items[0] if len(items) == 1 else items
    return str(value).lower().removesuffix(".0") if isinstance(value, int | float) else value


def capitalised(value):
    """Returns an AWS reply with its keys capitalised as CloudFormation writes them."""
    if not isinstance(value, dict):
        return value
    return {key[0].upper() + key[1:]: capitalised(item) for key, item in value.items()}


class InstalledModule:
    """Compares what Terraform made in the account with what template.yaml would have made."""

    def __init__(self, cluster, parameters, installed_after):
        self.installed_after = installed_after
        self.client = cluster.cloud.client
        self.gate_endpoint = cluster.gate_endpoint()
        # The module passes each default on, where the stack leaves it to the function.
        defaults = {
            parameter.name: parameter.default_text
            for parameter in read_parameters()
            if parameter.variable
        }
        self.template = Template(defaults | {"ClusterName": cluster.name, **parameters})
        name = f"lastcall-{cluster.name}"
        here = "eu-west-1:123456789012"
        values = self.template.values
        for logical, queue in (
            ("Queue", f"{name}.fifo"),
            ("QueueDeadLetters", f"{name}-queue-dead-letters.fifo"),
            ("RuleDeadLetters", f"{name}-rule-dead-letters"),
        ):
            values[logical] = self.client("sqs").get_queue_url(QueueName=queue)["QueueUrl"]
            values[f"{logical}.Arn"] = f"arn:aws:sqs:{here}:{queue}"
            values[f"{logical}.QueueName"] = queue
        for logical in self.template.names("AWS::Events::Rule"):
            values[logical] = f"{name}-{logical.removesuffix('Rule').lower()}"
            values[f"{logical}.Arn"] = f"arn:aws:events:{here}:rule/{values[logical]}"
        for logical in self.template.names("AWS::CloudWatch::Alarm"):
            values[logical] = f"{name}-{logical}"
            values[f"{logical}.Arn"] = f"arn:aws:cloudwatch:{here}:alarm:{values[logical]}"
        values |= {"Function": name, "Role": f"{name}-eu-west-1", "Logs": f"/aws/lambda/{name}"}
        values["Role.Arn"] = f"arn:aws:iam::123456789012:role/{values['Role']}"
        values["Logs.Arn"] = f"arn:aws:logs:{here}:log-group:{values['Logs']}:*"
        values["Journal"] = f"{name}-journal"
        values["Journal.Arn"] = f"arn:aws:dynamodb:{here}:table/{name}-journal"
        if self.template.names("AWS::ApiGatewayV2::Api"):
            self.name_the_public_api()
        if self.template.names("AWS::ApiGateway::RestApi"):
            self.name_the_private_api()
        if self.template.parameters["Gate"] != "false":
            self.name_the_gate(f"{name}-gate", here)

    def name_the_public_api(self):
        apis = self.client("apigatewayv2")
        (api,) = apis.get_apis()["Items"]
        (integration,) = apis.get_integrations(ApiId=api["ApiId"])["Items"]
        self.template.values |= {
            "GateApi": api["ApiId"],
            "GateApi.ApiEndpoint": self.gate_endpoint,
            "GateIntegration": integration["IntegrationId"],
        }

    def name_the_private_api(self):
        apis = self.client("apigateway")
        (api,) = apis.get_rest_apis()["items"]
        paths = {
            resource["path"]: resource["id"]
            for resource in apis.get_resources(restApiId=api["id"])["items"]
        }
        (deployment,) = apis.get_deployments(restApiId=api["id"])["items"]
        self.template.values |= {
            "GatePrivateApi": api["id"],
            "GatePrivateApi.RootResourceId": paths["/"],
            "GatePrivateResource": paths["/{secret}"],
            "GatePrivateDeployment": deployment["id"],
        }
        for endpoint in self.client("ec2").describe_vpc_endpoints()["VpcEndpoints"]:
            self.template.values["GateEndpoint"] = endpoint["VpcEndpointId"]
            self.template.values["GateEndpointGroup"] = endpoint["Groups"][0]["GroupId"]

    def name_the_gate(self, name, here):
        role = self.client("iam").get_role(RoleName=f"{name}-eu-west-1")["Role"]
        self.template.values |= {
            "GateRole.RoleId": role["RoleId"],
            "GateFunction": name,
            "GateFunction.Arn": f"arn:aws:lambda:{here}:function:{name}",
            "GateRole": f"{name}-eu-west-1",
            "GateRole.Arn": f"arn:aws:iam::123456789012:role/{name}-eu-west-1",
            "GateLogs": f"/aws/lambda/{name}",
            "GateLogs.Arn": f"arn:aws:logs:{here}:log-group:/aws/lambda/{name}:*",
            "GateSecret": "generated",
        }
        self.template.secrets = {"generated": self.gate_token()}

    def assert_is_the_template(self):
        apis = self.client("apigatewayv2")
        readers = {
            "AWS::SQS::Queue": self.queue,
            "AWS::SQS::QueuePolicy": self.queue_policy,
            "AWS::Events::Rule": self.rule,
            "AWS::DynamoDB::Table": self.table,
            "AWS::Logs::LogGroup": self.log_group,
            "AWS::IAM::Role": self.role,
            "AWS::Serverless::Function": self.function,
            "AWS::EKS::AccessEntry": self.access_entry,
            "AWS::CloudWatch::Alarm": self.alarm,
            "AWS::CloudWatch::Dashboard": self.dashboard,
            "AWS::ApiGatewayV2::Api": lambda api, _: apis.get_api(ApiId=api),
            "AWS::ApiGatewayV2::Integration": partial(self.part_of_api, apis.get_integrations),
            "AWS::ApiGatewayV2::Route": partial(self.part_of_api, apis.get_routes),
            "AWS::ApiGatewayV2::Stage": partial(self.part_of_api, apis.get_stages),
            "AWS::ApiGateway::RestApi": self.rest_api,
            "AWS::ApiGateway::Resource": self.rest_resource,
            "AWS::ApiGateway::Method": self.rest_method,
            "AWS::ApiGateway::Deployment": lambda _, expected: expected,  # The stage names it.
            "AWS::ApiGateway::Stage": self.rest_stage,
            "AWS::EC2::SecurityGroup": self.security_group,
            "AWS::EC2::VPCEndpoint": self.vpc_endpoint,
            "AWS::Lambda::Permission": self.permission,
            "AWS::SecretsManager::Secret": self.secret,
        }
        assert readers.keys() == {resource["Type"] for resource in source()["Resources"].values()}
        for kind, read in readers.items():
            for logical in self.template.names(kind):
                expected = self.template.properties(logical)
                actual = read(self.template.values.get(logical), expected)
                assert canonical({key: actual.get(key) for key in expected}) == canonical(
                    expected
                ), logical
        for kind, made in (
            ("Events::Rule", self.client("events").list_rules()["Rules"]),
            ("CloudWatch::Alarm", self.client("cloudwatch").describe_alarms()["MetricAlarms"]),
            (
                "CloudWatch::Dashboard",
                self.client("cloudwatch").list_dashboards()["DashboardEntries"],
            ),
            (
                "EKS::AccessEntry",
                self.client("eks").list_access_entries(clusterName="sandbox")["accessEntries"],
            ),
        ):
            assert len(made) == len(self.template.names(f"AWS::{kind}")), kind

    def queue(self, url, expected):
        actual = self.client("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=["All"])
        actual = actual["Attributes"]
        return actual | {"RedrivePolicy": json.loads(actual.get("RedrivePolicy", "null"))}

    def queue_policy(self, _, expected):
        policy = json.loads(self.queue(expected["Queues"][0], expected)["Policy"])
        return expected | {"PolicyDocument": policy}

    def rule(self, name, expected):
        expected.setdefault("State", "ENABLED")
        actual = self.client("events").describe_rule(Name=name)
        pattern = json.loads(actual.get("EventPattern", "null"))
        return (
            actual
            | self.client("events").list_targets_by_rule(Rule=name)
            | {"EventPattern": pattern}
        )

    def table(self, name, expected):
        actual = self.client("dynamodb").describe_table(TableName=name)["Table"]
        expiry = self.client("dynamodb").describe_time_to_live(TableName=name)[
            "TimeToLiveDescription"
        ]
        expiry["Enabled"] = expiry.pop("TimeToLiveStatus") == "ENABLED"
        if key := actual.get("SSEDescription", {}).get("KMSMasterKeyArn"):
            actual["SSESpecification"] = {
                "SSEEnabled": True,
                "SSEType": "KMS",
                "KMSMasterKeyId": key,
            }
        return actual | actual["BillingModeSummary"] | {"TimeToLiveSpecification": expiry}

    def log_group(self, name, expected):
        groups = self.client("logs").describe_log_groups()["logGroups"]
        (actual,) = [group for group in groups if group["logGroupName"] == name]
        return {"RetentionInDays": actual["retentionInDays"], "KmsKeyId": actual.get("kmsKeyId")}

    def role(self, name, expected):
        iam = self.client("iam")
        for policy in expected["Policies"]:
            if isinstance(policy["PolicyDocument"], str):
                policy["PolicyDocument"] = json.loads(policy["PolicyDocument"])
        actual = iam.get_role(RoleName=name)["Role"]
        policies = [
            {
                key: iam.get_role_policy(RoleName=name, PolicyName=policy_name)[key]
                for key in expected["Policies"][0]
            }
            for policy_name in iam.list_role_policies(RoleName=name)["PolicyNames"]
        ]
        boundary = actual.get("PermissionsBoundary", {}).get("PermissionsBoundaryArn")
        return actual | {"Policies": policies, "PermissionsBoundary": boundary}

    def function(self, name, expected):
        client = self.client("lambda")
        actual = client.get_function_configuration(FunctionName=name)
        actual |= client.get_function_recursion_config(FunctionName=name)
        triggers = client.list_event_source_mappings(FunctionName=name)["EventSourceMappings"]
        assert len(triggers) == len(expected.get("Events", []))
        for trigger in triggers:
            trigger["Queue"] = trigger["EventSourceArn"]
            properties = {key: trigger[key] for key in expected["Events"]["Queue"]["Properties"]}
            actual["Events"] = {"Queue": {"Type": "SQS", "Properties": properties}}
        return actual | {
            "CodeUri": expected["CodeUri"],
            "KmsKeyArn": actual.get("KMSKeyArn"),
            "LoggingConfig": {"LogGroup": actual["LoggingConfig"]["LogGroup"]},
        }

    def gate_token(self):
        name = self.template.values["GateFunction"]
        actual = self.client("lambda").get_function_configuration(FunctionName=name)
        return actual["Environment"]["Variables"]["LASTCALL_GATE_TOKEN"]

    def secret(self, _, expected):
        """Terraform keeps the gate's secret in its state, and not in Secrets Manager."""
        token = self.gate_token()
        rules = {"PasswordLength": len(token), "ExcludePunctuation": token.isalnum()}
        return expected | {"GenerateSecretString": rules}

    def part_of_api(self, read, _, expected):
        (actual,) = read(ApiId=expected["ApiId"])["Items"]
        assert not actual.get("AccessLogSettings")
        if limits := expected.get("DefaultRouteSettings"):
            actual["DefaultRouteSettings"] = {k: actual["DefaultRouteSettings"][k] for k in limits}
        return actual | {"ApiId": expected["ApiId"]}

    def rest_api(self, api, expected):
        actual = capitalised(self.client("apigateway").get_rest_api(restApiId=api))
        # CloudFormation takes a short form of the API's own ARN.
        policy = json.loads(f'"{actual["Policy"]}"').replace(
            f"arn:aws:execute-api:eu-west-1:123456789012:{api}", "execute-api:"
        )
        actual["EndpointConfiguration"].pop("IpAddressType", None)
        return actual | {"Policy": json.loads(policy)}

    def rest_resource(self, resource, expected):
        api = expected["RestApiId"]
        actual = self.client("apigateway").get_resource(restApiId=api, resourceId=resource)
        return capitalised(actual) | {"RestApiId": api}

    def rest_method(self, _, expected):
        ids = {"restApiId": expected["RestApiId"], "resourceId": expected["ResourceId"]}
        actual = capitalised(self.client("apigateway").get_method(httpMethod="POST", **ids) | ids)
        integration = actual["MethodIntegration"]
        integration["IntegrationHttpMethod"] = integration["HttpMethod"]
        return actual | {"Integration": {key: integration[key] for key in expected["Integration"]}}

    def rest_stage(self, _, expected):
        (actual,) = self.client("apigateway").get_stages(restApiId=expected["RestApiId"])["item"]
        limits = capitalised(actual["methodSettings"]["*/*"])
        settings = limits | {"ResourcePath": "/*", "HttpMethod": "*"}
        return capitalised(actual) | {
            "RestApiId": expected["RestApiId"],
            "MethodSettings": [{key: settings[key] for key in expected["MethodSettings"][0]}],
        }

    def security_group(self, group, expected):
        (actual,) = self.client("ec2").describe_security_groups(GroupIds=[group])["SecurityGroups"]
        (rule,) = actual["IpPermissions"]
        (source,) = rule["UserIdGroupPairs"]
        assert actual["IpPermissionsEgress"] == []
        assert rule["IpRanges"] == []
        rule |= {"SourceSecurityGroupId": source["GroupId"], "Description": source["Description"]}
        return actual | {
            "GroupDescription": actual["Description"],
            "SecurityGroupIngress": [
                {key: rule[key] for key in expected["SecurityGroupIngress"][0]}
            ],
            "SecurityGroupEgress": expected["SecurityGroupEgress"],  # That rule matches nothing.
        }

    def vpc_endpoint(self, endpoint, expected):
        ec2 = self.client("ec2")
        (actual,) = ec2.describe_vpc_endpoints(VpcEndpointIds=[endpoint])["VpcEndpoints"]
        return actual | {
            "SecurityGroupIds": [group["GroupId"] for group in actual["Groups"]],
            "PolicyDocument": json.loads(actual["PolicyDocument"]),
        }

    def permission(self, _, expected):
        policy = self.client("lambda").get_policy(FunctionName=expected["FunctionName"])["Policy"]
        (actual,) = json.loads(policy)["Statement"]
        return actual | {
            "FunctionName": expected["FunctionName"],
            "Principal": actual["Principal"]["Service"],
            "SourceArn": actual["Condition"]["ArnLike"]["AWS:SourceArn"],
        }

    def access_entry(self, _, expected):
        actual = self.client("eks").describe_access_entry(
            clusterName=expected["ClusterName"], principalArn=expected["PrincipalArn"]
        )
        return capitalised(actual["accessEntry"])

    def alarm(self, name, expected):
        (actual,) = self.client("cloudwatch").describe_alarms(AlarmNames=[name])["MetricAlarms"]
        for query in expected.get("Metrics", []):
            query.setdefault("ReturnData", True)
        if expected.pop("WarmUpConfiguration", None):
            # The provider has no warm-up, so an expression over the same metric does its work.
            counted, ticks = sorted(actual["Metrics"], key=lambda query: query["Id"])
            pattern = r"IF\(EPOCH\(ticks\) < (\d+), 1, FILL\(ticks, 0\)\)"
            quiet_until = int(re.fullmatch(pattern, counted["Expression"])[1])
            assert self.installed_after + 240 <= quiet_until <= time.time() + 300
            stat = ticks["MetricStat"]
            actual |= stat["Metric"] | {"Period": stat["Period"], "Statistic": stat["Stat"]}
        return actual

    def dashboard(self, _, expected):
        expected["DashboardBody"] = json.loads(expected["DashboardBody"])
        actual = self.client("cloudwatch").get_dashboard(DashboardName=self.template.values["Role"])
        return {"DashboardBody": json.loads(actual["DashboardBody"])}


def test_the_module_makes_what_the_template_makes_whichever_way_each_switch_is_set(
    cluster, workspace, module, no_code
):
    began = time.time()

    state = module(tags={"team": "platform"})

    workspace.run("terraform", "plan", "-detailed-exitcode")
    installed = InstalledModule(cluster, {}, began)
    installed.assert_is_the_template()
    expected = installed.template.evaluate(source()["Outputs"])
    assert state["outputs"]["lastcall"]["value"] == {"gate_manifest": ""} | {
        snake(name): output["Value"] for name, output in expected.items()
    }
    instances = [instance for resource in state["resources"] for instance in resource["instances"]]
    resources = [instance["attributes"] for instance in instances]
    tags = [resource["tags"] for resource in resources if "tags" in resource]
    assert len(tags) > 15
    assert all(resource_tags == {"team": "platform"} for resource_tags in tags)

    secrets = {*TOKENS.values()}
    rotated = {"CreateAlarms": "false", "CreateAccessEntry": "true", **TOKENS}
    for parameters in (OTHER_WAY, OTHER_WAY | rotated):
        outputs = module(parameters, tags={"team": "platform"})["outputs"]["lastcall"]["value"]
        installed = InstalledModule(cluster, parameters, began)
        installed.assert_is_the_template()
        secrets.add(installed.gate_token())
        assert f"/{installed.gate_token()}" in outputs.pop("gate_manifest")
        expected = installed.template.evaluate(source()["Outputs"])
        assert outputs == {snake(name): output["Value"] for name, output in expected.items()}
        assert not [secret for secret in secrets if secret in module.stdout]


def test_the_module_makes_the_same_private_gate_and_limits_as_the_template(
    cluster, workspace, module, no_code
):
    began = time.time()
    cloud = cluster.cloud
    parameters = LOCKED_DOWN | {
        "Gate": "private",
        "GateVpcId": cloud.vpc_id,
        "GateSubnetIds": cloud.subnet_id,
        "GateSourceGroupId": Resources(cloud).security_group("control-plane", {}),
    }

    outputs = module(parameters, gate_subnet_ids=[cloud.subnet_id])["outputs"]["lastcall"]["value"]

    installed = InstalledModule(cluster, parameters, began)
    installed.assert_is_the_template()
    assert re.search(r"url: https://\w+-vpce-\w+\.execute-api\.\S+/gate/", outputs["gate_manifest"])

    without_a_network = workspace.folder.joinpath("main.tf.json").read_text()
    workspace.write("main.tf.json", without_a_network.replace(cloud.vpc_id, ""))
    assert "needs gate_vpc_id" in workspace.run("terraform", "plan", check=False).stdout


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.release
def test_an_upgrade_in_mid_drain(cluster, module, package, tmp_path, release):
    def runs(code):
        deployed, given = (
            [file.read_text() for file in sorted(root.glob("lastcall/*.py"))]
            for root in (cluster.function.task_root, code)
        )
        return set(deployed) <= set(given)

    old = unpack(release, tmp_path / "old")
    old_module = old.parent / "infra/terraform"  # The first release had none.
    package("lastcall.zip")
    package("old.zip", "--source", str(old.parent))
    delete_the_sandboxs_hook(cluster)
    hooks = {"groups": {"workers": "workers"}}
    before = cluster.function
    with ExitStack() as exits:
        Host(cluster, exits)
        module({}, "old.zip", old_module if old_module.exists() else "infra/terraform", **hooks)
        wait_for_deploy(cluster, before)
        shop = Shop(cluster, 1800, shutdown="1s", delay="2s")
        session = cluster.apps.pod("session", on=cluster.node).first
        with without_the_policy(cluster):
            cluster.begin()
            cluster.run(lambda: sessions_of(cluster.record()))
            opened = cluster.record()
            assert runs(old)
            assert not runs(ROOT / "handler")

            module(**hooks)

            cluster.run(lambda: runs(ROOT / "handler"), "60s", "The deploy")
        ticks = cluster.metric("Ticks")
        cluster.stack.tick()
        cluster.run(lambda: cluster.metric("Ticks") > ticks)
        assert session.signalled_at is None
        assert cluster.is_held()
        cluster.cluster.kubelet.exit(session)
        cluster.stack.tick()  # By now passes are up to a minute apart, in real time.
        finished = shop.assert_drained_safely()
        assert finished.started_at == opened.started_at
        assert finished.deadline == opened.deadline
    assert cluster.cloud.client("cloudwatch").describe_alarms(
        AlarmNames=["lastcall-sandbox-NoTickAlarm"]
    )["MetricAlarms"]


@pytest.mark.release
def test_no_way_of_removing_a_hook_harms_an_instance_that_waits(
    cluster, workspace, module, package, hosted
):
    def launch():
        instance = cluster.groups.launch("workers")
        cluster.run(lambda: instance.actions)
        return instance.actions[0]

    delete_the_sandboxs_hook(cluster)
    cluster.groups.launch_time = 0
    cluster.lose_events = True  # So that no pass lets an instance go.
    cluster.stack.tick = lambda: None
    package("lastcall.zip")
    both = {"groups": {"workers": "workers"}, "launch_hook": True}
    module(**both)

    before_renaming = launch()
    module(**both, hook_name="drain")
    before_turning_off = launch()
    module(groups=both["groups"], hook_name="drain")
    cluster.groups.terminate(cluster.leaving)
    refused = workspace.destroy(check=False)

    for action in (before_renaming, before_turning_off):
        assert action.result == "CONTINUE"
        assert action.closed_by == "api"
    (held,) = cluster.leaving.actions
    assert refused.returncode == 1
    assert held.hook == "drain"
    assert held.closed_at is None
    assert cluster.leaving.id in refused.stdout
    assert cluster.cloud.client("lambda").list_event_source_mappings()["EventSourceMappings"]


@pytest.mark.release
def test_the_hook_snippet_keeps_its_hook_while_a_node_is_held(cluster, workspace, no_code):
    def apply(groups, **how):
        module = {"source": "./hook", "groups": groups}
        workspace.write("main.tf.json", json.dumps({"module": {"hook": module}}))
        workspace.init()
        return workspace.apply(**how)

    delete_the_sandboxs_hook(cluster)
    workspace.write("hook/hook.tf", (ROOT / "infra/hook.tf").read_text())
    workspace.write("provider.tf", AWS_PROVIDER)
    apply({"workers": "workers"})
    cluster.groups.terminate(cluster.leaving)

    assert apply({}, check=False).returncode == 1
    assert cluster.is_held()

    cluster.groups.close(cluster.leaving.actions[0], "CONTINUE", by="api")
    apply({})

    assert hooks_of(cluster, "workers") == {}


def test_the_role_outlives_the_functions_network_interfaces(
    cluster, workspace, module, no_code, monkeypatch
):
    """Lambda needs the role to delete the interfaces. Here only Terraform deletes them."""
    cloud = cluster.cloud
    resources = Resources(cluster.cloud)
    policy = AWSManagedPolicy(
        "AWSLambdaVPCAccessExecutionRole", "aws", "eu-west-1", path="/service-role/"
    )
    monkeypatch.setitem(cloud.iam.managed_policies, policy.arn, policy)
    theirs = resources.security_group("cluster", {})
    module(subnet_ids=[cloud.subnet_id], security_group_ids=[theirs])
    function = cloud.client("lambda").get_function_configuration(FunctionName="lastcall-sandbox")
    groups = function["VpcConfig"]["SecurityGroupIds"]
    resources.interface({}, description="AWS Lambda VPC ENI-lastcall-sandbox", groups=groups)
    (ours,) = cloud.client("ec2").describe_security_groups(GroupIds=list({*groups} - {theirs}))[
        "SecurityGroups"
    ]

    workspace.destroy("-target=module.lastcall.aws_iam_role.function")

    expected = ["ec2:DeleteNetworkInterface", "iam:DetachRolePolicy", "iam:DeleteRole"]
    assert [
        call.action for call in cluster.interceptor.calls if call.action in expected
    ] == expected
    assert theirs in groups
    assert ours["IpPermissions"] == []
    assert ours["IpPermissionsEgress"] == []


def test_install_observe_enforce_and_uninstall(cluster, workspace, module, package):
    def lastcall(*arguments):
        return workspace.run("lastcall", *arguments, LASTCALL_CLUSTER=cluster.name).stdout

    package("lastcall.zip")
    first = cluster.add_node()
    second = cluster.add_node()
    delete_the_sandboxs_hook(cluster)
    hooks = {"groups": {"workers": "workers"}}
    with ExitStack() as exits:
        Host(cluster, exits)

        outputs = module(mode="observe", gate=True)["outputs"]["lastcall"]["value"]
        assert lastcall("gate") == outputs["gate_manifest"]
        report = lastcall("setup", "--yes")
        assert "A dry-run eviction came back from the gate." in report
        assert report.endswith("Next: Set the module's `groups`, and apply.\n")
        assert f"function lastcall-sandbox, version {VERSION}" in report
        module(mode="observe", gate=True, **hooks)
        assert cluster.scale_in(first, "1m").outcome == "observed"

        before = cluster.function
        module(gate=True, **hooks)
        wait_for_deploy(cluster, before)
        assert cluster.scale_in(second, "1m").outcome == "clean"
        assert "2 drains" in lastcall("history", "--since", "1h")

        (workspace.folder / "lastcall.zip").unlink()
        workspace.destroy(PATH=str(workspace.binaries))  # It needs no `lastcall` command.

    client = cluster.cloud.client
    assert not any(
        [
            client("lambda").list_functions()["Functions"],
            client("lambda").list_event_source_mappings()["EventSourceMappings"],
            client("apigatewayv2").get_apis()["Items"],
            client("sqs").list_queues().get("QueueUrls"),
            client("dynamodb").list_tables()["TableNames"],
            client("events").list_rules()["Rules"],
            client("iam").list_roles()["Roles"],
            client("logs").describe_log_groups()["logGroups"],
            client("cloudwatch").describe_alarms()["MetricAlarms"],
            client("eks").list_access_entries(clusterName=cluster.name)["accessEntries"],
            client("autoscaling").describe_lifecycle_hooks(AutoScalingGroupName="workers")[
                "LifecycleHooks"
            ],
        ]
    )


def test_the_example_plans_and_a_bad_setting_is_named(cluster, workspace):
    """The registry cannot be reached, so a stub with the outputs that it uses stands in for eks."""
    workspace.copy("infra/terraform", "lastcall")
    example = (ROOT / "infra/terraform/example/main.tf").read_text()
    example = re.sub(r'(?ms)^module "eks" \{.*?^\}', 'module "eks" { source = "./eks" }', example)
    example = example.replace('"../"', '"./lastcall"')
    outputs = {
        "cluster_name": "staging",
        "cluster_primary_security_group_id": "sg-1",
        "cluster_security_group_id": "sg-2",
        "self_managed_node_groups": {"workers": {"autoscaling_group_name": "workers-1"}},
    }
    outputs = {name: {"value": value} for name, value in outputs.items()}
    workspace.write("eks/main.tf.json", json.dumps({"output": outputs}))
    workspace.write("main.tf", example + AWS_PROVIDER)
    network = {"vpc_id": cluster.cloud.vpc_id, "private_subnet_ids": [cluster.cloud.subnet_id]}
    workspace.write("terraform.tfvars.json", json.dumps(network))
    workspace.init()

    first, second = (
        workspace.run("terraform", "plan", f"-var=hooks={on}") for on in ("false", "true")
    )
    workspace.write(
        "main.tf", example.replace("  tags ", '  max_hold = "0s"\n  tags ') + AWS_PROVIDER
    )
    refused = workspace.run("terraform", "plan", check=False)

    assert "AWSLambdaVPCAccessExecutionRole" in first.stdout
    assert '"workers-1"' not in first.stdout
    assert '"workers-1"' in second.stdout
    assert "max_hold must be a duration above zero" in refused.stdout
    workspace.run("terraform", "fmt", "-check", "-recursive", str(ROOT / "infra"))


def test_the_kustomize_base_is_the_rbac_that_the_command_prints(workspace):
    def by_kind(text):
        return {manifest["kind"]: manifest for manifest in yaml.safe_load_all(text)}

    built = workspace.run("kustomize", "build", str(ROOT / "infra")).stdout
    printed = workspace.run("lastcall", "rbac").stdout
    assert by_kind(built) == by_kind(printed)
