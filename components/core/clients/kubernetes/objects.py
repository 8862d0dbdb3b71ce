"""Kubernetes objects as plain data: where each kind lives in the API, and the fields that all kinds share."""

import re
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from functools import lru_cache
from typing import Any

Object = dict[str, Any]


@dataclass(frozen=True)
class Resource:
    api_version: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, namespace: str | None = None, name: str = "") -> str:
        root = f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"
        scope = f"/namespaces/{namespace}" if namespace and self.namespaced else ""
        return f"{root}{scope}/{self.plural}/{name}".rstrip("/")


JOBS = Resource("batch/v1", "jobs")
JOBSETS = Resource("jobset.x-k8s.io/v1alpha2", "jobsets")
PODS = Resource("v1", "pods")
SERVICES = Resource("v1", "services")
SECRETS = Resource("v1", "secrets")
EVENTS = Resource("v1", "events")
SERVICE_ACCOUNTS = Resource("v1", "serviceaccounts")
CLAIMS = Resource("v1", "persistentvolumeclaims")
QUOTAS = Resource("v1", "resourcequotas")
CONFIG_MAPS = Resource("v1", "configmaps")
DAEMON_SETS = Resource("apps/v1", "daemonsets")
NODES = Resource("v1", "nodes", namespaced=False)
NAMESPACES = Resource("v1", "namespaces", namespaced=False)
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "priorityclasses", namespaced=False)
CSI_DRIVERS = Resource("storage.k8s.io/v1", "csidrivers", namespaced=False)
NETWORKS = Resource("networking.gke.io/v1", "networks", namespaced=False)

_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), start=-3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", start=1)},
}


@lru_cache(maxsize=1024)
def quantity(text: str | float) -> Fraction:
    """The exact value of `4`, `500m`, `16Gi` or `1e3`."""
    match = re.fullmatch(r"(.*?)([numkMGTPE]|[KMGTPE]i)?", str(text).strip())
    assert match
    return Fraction(match[1]) * _SUFFIXES[match[2] or ""]


def amount(resource: str, value: Fraction | int) -> str:
    """A quantity of a resource, for people."""
    if resource.endswith(("memory", "storage")):
        return f"{float(value) / (1 << 30):.4g}Gi {resource}"
    return f"{float(value):g} {resource}"


def seconds(stamp: str | None) -> float | None:
    """Unix time from an RFC 3339 time."""
    return datetime.fromisoformat(stamp).timestamp() if stamp else None


def dig(data: Any, *keys: str) -> Any:
    """The value under these keys, or None."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def condition(item: Object, kind: str, status: str = "True") -> Object | None:
    found = dig(item, "status", "conditions") or ()
    return next((each for each in found if each["type"] == kind and each["status"] == status), None)


def labels_of(item: Object) -> dict[str, str]:
    return item["metadata"].get("labels") or {}


def selects(expressions: list[Object], labels: dict[str, str]) -> bool:
    """Whether labels satisfy the `matchExpressions` of a label selector or node selector."""
    return all(_satisfied(each["operator"], labels.get(each["key"]), each.get("values") or []) for each in expressions)


def _satisfied(operator: str, value: str | None, values: list[str]) -> bool:
    if operator in ("Gt", "Lt"):
        if value is None or not value.isdecimal():
            return False
        return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])
    present = value in values if operator in ("In", "NotIn") else value is not None
    return present == (operator in ("In", "Exists"))


def literal(text: str) -> str:
    """Text that reaches a container unchanged. In commands and variables, Kubernetes expands $(NAME) and $$."""
    return text.replace("$", "$$")
