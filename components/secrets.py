"""Looking up the secret behind a reference, at the moment that it is needed."""

import base64
import os
from typing import TYPE_CHECKING

from components.errors import UnavailableError

if TYPE_CHECKING:
    from components.spec.model import Spec


def resolve_secret(reference: str, spec: "Spec") -> str:
    """The value of `env:NAME`, `k8s:NAMESPACE/NAME/KEY` or `gsm:NAME`. No error message holds it."""
    scheme, _, name = reference.partition(":")
    if scheme == "env":
        if name not in os.environ:
            raise UnavailableError(f"The secret {reference} is not set. Export {name} where the pipeline runs.")
        return os.environ[name]
    try:
        return _from_kubernetes(name) if scheme == "k8s" else _from_secret_manager(name, spec.cloud.project)
    except Exception as error:  # Both clients have many exception types, and the cure is the same for all.
        problem = getattr(error, "reason", None) or f"{type(error).__name__}: {error}"
        raise UnavailableError(
            f"Cannot read the secret {reference}: {problem}. Check that it exists and that this account may read it."
        ) from None


def _from_kubernetes(path: str) -> str:
    from kubernetes import client, config

    namespace, name, key = path.split("/")
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        config.load_incluster_config()
    else:
        config.load_kube_config(os.environ.get("KUBECONFIG"))
    secret = client.CoreV1Api().read_namespaced_secret(name, namespace, _request_timeout=30)
    return base64.b64decode((secret.data or {})[key]).decode()


def _from_secret_manager(name: str, project: str | None) -> str:
    from google.cloud import secretmanager

    if not name.startswith("projects/"):
        if project is None:
            raise ValueError("cloud.project is not set")
        name = f"projects/{project}/secrets/{name}"
    version = name if "/versions/" in name else f"{name}/versions/latest"
    client = secretmanager.SecretManagerServiceClient(transport="rest")
    return str(client.access_secret_version(name=version, timeout=30).payload.data.decode())
