"""Looking up the secret behind a reference, at the moment that it is needed."""

import base64
import os
from contextlib import suppress

from components.connect.kubernetes import connect
from components.core import withheld
from components.core.clients.google.auth import client_arguments
from components.core.errors import BadInputError, UnavailableError
from components.spec.env_file import parse_env_file
from components.spec.kubernetes import KubernetesSection
from components.spec.load import read_text
from components.spec.model import Spec


def resolve_secret(reference: str, spec: "Spec") -> str:
    """The value of `env:NAME`, `k8s:NAMESPACE/NAME/KEY` or `gsm:NAME`. No error message holds it."""
    scheme, _, name = reference.partition(":")
    if scheme == "withheld":
        return _withheld(name, spec)
    if scheme == "env":
        if name not in os.environ:
            raise UnavailableError(f"The secret {reference} is not set. Export {name} where the pipeline runs.")
        return os.environ[name]
    try:
        return _from_kubernetes(name, spec) if scheme == "k8s" else _from_secret_manager(name, spec.cloud.project)
    except Exception as error:  # Both clients have many exception types, and the cure is the same for all.
        problem = str(error).rstrip(".")
        role = ", as roles/secretmanager.secretAccessor allows" if scheme == "gsm" else ""
        raise UnavailableError(
            f"Cannot read the secret {reference}: {problem}. "
            f"Check that it exists and that this account may read it{role}."
        ) from None


def _withheld(name: str, spec: Spec) -> str:
    """A command that starts from a stored spec, such as `resume`, must find the credential anew."""
    key, text = spec.withheld[name]
    if (value := withheld.restored(key, text)) is not None:
        return value
    # One exported value cannot stand for the second of several, as on the other side of an A/B.
    found = {} if "[secret " in text else dict(os.environ)
    if spec.origin and spec.origin.env_file and name in spec.origin.private:
        with suppress(BadInputError):
            found |= parse_env_file(read_text(spec.origin.env_file), spec.origin.env_file)
    if key.startswith("env.") and name in found:
        return found[name]
    fix = f"Export {name}, or give" if key.startswith("env.") and "[secret " not in text else "Give"
    raise UnavailableError(f"{key} held a credential, which is never stored. {fix} {key} again, or use `secrets`.")


def _from_kubernetes(path: str, spec: "Spec") -> str:
    """From the target's cluster, or else the one that this process would use by default."""
    namespace, name, key = path.split("/")
    api = connect(spec, spec.target.pods or KubernetesSection())
    secret = api.get(f"/api/v1/namespaces/{namespace}/secrets/{name}")
    if secret is None or key not in secret.get("data", {}):
        raise LookupError("there is no such Secret" if secret is None else f"the Secret has no key {key}")
    return base64.b64decode(secret["data"][key]).decode()


def _from_secret_manager(name: str, project: str | None) -> str:
    from google.cloud import secretmanager

    if not name.startswith("projects/"):
        if project is None:
            raise ValueError("cloud.project is not set")
        name = f"projects/{project}/secrets/{name}"
    version = name if "/versions/" in name else f"{name}/versions/latest"
    client = secretmanager.SecretManagerServiceClient(**client_arguments("secretmanager"))
    return str(client.access_secret_version(name=version, timeout=30).payload.data.decode())
