"""Starts ministack, with the four things that lastcall's templates need and that it lacks.

This runs as a script in an environment of its own, which has ministack and Lambda's Python.
"""

import string
import sys

from ministack.app import main
from ministack.services.cloudformation import engine, provisioners

evaluate_conditions = engine._evaluate_conditions
alarm_record = provisioners._cw_metric_alarm_record
secret_string = provisioners._sm_secret_string


def joined(value, parameters):
    """A condition with each Fn::Join worked out."""
    if isinstance(value, list):
        return [joined(part, parameters) for part in value]
    if not isinstance(value, dict):
        return value
    if "Fn::Join" not in value:
        return {key: joined(part, parameters) for key, part in value.items()}
    separator, parts = value["Fn::Join"]
    if isinstance(parts, dict):
        return separator.join(parameters[parts["Ref"]]["Value"].split(","))
    return separator.join(parameters[part["Ref"]]["Value"] for part in parts)


def evaluate_with_joins(template, parameters):
    conditions = joined(template.get("Conditions", {}), parameters)
    return evaluate_conditions(template | {"Conditions": conditions}, parameters)


def alarm_with_metric_math(name, properties):
    if properties.get("Metrics"):
        properties = properties | {"Metrics": None, "MetricName": "total", "Namespace": "lastcall"}
    return alarm_record(name, properties)


def secret_without_punctuation(properties):
    rules = properties.get("GenerateSecretString", {})
    if rules.get("ExcludePunctuation"):
        rules = rules | {"ExcludeCharacters": string.punctuation}
    return secret_string(properties | {"GenerateSecretString": rules})


for module in list(sys.modules.values()):
    if vars(module).get("_evaluate_conditions") is evaluate_conditions:
        module._evaluate_conditions = evaluate_with_joins
provisioners._cw_metric_alarm_record = alarm_with_metric_math
provisioners._sm_secret_string = secret_without_punctuation
provisioners._RESOURCE_HANDLERS["AWS::EKS::AccessEntry"] = {
    "create": lambda logical_id, properties, stack: (properties["PrincipalArn"], {}),
    "delete": lambda physical_id, properties: None,
}
main()
