"""Finding the API server, and the credentials for it."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from components.errors import UnavailableError
from components.spec.kubernetes import KubernetesSection
from components.spec.model import Spec
from components.targets.kubernetes.api import Api, Endpoint, proxy_for
from components.targets.kubernetes.objects import Object

SERVICE_ACCOUNT_FILES = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def connect(spec: Spec, section: KubernetesSection) -> Api:
    """Touches neither the network nor a file until the first call."""
    return Api(lambda: _endpoint(spec, section))


def _endpoint(spec: Spec, section: KubernetesSection) -> Endpoint:
    if section.cluster:
        from components.targets.kubernetes.gke import gke_endpoint

        return gke_endpoint(spec, section)
    in_a_pod = "KUBERNETES_SERVICE_HOST" in os.environ and (SERVICE_ACCOUNT_FILES / "token").exists()
    if in_a_pod and not (section.context or os.environ.get("KUBECONFIG")):
        return _from_pod()
    return _from_kubeconfig(section.context)


def _from_pod() -> Endpoint:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    return Endpoint(
        url=f"https://{f'[{host}]' if ':' in host else host}:{port}",
        origin="the cluster that this step runs in",
        authority=(SERVICE_ACCOUNT_FILES / "ca.crt").read_text(),
        # The kubelet replaces the token before it expires.
        authorization=lambda: f"Bearer {(SERVICE_ACCOUNT_FILES / 'token').read_text().strip()}",
    )


def _from_kubeconfig(context: str | None) -> Endpoint:
    files = os.environ.get("KUBECONFIG") or "~/.kube/config"
    if not (paths := [path for file in files.split(os.pathsep) if (path := Path(file).expanduser()).is_file()]):
        raise UnavailableError(
            f"No cluster is named, and there is no kubeconfig at {files}. "
            "Set target.cluster to a GKE cluster, or KUBECONFIG to a kubeconfig file."
        )
    from kubernetes import client, config

    settings = client.Configuration()
    try:
        documents = {str(path): document for path in paths if (document := yaml.safe_load(path.read_bytes()))}
        # For kubectl the first file with a current context wins. The loader would take the last, another cluster.
        name = context or next(filter(None, (each.get("current-context") for each in documents.values())), None)
        if not name:
            raise config.ConfigException("it has no current context")
        with _logged_errors() as errors:
            config.load_kube_config(os.pathsep.join(documents), name, settings, persist_config=False)
        proxy = _entry(documents, "cluster", _entry(documents, "context", name)["cluster"]).get("proxy-url") or ""
    except Exception as error:  # The loader lets through whatever its parsers raise.
        # A YAML error quotes the file, which holds credentials.
        problem = str(error).rstrip(".") if isinstance(error, config.ConfigException) else type(error).__name__
        raise UnavailableError(
            f"Cannot use the kubeconfig {files}: {problem}. "
            "`kubectl config get-contexts` lists the values for target.context."
        ) from None
    if errors and not (settings.api_key or settings.cert_file):
        raise UnavailableError(
            f"The credential plugin of context {name} failed: {errors[0].rstrip('.')}. Install it and log in, until "
            f"`kubectl --context {name} auth whoami` works. On GKE, target.cluster needs no plugin."
        )
    url = settings.host.rstrip("/")
    return Endpoint(
        url=url,
        origin=f"context {name}",
        authority=Path(settings.ssl_ca_cert).read_text("ascii", "ignore") if settings.ssl_ca_cert else None,
        verify=settings.verify_ssl,
        server_name=settings.tls_server_name,
        client_certificate=(settings.cert_file, settings.key_file) if settings.cert_file else None,
        # This runs the context's credential plugin again once its token has expired.
        authorization=lambda: settings.auth_settings().get("BearerToken", {}).get("value"),
        proxy=proxy if proxy.startswith(("http://", "https://")) else proxy_for(url),
    )


def _entry(documents: dict[str, Object], kind: str, name: str) -> Object:
    """The first cluster or context with this name."""
    entries = (each for document in documents.values() for each in document.get(f"{kind}s") or ())
    return dict(next(each[kind] for each in entries if each["name"] == name))


@contextmanager
def _logged_errors() -> Iterator[list[str]]:
    """When a credential plugin fails, the loader only tells the root logger, and goes on with no credentials."""
    errors: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        errors.append(record.getMessage())
        return False

    logging.getLogger().addFilter(keep)
    try:
        yield errors
    finally:
        logging.getLogger().removeFilter(keep)
