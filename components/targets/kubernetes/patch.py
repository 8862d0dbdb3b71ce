"""Laying one pod template over another."""

from typing import Any

# Items of these lists are matched by a key. Those of other lists are replaced as a whole, except for tolerations.
_ITEM_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
    "ports": "containerPort",
}
# An item here holds one of several sources, so merging two would make it invalid.
_REPLACED_ITEMS = ("env", "volumes")


def patched(base: Any, patch: Any, field: str = "") -> Any:
    """Mappings merge, and a null removes its key. Neither argument changes."""
    if isinstance(patch, dict):
        below = base if isinstance(base, dict) else {}
        merged = below | {key: patched(below.get(key), value, key) for key, value in patch.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if not (isinstance(patch, list) and isinstance(base, list)):
        return patch
    if field == "tolerations":
        return base + [item for item in patch if item not in base]
    key = _ITEM_KEYS.get(field)
    if key is None or not all(isinstance(item, dict) and isinstance(item.get(key), str | int) for item in patch):
        return patch
    items = {item[key]: item for item in base}
    for item in patch:
        items[item[key]] = patched(None if field in _REPLACED_ITEMS else items.get(item[key]), item)
    return list(items.values())
