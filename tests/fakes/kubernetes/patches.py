"""JSON patches, merge patches and strategic merge patches. Each returns a new object."""

from copy import deepcopy

# The lists that a strategic patch merges item by item, each with the key that names an item.
_MERGE_KEYS = {"conditions": "type", "ownerReferences": "uid"}


def merge(original, patch, *, strategic=False):
    if not isinstance(patch, dict):
        return patch
    merged = dict(original) if isinstance(original, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        elif strategic and key.startswith("$"):
            continue  # An order for a list's items, which nothing here depends on.
        elif strategic and key in _MERGE_KEYS:
            merged[key] = _merge_items(merged.get(key, []), value, _MERGE_KEYS[key])
        else:
            merged[key] = merge(merged.get(key), value, strategic=strategic)
    return merged


def _merge_items(items, changes, key):
    if {"$patch": "replace"} in changes:
        return [change for change in changes if key in change]
    merged = {item[key]: item for item in items}
    for change in changes:
        if change.get("$patch") == "delete":
            merged.pop(change[key], None)
        else:
            merged[change[key]] = merge(merged.get(change[key]), change, strategic=True)
    return list(merged.values())


def apply_operations(original, operations):
    """Applies a JSON patch (RFC 6902, without move and copy).

    Raises LookupError or ValueError if an operation does not apply.
    """
    patched = deepcopy(original)
    for operation in operations:
        steps = operation["path"].split("/")[1:]
        *parents, last = (step.replace("~1", "/").replace("~0", "~") for step in steps)
        parent = patched
        for step in parents:
            parent = parent[int(step) if isinstance(parent, list) else step]
        if isinstance(parent, list):
            last = len(parent) if last == "-" else int(last)
        _apply(operation["op"], parent, last, operation.get("value"))
    return patched


def _apply(verb, parent, key, value):
    if verb not in ("add", "remove", "replace", "test"):
        raise NotImplementedError(f"The model does not know the operation {verb}")
    if verb == "test" and value != (parent[key] if isinstance(parent, list) else parent.get(key)):
        raise ValueError(f"testing {key} failed")
    if verb in ("remove", "replace"):
        del parent[key]
    if verb in ("add", "replace"):
        if isinstance(parent, list):
            parent.insert(key, value)
        else:
            parent[key] = value
