"""A cluster as the GKE API describes it, and the way from there to its API server."""

import base64
import json
from dataclasses import dataclass

from components.core.clients.google.auth import access_token, client_arguments
from components.core.clients.google.calls import ONE_TRY, Service
from components.core.clients.kubernetes.api import Endpoint, proxy_for
from components.core.clients.kubernetes.objects import Object, dig
from components.core.errors import NotFoundError, UnavailableError
from components.spec.kubernetes import KubernetesSection
from components.spec.model import Spec


@dataclass(frozen=True)
class ClusterId:
    project: str
    location: str
    name: str

    @property
    def path(self) -> str:
        return f"projects/{self.project}/locations/{self.location}/clusters/{self.name}"

    @property
    def flags(self) -> str:
        """For gcloud."""
        return f"--location {self.location} --project {self.project}"


def cluster_id(spec: Spec, section: KubernetesSection) -> ClusterId:
    assert section.cluster
    if "/" in section.cluster:
        return ClusterId(*section.cluster.split("/")[1::2])
    if spec.cloud.project is None:
        raise UnavailableError(f"target.cluster is {section.cluster}, so set cloud.project to the project that has it.")
    return ClusterId(spec.cloud.project, section.location or spec.cloud.region, section.cluster)


def describe_cluster(cluster: ClusterId) -> Object:
    """The cluster with its node pools, with the field names of the REST API."""
    from google.cloud import container_v1

    service = Service(name="container", title="GKE", project=cluster.project, role="roles/container.clusterViewer")
    client = container_v1.ClusterManagerClient(**client_arguments(service.name))
    try:
        found = service.call(f"read cluster {cluster.name}", lambda: client.get_cluster(name=cluster.path, **ONE_TRY))
    except NotFoundError:
        raise UnavailableError(
            f"There is no GKE cluster {cluster.name} in {cluster.location}. Check target.cluster and target.location "
            f"against `gcloud container clusters list --project {cluster.project}`."
        ) from None
    return dict(json.loads(container_v1.Cluster.to_json(found, use_integers_for_enums=False)))


def gke_endpoint(spec: Spec, section: KubernetesSection) -> Endpoint:
    cluster = cluster_id(spec, section)
    described = describe_cluster(cluster)
    dns = dig(described, "controlPlaneEndpointsConfig", "dnsEndpointConfig") or {}
    ip = dig(described, "controlPlaneEndpointsConfig", "ipEndpointsConfig") or {}
    dns_is_best = dns.get("endpoint") and (dns.get("allowExternalTraffic") or ip.get("enabled") is False)
    kind = section.endpoint if section.endpoint != "auto" else "dns" if dns_is_best else "ip"
    host = {"dns": dns.get("endpoint"), "ip": described.get("endpoint"), "private-ip": ip.get("privateEndpoint")}[kind]
    if not host:
        raise UnavailableError(
            f"The GKE cluster {cluster.name} has no {kind} endpoint. Set target.endpoint=auto, and run "
            f"`gcloud container clusters update {cluster.name} {cluster.flags} --enable-dns-access`."
        )
    # The DNS endpoint has a public certificate, and the others have the cluster's own.
    authority = base64.b64decode(dig(described, "masterAuth", "clusterCaCertificate") or "").decode()
    return Endpoint(
        url=f"https://{host}",
        origin=f"the {kind} endpoint of GKE cluster {cluster.name}; see target.endpoint",
        authority=None if kind == "dns" else authority or None,
        authorization=lambda: f"Bearer {access_token()}",
        proxy=proxy_for(f"https://{host}"),
    )
