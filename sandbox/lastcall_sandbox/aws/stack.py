"""Creates the resources of template.yaml in moto, so that the sandbox runs what is deployed."""

import io
import json
import re
import secrets
import zipfile
from collections.abc import Mapping
from typing import Any
from xml.sax.saxutils import escape

from werkzeug import Request, Response

from lastcall.clock import Clock
from lastcall_sandbox.aws.account import ACCOUNT, REGION
from lastcall_sandbox.aws.cloud import Cloud
from lastcall_sandbox.aws.deployment import Deployment
from lastcall_sandbox.aws.template import Template, source

_PRIVATE_URL = r"https://([^/]+\.amazonaws\.com/.*)"
_ONLY_NAMED = (
    "AWS::ApiGatewayV2::Api",
    "AWS::ApiGatewayV2::Integration",
    "AWS::ApiGateway::RestApi",
    "AWS::ApiGateway::Resource",
    "AWS::ApiGateway::Deployment",
    "AWS::EC2::SecurityGroup",
    "AWS::EC2::VPCEndpoint",
)


class Stack(Deployment):
    """lastcall's CloudFormation stack. Its functions run the installed lastcall, not a zip."""

    def __init__(
        self,
        cloud: Cloud,
        clock: Clock,
        name: str,
        parameters: Mapping[str, str],
        gate_endpoint: str = "https://gate.invalid",
    ) -> None:
        self.name = name
        self.status = "CREATE_COMPLETE"
        self._cloud = cloud
        self._gate_endpoint = gate_endpoint
        self.template = template = Template(parameters)
        self._name_what_is_not_made()
        for logical in template.names("AWS::SecretsManager::Secret"):
            self._make_secret(logical)

        queues = template.names("AWS::SQS::Queue")
        resources = source()["Resources"]
        for logical in sorted(queues, key=lambda q: "RedrivePolicy" in resources[q]["Properties"]):
            self._make_queue(logical)
        for logical in template.names("AWS::DynamoDB::Table"):
            self._make_table(logical)
        for logical in template.names("AWS::Events::Rule"):
            self._make_rule(logical)
        for logical in template.names("AWS::SQS::QueuePolicy"):
            self._put_policy(template.properties(logical))
        for logical in template.names("AWS::IAM::Role"):
            self._make_role(logical)
        functions = template.names("AWS::Serverless::Function")
        # The main function comes last, because its variables name the gate's function.
        for logical in sorted(functions, key=lambda name: name == "Function"):
            self._make_function(logical)
        for entry in map(template.properties, template.names("AWS::EKS::AccessEntry")):
            groups = {"kubernetesGroups": entry["KubernetesGroups"]}
            cloud.access_entries[entry["PrincipalArn"]] = groups

        super().__init__(cloud, clock, template.values["Function"])
        self.gate_function = self.find_gate()
        cloud.stacks.append(self)
        cloud.interceptor.stand_ins["cloudformation:DescribeStacks"] = self._describe

    def delete(self) -> None:
        cloud = self._cloud
        template = self.template
        values = self.template.values
        with cloud.lock:
            cloud.stacks.remove(self)
            for mapping in cloud.mappings_of(self.function_arn):
                cloud.backend("lambda").delete_event_source_mapping(mapping.uuid)
            for function in filter(None, (self, self.gate_function)):
                cloud.access_entries.pop(function.role_arn, None)
                cloud.backend("lambda").delete_function(function.function_name)
                del cloud.iam.roles[cloud.iam.get_role_by_arn(function.role_arn).id]
            for logical in template.names("AWS::Events::Rule"):
                del cloud.backend("events").event_buses["default"].rules[values[logical]]
            for logical in template.names("AWS::SQS::Queue"):
                cloud.backend("sqs").delete_queue(values[f"{logical}.QueueName"])
            cloud.backend("dynamodb").delete_table(values["Journal"])

    def _describe(self, request: Request) -> Response:
        """Answers CloudFormation's DescribeStacks, for all of the account's stacks."""
        name = request.form.get("StackName")
        is_here = f"/{REGION}/" in request.headers["Authorization"]
        stacks = [stack for stack in self._cloud.stacks if is_here and name in (None, stack.name)]
        if name is not None and not stacks:
            text = escape(f"Stack with id {name} does not exist")
            error = f"<Error><Code>ValidationError</Code><Message>{text}</Message></Error>"
            return Response(f"<ErrorResponse>{error}</ErrorResponse>", 400)
        result = "".join(f"<member>{stack._as_xml()}</member>" for stack in stacks)
        result = f"<DescribeStacksResult><Stacks>{result}</Stacks></DescribeStacksResult>"
        return Response(f"<DescribeStacksResponse>{result}</DescribeStacksResponse>")

    def _as_xml(self) -> str:
        def members(kind: str, values: Mapping[str, str]) -> str:
            pairs = (
                f"<member><{kind}Key>{key}</{kind}Key>"
                f"<{kind}Value>{escape(value)}</{kind}Value></member>"
                for key, value in values.items()
            )
            return f"<{kind}s>{''.join(pairs)}</{kind}s>"

        hidden = {
            name: "****" for name, rules in source()["Parameters"].items() if rules.get("NoEcho")
        }
        outputs = self.template.evaluate(source()["Outputs"])
        return (
            f"<StackName>{self.name}</StackName><StackStatus>{self.status}</StackStatus>"
            + members("Parameter", self.template.parameters | hidden)
            + members("Output", {key: output["Value"] for key, output in outputs.items()})
        )

    def _name_what_is_not_made(self) -> None:
        """Gives names to the resources that are simulated elsewhere, or are not needed in moto."""
        template = self.template
        for logical in template.names("AWS::Logs::LogGroup"):
            self._name(
                logical, f"{self.name}-{logical}", f"arn:aws:logs:{REGION}:{ACCOUNT}:{logical}"
            )
        for kind in _ONLY_NAMED:
            template.values |= {logical: logical.lower() for logical in template.names(kind)}
        template.values["GateApi.ApiEndpoint"] = self._gate_endpoint
        template.values["GatePrivateApi.RootResourceId"] = "root"

    def _name(self, logical: str, ref: str, arn: str) -> None:
        self.template.values |= {logical: ref, f"{logical}.Arn": arn}

    def _make_queue(self, logical: str) -> None:
        properties = self.template.properties(logical)
        name = f"{self.name}-{logical}" + (".fifo" if properties.get("FifoQueue") else "")
        attributes = {key: json.dumps(value).strip('"') for key, value in properties.items()}
        queue = self._cloud.client("sqs").create_queue(QueueName=name, Attributes=attributes)
        self._name(logical, queue["QueueUrl"], f"arn:aws:sqs:{REGION}:{ACCOUNT}:{name}")
        self.template.values[f"{logical}.QueueName"] = name

    def _put_policy(self, policy: Mapping[str, Any]) -> None:
        for url in policy["Queues"]:
            attributes = {"Policy": json.dumps(policy["PolicyDocument"])}
            self._cloud.client("sqs").set_queue_attributes(QueueUrl=url, Attributes=attributes)

    def _make_table(self, logical: str) -> None:
        dynamodb = self._cloud.client("dynamodb")
        name = f"{self.name}-{logical}"
        properties = self.template.properties(logical)
        expiry = properties.pop("TimeToLiveSpecification")
        if encryption := properties.get("SSESpecification"):
            encryption["Enabled"] = encryption.pop("SSEEnabled")
        table = dynamodb.create_table(TableName=name, **properties)
        dynamodb.update_time_to_live(TableName=name, TimeToLiveSpecification=expiry)
        self._name(logical, name, table["TableDescription"]["TableArn"])

    def _make_rule(self, logical: str) -> None:
        events = self._cloud.client("events")
        name = f"{self.name}-{logical}"
        rule = self.template.properties(logical)
        targets = rule.pop("Targets")
        if "EventPattern" in rule:
            rule["EventPattern"] = json.dumps(rule["EventPattern"])
        self._name(
            logical, name, events.put_rule(Name=name, **{"State": "ENABLED"} | rule)["RuleArn"]
        )
        events.put_targets(Rule=name, Targets=targets)

    def _make_secret(self, logical: str) -> None:
        length = self.template.properties(logical)["GenerateSecretString"]["PasswordLength"]
        arn = f"arn:aws:secretsmanager:{REGION}:{ACCOUNT}:secret:{self.name}-{logical}"
        self._name(logical, arn, arn)
        self.template.secrets[arn] = secrets.token_hex(length)[:length]

    def _make_role(self, logical: str) -> None:
        iam = self._cloud.iam
        name = f"{self.name}-{logical}"
        role = self.template.properties(logical)
        trust = json.dumps(role["AssumeRolePolicyDocument"])
        boundary = role.get("PermissionsBoundary")
        with self._cloud.lock:
            created = iam.create_role(name, trust, "/", boundary, "", [], None)
            for policy in role["Policies"]:
                document = policy["PolicyDocument"]
                text = document if isinstance(document, str) else json.dumps(document)
                iam.put_role_policy(name, policy["PolicyName"], text)
        self._name(logical, name, created.arn)
        self.template.values[f"{logical}.RoleId"] = created.id

    def _make_function(self, logical: str) -> None:
        client = self._cloud.client("lambda")
        name = f"{self.name}-{logical}"
        function = self.template.properties(logical)
        code = io.BytesIO()
        zipfile.ZipFile(code, "w").close()
        del function["CodeUri"]
        if "KmsKeyArn" in function:
            function["KMSKeyArn"] = function.pop("KmsKeyArn")
        self._cloud.recursion[name] = function.pop("RecursiveLoop", "Terminate")
        triggers = [event["Properties"] for event in function.pop("Events", {}).values()]
        function["MemorySize"] = int(function["MemorySize"])
        variables = function["Environment"]["Variables"]
        if private := re.fullmatch(_PRIVATE_URL, variables.get("LASTCALL_GATE_ENDPOINT", "")):
            # The sandbox must not look up AWS's host names, so the host becomes part of the path.
            variables["LASTCALL_GATE_ENDPOINT"] = f"{self._gate_endpoint}/{private[1]}"
        function.pop("VpcConfig", None)  # The sandbox's function is on loopback in any case.
        created = client.create_function(
            FunctionName=name, Code={"ZipFile": code.getvalue()}, **function
        )
        for trigger in triggers:
            client.create_event_source_mapping(
                FunctionName=name, EventSourceArn=trigger.pop("Queue"), **trigger
            )
        self._name(logical, name, created["FunctionArn"])
