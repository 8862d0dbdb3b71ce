"""The cluster's own network, and those that GPUDirect needs beside it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from components.core.clients.kubernetes.objects import Object
from components.targets.kubernetes.gpudirect import GpuFabric, fabric_in_use, networks
from pipelines.setup.layout import Layout
from pipelines.setup.names import NAME
from pipelines.setup.shell import Code, SetupStep, sh, unless, when

# The largest frames that a VPC carries between VMs, in the size that Google gives for GPUDirect.
_MTU = "--mtu=8244"
# What every network's name starts with, in the script and in the objects that it applies.
PREFIX = '"$network"'
PREFIX_TO_COME = "NETWORK"


@dataclass(frozen=True)
class Link:
    """One further interface of a GPU node."""

    name: str  # Of its Network object in the cluster.
    vpc: str  # What follows the prefix in its name, like the next.
    subnet: str
    is_rdma: bool = False


def fabric_of(layout: Layout) -> GpuFabric | None:
    return fabric_in_use(layout.spec, layout.section) if layout.section else None


def stem(layout: Layout) -> str:
    assert layout.cluster
    return f"mm-{layout.cluster.name[:24].rstrip('-')}"


def named(text: str) -> Code:
    """A word of the script, with the prefix in place of each {}. The rest of it needs no quotes."""
    return Code(text.replace("{}", PREFIX))


def naming(layout: Layout) -> Iterator[SetupStep]:
    """Networks are global and their ranges may not overlap, so each region has its own."""
    if not layout.cluster:
        return
    earlier = stem(layout)
    probes = [
        layout.gcloud("compute networks subnets describe", earlier + ending, f"--region={layout.region}")
        for ending in ("", "-gpu1", "-gvnic")
    ]
    up = [f"network={earlier}", unless(probes, sh(f"network={earlier[:23].rstrip('-')}-{layout.region}"))]
    yield SetupStep("How the networks' names start: with the region, unless this region has some from without it.", up)


def links(layout: Layout) -> list[Link]:
    if not ((fabric := fabric_of(layout)) and layout.section):
        return []
    names = networks(fabric, layout.section)
    if layout.spec.machines.fabric != "rdma":
        return [Link(name, f"-gpu{n}", f"-gpu{n}") for n, name in enumerate(names, start=1)]
    # These machines have a second ordinary interface before their RDMA ones, which all share one zonal network.
    rdma = [Link(name, "-rdma", f"-rdma{n}", is_rdma=True) for n, name in enumerate(names)]
    return [Link("gvnic-1", "-gvnic", "-gvnic"), *rdma]


def cluster_network(layout: Layout, cluster_exists: str) -> SetupStep:
    assert layout.cluster
    up, down = _vpc(layout, "", {"": "10.0.0.0/20"}, _MTU, skip_if=[cluster_exists])
    # The network of a cluster that is still there is in use.
    down = [f"if ! exists {cluster_exists}; then", *down, "fi"]
    return SetupStep(
        "A network for the cluster, unless the cluster exists.", up if layout.cluster.name == NAME else [], down
    )


def fabric_networks(layout: Layout) -> SetupStep:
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
    return SetupStep("The networks of GPUDirect: one subnet for each further interface of a node.", up, down)


def network_objects(link: Link) -> list[Object]:
    """They let a pod take over one of a node's further interfaces."""
    common = {"apiVersion": "networking.gke.io/v1", "metadata": {"name": link.name}}
    parameters = {
        "vpc": PREFIX_TO_COME + link.vpc,
        "vpcSubnet": PREFIX_TO_COME + link.subnet,
        "deviceMode": "RDMA" if link.is_rdma else "NetDevice",
    }
    reference = {"group": "networking.gke.io", "kind": "GKENetworkParamSet", "name": link.name}
    return [
        {"kind": "GKENetworkParamSet", **common, "spec": parameters},
        {"kind": "Network", **common, "spec": {"type": "Device", "parametersRef": reference}},
    ]


def _vpc(
    layout: Layout,
    ending: str,
    subnets: dict[str, str],
    kind: str,
    *,
    firewall: bool = False,
    skip_if: Sequence[str] = (),
) -> tuple[list[str], list[str]]:
    """The commands that make it, and those that delete it. GKE makes the firewall rules of a cluster's own."""
    region, name, inside = f"--region={layout.region}", Code(PREFIX + ending), Code(f"--network={PREFIX}{ending}")
    parts: list[tuple[str, tuple[str, ...], tuple[str, ...]]] = [("networks", (name,), ("--subnet-mode=custom", kind))]
    for subnet, cidr in subnets.items():
        parts.append(("networks subnets", (Code(PREFIX + subnet), region), (inside, f"--range={cidr}")))
    if firewall:
        allowed = (inside, "--allow=tcp,udp,icmp", f"--source-ranges={','.join(subnets.values())}")
        parts.append(("firewall-rules", (Code(f"{name}-internal"),), allowed))
    up, down = [], []
    for group, identity, flags in parts:
        there = layout.gcloud(f"compute {group} describe", *identity)
        up.append(unless([*skip_if, there], layout.gcloud(f"compute {group} create", *identity, *flags)))
        down.append(when(there, layout.gcloud(f"compute {group} delete", *identity)))
    return up, down[::-1]
