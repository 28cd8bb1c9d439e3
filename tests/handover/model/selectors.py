"""Label and field selectors, as manifests and as queries write them."""

import re

_TERMS = re.compile(r"(?:[^,(]|\([^)]*\))+")
_SET = re.compile(r"(\S+)\s+(in|notin)\s*\((.*)\)")
_EQUALITY = re.compile(r"([^!=\s]+)\s*(!=|==|=)\s*(.*)")


def selects(selector, thing):
    """Takes a manifest's LabelSelector."""
    labels = thing["metadata"].get("labels", {})
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        _holds(term, labels) for term in selector.get("matchExpressions", ())
    )


def from_query(text):
    """The LabelSelector that a query's labelSelector stands for."""
    return {"matchExpressions": [_parse(term.strip()) for term in _TERMS.findall(text)]}


def has_fields(text, thing):
    """Whether it matches a query's fieldSelector."""
    for term in filter(None, text.split(",")):
        path, operator, wanted = _EQUALITY.fullmatch(term).groups()
        found = thing
        for key in path.split("."):
            found = found.get(key, {})
        if path == "spec.unschedulable":
            found = "true" if found else "false"
        if ((found or "") == wanted) == (operator == "!="):
            return False
    return True


def _parse(term):
    if found := _SET.fullmatch(term):
        values = [value.strip() for value in found[3].split(",")]
        return {
            "key": found[1],
            "operator": "In" if found[2] == "in" else "NotIn",
            "values": values,
        }
    if found := _EQUALITY.fullmatch(term):
        operator = "NotIn" if found[2] == "!=" else "In"
        return {"key": found[1], "operator": operator, "values": [found[3]]}
    return {"key": term.lstrip("!"), "operator": "DoesNotExist" if term[0] == "!" else "Exists"}


def _holds(term, labels):
    key, operator = term["key"], term["operator"]
    if operator in ("In", "NotIn"):
        return (labels.get(key) in term["values"]) == (operator == "In")
    return (key in labels) == (operator == "Exists")
