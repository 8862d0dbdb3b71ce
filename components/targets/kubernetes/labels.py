"""The labels and annotations by which meshmark finds what it has created."""

from components.core.clients.kubernetes.objects import Object
from components.spec.kubernetes import KubernetesSection
from components.targets.base import Gang

MANAGED_BY = "app.kubernetes.io/managed-by"
RUN = "meshmark/run"
GANG = "meshmark/gang"
EXPIRES_AT = "meshmark/expires-at"

EVERY_RUN = f"{MANAGED_BY}=meshmark"


def gang_selector(name: str) -> str:
    return f"{GANG}={name}"


def labels(section: KubernetesSection, gang: Gang) -> dict[str, str]:
    return {**section.labels, MANAGED_BY: "meshmark", RUN: gang.label, GANG: gang.name}


def metadata(section: KubernetesSection, gang: Gang) -> Object:
    """For each of a gang's objects. They all have its name."""
    return {
        "name": gang.name,
        "namespace": section.namespace,
        "labels": labels(section, gang),
        "annotations": {"meshmark/run-id": gang.run_id, EXPIRES_AT: str(int(gang.expires_at))},
    }
