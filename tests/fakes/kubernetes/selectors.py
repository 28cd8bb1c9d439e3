"""Label and field selectors, as manifests and as queries write them."""

import re

_REQUIREMENT = re.compile(r"(?:[^,(]|\([^)]*\))+")
_SET = re.compile(r"(\S+)\s+(in|notin)\s*\((.*)\)")
_EQUALITY = re.compile(r"([^!=\s]+)\s*(!=|==|=)\s*(.*)")


def selects(selector, manifest):
    """Whether a LabelSelector matches the object's labels."""
    labels = manifest["metadata"].get("labels", {})
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        _holds(requirement, labels) for requirement in selector.get("matchExpressions", ())
    )


def from_query(text):
    """Parses a query's labelSelector into a LabelSelector."""
    return {
        "matchExpressions": [
            _parse(requirement.strip()) for requirement in _REQUIREMENT.findall(text)
        ]
    }


def filter_by_fields(text, manifests):
    """Returns the objects that match a query's fieldSelector."""
    for requirement in filter(None, text.split(",")):
        path, operator, wanted = _EQUALITY.fullmatch(requirement).groups()
        keys = path.split(".")
        must_equal = operator != "!="
        manifests = [
            manifest for manifest in manifests if (_field(manifest, keys) == wanted) == must_equal
        ]
    return manifests


def _field(manifest, keys):
    value = manifest
    for key in keys:
        value = value.get(key, {})
    if keys[-1] == "unschedulable":
        return "true" if value else "false"
    return value or ""


def _parse(requirement):
    if match := _SET.fullmatch(requirement):
        values = [value.strip() for value in match[3].split(",")]
        return {
            "key": match[1],
            "operator": "In" if match[2] == "in" else "NotIn",
            "values": values,
        }
    if match := _EQUALITY.fullmatch(requirement):
        operator = "NotIn" if match[2] == "!=" else "In"
        return {"key": match[1], "operator": operator, "values": [match[3]]}
    return {
        "key": requirement.lstrip("!"),
        "operator": "DoesNotExist" if requirement[0] == "!" else "Exists",
    }


def _holds(requirement, labels):
    key = requirement["key"]
    operator = requirement["operator"]
    if operator in ("In", "NotIn"):
        return (labels.get(key) in requirement["values"]) == (operator == "In")
    return (key in labels) == (operator == "Exists")
