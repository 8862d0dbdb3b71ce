"""The cluster's own network, and those that GPUDirect needs beside it."""

from collections.abc import Sequence
from dataclasses import dataclass

from components.targets.kubernetes.gpudirect import GpuFabric, fabric_in_use, networks
from components.targets.kubernetes.objects import Object
from pipelines.setup.layout import Layout
from pipelines.setup.shell import Step, unless, when

# The largest frames that a VPC carries between VMs, in the size that Google gives for GPUDirect.
_MTU = "--mtu=8244"


@dataclass(frozen=True)
class Link:
    """One further interface of a GPU node."""

    name: str  # Of its Network object in the cluster.
    vpc: str
    subnet: str
    is_rdma: bool = False


def fabric_of(layout: Layout) -> GpuFabric | None:
    return fabric_in_use(layout.spec, layout.section) if layout.section else None


def stem(layout: Layout) -> str:
    assert layout.cluster
    return f"mm-{layout.cluster.name[:24].rstrip('-')}"


def links(layout: Layout) -> list[Link]:
    if not ((fabric := fabric_of(layout)) and layout.section):
        return []
    names, start = networks(fabric, layout.section), stem(layout)
    if layout.spec.machines.fabric != "rdma":
        return [Link(name, f"{start}-gpu{n}", f"{start}-gpu{n}") for n, name in enumerate(names, start=1)]
    # These machines have a second ordinary interface before their RDMA ones, which all share one zonal network.
    rdma = [Link(name, f"{start}-rdma", f"{start}-rdma{n}", is_rdma=True) for n, name in enumerate(names)]
    return [Link("gvnic-1", f"{start}-gvnic", f"{start}-gvnic"), *rdma]


def cluster_network(layout: Layout, cluster_exists: str) -> Step:
    name = stem(layout)
    up, down = _vpc(layout, name, {name: "10.0.0.0/20"}, _MTU, skip_if=[cluster_exists])
    # The network of a cluster that is still there is in use.
    down = [f"if ! exists {cluster_exists}; then", *down, "fi"]
    return Step("A network for the cluster, unless the cluster exists.", up, down)


def fabric_networks(layout: Layout) -> Step:
    every = links(layout)
    up: list[str] = []
    down: list[str] = []
    first_range = 32 if any(link.is_rdma for link in every) else 0
    for vpc, is_rdma in {link.vpc: link.is_rdma for link in every}.items():
        subnets = {
            link.subnet: f"172.{16 + (first_range + n) // 16}.{(first_range + n) % 16 * 16}.0/20"
            for n, link in enumerate(every)
            if link.vpc == vpc
        }
        kind = f"--network-profile={layout.zone}-vpc-roce" if is_rdma else _MTU
        made, unmade = _vpc(layout, vpc, subnets, kind, firewall=not is_rdma)
        up, down = up + made, down + unmade
    return Step("The networks of GPUDirect: one subnet for each further interface of a node.", up, down)


def network_objects(layout: Layout) -> list[Object]:
    """They let a pod take over a node's further interfaces."""
    objects: list[Object] = []
    for link in links(layout):
        common = {"apiVersion": "networking.gke.io/v1", "metadata": {"name": link.name}}
        parameters = {"vpc": link.vpc, "vpcSubnet": link.subnet, "deviceMode": "RDMA" if link.is_rdma else "NetDevice"}
        reference = {"group": "networking.gke.io", "kind": "GKENetworkParamSet", "name": link.name}
        objects.append({"kind": "GKENetworkParamSet", **common, "spec": parameters})
        objects.append({"kind": "Network", **common, "spec": {"type": "Device", "parametersRef": reference}})
    return objects


def _vpc(
    layout: Layout,
    name: str,
    subnets: dict[str, str],
    kind: str,
    *,
    firewall: bool = False,
    skip_if: Sequence[str] = (),
) -> tuple[list[str], list[str]]:
    """The commands that make it, and those that delete it. GKE makes the firewall rules of a cluster's own."""
    region, inside = f"--region={layout.region}", f"--network={name}"
    parts: list[tuple[str, tuple[str, ...], tuple[str, ...]]] = [("networks", (name,), ("--subnet-mode=custom", kind))]
    parts += [("networks subnets", (each, region), (inside, f"--range={cidr}")) for each, cidr in subnets.items()]
    if firewall:
        allowed = (inside, "--allow=tcp,udp,icmp", f"--source-ranges={','.join(subnets.values())}")
        parts.append(("firewall-rules", (f"{name}-internal",), allowed))
    up, down = [], []
    for group, identity, flags in parts:
        there = layout.gcloud(f"compute {group} describe", *identity)
        up.append(unless([*skip_if, there], layout.gcloud(f"compute {group} create", *identity, *flags)))
        down.append(when(there, layout.gcloud(f"compute {group} delete", *identity)))
    return up, down[::-1]
