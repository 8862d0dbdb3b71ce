"""The keys that every target on Kubernetes shares: where the cluster is, and what the hosts' pods look like."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from components.core.clients.kubernetes.objects import Resource
from components.spec.base import AnyCase, Duration, FreeForm, OneOrMany, ProcessText, Section, matching
from components.spec.hardware.table import GPU_INTERFACES
from components.spec.target import MachinePool, TargetSection

if TYPE_CHECKING:
    from components.spec.model import Spec

CONTAINER = "host"
OWN_LABELS = ("meshmark/", "app.kubernetes.io/managed-by")
_LABEL = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_DNS_NAME = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"


DnsLabel = Annotated[str, matching(_DNS_LABEL, "up to 63 lower-case letters, digits and inner hyphens")]
ObjectName = Annotated[str, matching(_DNS_NAME, "a Kubernetes name: lower-case letters, digits, inner - and .")]
LabelKey = Annotated[str, matching(f"({_DNS_NAME}/)?{_LABEL}", "a label's key, such as team or example.com/team")]
LabelValue = Annotated[str, matching(f"({_LABEL})?", "up to 63 letters, digits and inner - _ .")]
Quantity = Annotated[str, matching(r"\d{1,15}(\.\d{1,9})?([mkMGTP]|[KMGTP]i)?", "a quantity such as 4, 500m or 16Gi")]
ClusterName = Annotated[
    str,
    matching(
        rf"(projects/[\w.:-]+/locations/[a-z0-9-]+/clusters/)?{_DNS_LABEL}",
        "a GKE cluster's name, or projects/PROJECT/locations/LOCATION/clusters/NAME. "
        "For a kubeconfig context, set target.context",
    ),
]


class Volume(Section):
    path: Annotated[str, matching(r"/[^:\0]+", "an absolute path, such as /data")]
    """Where the hosts see it."""
    claim: ObjectName | None = None
    """A PersistentVolumeClaim in the namespace."""
    bucket: Annotated[str, matching(r"(gs://)?[a-z0-9][a-z0-9._-]+/?", "a bucket's name, with no folder")] | None = None
    """A Cloud Storage bucket, mounted by GKE's Cloud Storage FUSE driver."""
    read_only: bool = False
    """Whether the hosts may only read it."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.claim is None) == (self.bucket is None):
            raise ValueError(f"target.volumes: {self.path} needs either claim or bucket")
        return self


class GpuDirect(Section):
    enabled: bool = True
    """Whether gangs of several whole A3 or A4 machines use TCPX, TCPXO or RDMA. Without it, they use plain TCP."""
    networks: Annotated[tuple[ObjectName, ...], OneOrMany] = ()
    """The cluster's Network objects, one for each GPU interface. By default `vpc1` to `vpc4` for TCPX, `vpc1` to `vpc8`
    for TCPXO, and `rdma-0` to `rdma-7` for RDMA.
    """
    image: str | None = None
    """The image of the TCPX or TCPXO sidecar, which must match the version of the cluster's NCCL installer."""
    args: tuple[ProcessText, ...] | None = None
    """The sidecar's arguments."""


class KubernetesSection(TargetSection):
    # The kind of object that owns a gang.
    workload: ClassVar[Resource]

    cluster: ClusterName | None = None
    """A GKE cluster, reached through the GKE API with Google's application default credentials. Without it, meshmark
    uses the first that applies: `context` or `KUBECONFIG`, the cluster that a step runs in, and `~/.kube/config`.
    """
    location: DnsLabel | None = None
    """The GKE cluster's zone or region. By default `cloud.region`."""
    endpoint: Annotated[Literal["auto", "dns", "ip", "private-ip"], AnyCase] = "auto"
    """Which of the GKE cluster's endpoints to use. `auto` takes the DNS endpoint if it is open, and else the IP one."""
    context: str | None = None
    """A context of the kubeconfig. By default the current one, which the first of several files names. Its `proxy-url`
    (HTTP or HTTPS) is used, and its credential plugin has two minutes to answer. A local run stores the context, so
    switching later does not affect it.
    """
    namespace: DnsLabel = "default"
    """Where the hosts run, whatever the context says."""
    queue: DnsLabel | None = None
    """A Kueue LocalQueue in that namespace. Kueue's API may be v1beta2 or v1beta1."""
    priority: DnsLabel | None = None
    """A Kueue WorkloadPriorityClass."""
    priority_class: ObjectName | None = None
    """The pods' PriorityClass, such as xpk's `medium`."""
    queued_provisioning: bool = False
    """For capacity `flex-start`: whether the pool gets all its nodes at once, through Kueue. The ClusterQueue needs an
    admission check for it.
    """
    node_pool: DnsLabel | None = None
    """The GKE node pool to run in. By default any that has the hardware, though `on-demand` accelerators keep off spot
    nodes.
    """
    node_selector: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    """Further labels that the nodes must have, such as `cloud.google.com/placement-policy-name` for a tpu7x pool."""
    placement: Annotated[Literal["any", "spread", "pack"], AnyCase] = "any"
    """For hosts smaller than a node: `spread` insists on a node for each, and `pack` prefers to share one."""
    cpu: Quantity | None = None
    """The cores that each host requests."""
    memory: Quantity | None = None
    """The memory that each host requests, and may not exceed."""
    service_account: ObjectName | None = None
    """The Kubernetes ServiceAccount of the hosts. Without one, pods get no API token."""
    pull_secrets: Annotated[tuple[ObjectName, ...], OneOrMany] = ()
    """Secrets in the namespace that may pull the image."""
    volumes: tuple[Volume, ...] = ()
    """Storage for every host. Each item has a `path`, and a `claim` or a `bucket`."""
    labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    """Further labels for everything that is created."""
    host_network: bool | None = None
    """Whether pods use their node's network. By default only for several TPU slices, as Google recommends."""
    gpudirect: GpuDirect = Field(default_factory=GpuDirect)
    """The fast network between A3 and A4 machines. See docs/kubernetes.md#gpudirect."""
    ttl: Duration = 3600.0
    """How long a finished workload stays, if the pipeline is not there to delete it."""
    patch: FreeForm = Field(default_factory=dict)
    """Merged into the pod template, which has `metadata` and `spec`. The program's container is named `host`. Mappings
    merge, and `null` removes a key. Containers, variables and volumes merge by name, mounts merge by path, and
    tolerations are added.
    """

    @property
    def pods(self) -> "KubernetesSection | None":
        return self

    def addons(self, spec: "Spec") -> tuple[str, ...]:
        """What the cluster needs besides Kubernetes itself, by the names that `meshmark setup` has for them."""
        return ()

    def machine_pool(self, spec: "Spec") -> MachinePool:
        machines, cluster = spec.machines, self.cluster and self.cluster.rpartition("/")[2]
        where = {"cluster": cluster, "context": self.context, "pool": self.node_pool, "chip": machines.chip or "cpu"}
        where |= {f"label {key}": value for key, value in self.node_selector.items()}
        is_whole = machines.platform != "cpu" and machines.chips_per_host == machines.chips_per_machine
        return MachinePool(
            frozenset((key, value) for key, value in where.items() if value), is_whole and bool(self.queue)
        )

    def uses_host_network(self, spec: "Spec") -> bool:
        usual = spec.machines.platform == "tpu" and spec.machines.slices > 1
        return usual if self.host_network is None else self.host_network

    def check_against(self, spec: "Spec") -> None:
        if self.cluster and self.context:
            raise ValueError("target.cluster and target.context both name a cluster. Keep one of them")
        if self.priority and not self.queue:
            raise ValueError("target.priority is Kueue's, and needs target.queue. For pods, set target.priority_class")
        if self.queued_provisioning and not (self.queue and spec.hardware.capacity == "flex-start"):
            raise ValueError("target.queued_provisioning needs target.queue and hardware.capacity=flex-start")
        if self.node_pool and spec.machines.platform == "tpu" and spec.machines.slices > 1:
            raise ValueError("target.node_pool names one pool, but each of hardware.slices needs its own. Remove it")
        if taken := [key for key in self.labels if key.startswith(OWN_LABELS)]:
            raise ValueError(f"target.labels has {taken[0]}, which meshmark sets itself. Remove it")
        self._check_gpudirect(spec)
        self._check_patch()
        paths = [volume.path.rstrip("/") for volume in self.volumes]
        if twice := [path for path in paths if paths.count(path) > 1]:
            raise ValueError(f"target.volumes has {twice[0]} twice. Give each volume its own path")

    def _check_gpudirect(self, spec: "Spec") -> None:
        machines, named = spec.machines, len(self.gpudirect.networks)
        wanted = GPU_INTERFACES.get(machines.fabric)
        if wanted and named not in (0, wanted):
            raise ValueError(f"target.gpudirect.networks has {named} names, but {machines.machine_type} needs {wanted}")
        if wanted and self.host_network and self.gpudirect.enabled:
            raise ValueError("target.host_network cannot be mixed with GPUDirect. Set target.gpudirect.enabled=false")

    def _check_patch(self) -> None:
        for key, value in self.patch.items():
            if key not in ("metadata", "spec") or not isinstance(value, dict):
                raise ValueError(
                    f"target.patch.{key} is not part of a pod template, which has the mappings metadata and spec"
                )
        pod, labels = self.patch.get("spec", {}), self.patch.get("metadata", {}).get("labels", {})
        if own := [key for key in ("restartPolicy", "hostname", "subdomain") if key in pod]:
            raise ValueError(f"target.patch sets spec.{own[0]}, which the gang depends on. Remove it")
        if not isinstance(labels, dict) or any(key.startswith(OWN_LABELS) for key in labels):
            raise ValueError("target.patch.metadata.labels must be a mapping, without meshmark's own labels")
        containers = pod.get("containers", [])
        if not isinstance(containers, list) or not all(
            isinstance(each, dict) and isinstance(each.get("name"), str) for each in containers
        ):
            raise ValueError(f"target.patch.spec.containers must be a list of items with a name, such as {CONTAINER}")
