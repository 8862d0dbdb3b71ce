"""Marking objects in a cluster as setup's, so that the tear-down deletes no others."""

from components.core.clients.kubernetes.objects import Object
from pipelines.setup.names import OWNER
from pipelines.setup.shell import sh, when

OWNED = ",".join(f"{key}={value}" for key, value in OWNER.items())


def owned(item: Object) -> Object:
    return item | {"metadata": item["metadata"] | {"labels": OWNER}}


def delete_owned(crd: str, *flags: str | None) -> str:
    return when(sh("kubectl", "get", "crd", crd), sh("kubectl", "delete", crd, f"--selector={OWNED}", *flags))
