"""The names of what setup makes, and the mark by which the tear-down knows it."""

from components.core.clients.kubernetes.objects import Object
from pipelines.setup.shell import sh, when

NAME = "meshmark"
NODES = f"{NAME}-nodes"
S3_SECRET = "meshmark-s3"
S3_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
# The tear-down deletes a cluster, repository or account only if it has this mark.
MARK = "created-by=meshmark"
# The same, for objects in a cluster.
OWNER = {"app.kubernetes.io/managed-by": "meshmark-setup"}
OWNED = ",".join(f"{key}={value}" for key, value in OWNER.items())


def owned(item: Object) -> Object:
    return item | {"metadata": item["metadata"] | {"labels": OWNER}}


def delete_owned(crd: str, *flags: str | None) -> str:
    return when(sh("kubectl", "get", "crd", crd), sh("kubectl", "delete", crd, f"--selector={OWNED}", *flags))
