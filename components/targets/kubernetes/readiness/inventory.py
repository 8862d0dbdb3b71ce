"""A cluster's nodes, and what other pods hold of them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from fractions import Fraction

from components.core.clients.kubernetes.objects import Object, condition, dig, labels_of
from components.targets.kubernetes.labels import RUN
from components.targets.kubernetes.readiness.request import GangRequest
from components.targets.kubernetes.readiness.scheduling import Demand, amounts, pod_requests

# Kubernetes and its autoscalers set and remove these taints themselves.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cilium.io/",
    "ToBeDeletedByClusterAutoscaler",
    "cloud.google.com/impending-node-termination",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/",
)


class Obstacle(Enum):
    TAINTED = auto()  # The only one that does not pass by itself.
    CORDONED = auto()
    NOT_READY = auto()
    NO_DEVICES = auto()


@dataclass(kw_only=True)
class Node:
    name: str
    labels: dict[str, str]
    obstacle: Obstacle | None
    taint: Object | None
    allocatable: dict[str, Fraction]
    potential: dict[str, Fraction]  # Once its drivers are installed and all its devices are healthy.
    held: dict[str, Fraction] = field(default_factory=lambda: defaultdict(Fraction))
    held_for_good: dict[str, Fraction] = field(default_factory=lambda: defaultdict(Fraction))  # By the node's own pods.
    holders: list[str] = field(default_factory=list)


def read_node(item: Object, request: GangRequest, demand: Demand) -> Node:
    allocatable = amounts(dig(item, "status", "allocatable"))
    potential = dict(allocatable)
    if device := request.accelerator:
        installed = amounts(dig(item, "status", "capacity")).get(device)
        potential[device] = installed or Fraction(request.spec.machines.chips_per_machine or 0)
    taints = demand.untolerated(item["spec"].get("taints") or ())
    lasting = [taint for taint in taints if not taint["key"].startswith(_PASSING_TAINTS)]
    obstacles = {
        Obstacle.TAINTED: lasting,
        Obstacle.CORDONED: item["spec"].get("unschedulable"),
        Obstacle.NOT_READY: taints or not condition(item, "Ready"),
        Obstacle.NO_DEVICES: demand.room_in(potential) and not demand.room_in(allocatable),
    }
    return Node(
        name=item["metadata"]["name"],
        labels=labels_of(item),
        obstacle=next((obstacle for obstacle, present in obstacles.items() if present), None),
        taint=next(iter(lasting), None),
        allocatable=allocatable,
        potential=potential,
    )


def charge(nodes: Iterable[Node], pods: Iterable[Object], request: GangRequest, demand: Demand) -> None:
    """Notes on each node what its pods hold of the resources that the gang wants."""
    by_name = {node.name: node for node in nodes}
    for pod in pods:
        node, metadata = by_name.get(pod["spec"].get("nodeName")), pod["metadata"]
        # A pod of negative priority, such as one that keeps spare nodes warm, gives way at once.
        if node is None or pod["spec"].get("priority", 0) < 0 or labels_of(pod).get(RUN) == request.gang.label:
            continue
        held = {name: each for name, each in pod_requests(pod["spec"]).items() if name in demand.requests}
        stays = any(owner["kind"] in ("DaemonSet", "Node") for owner in metadata.get("ownerReferences") or ())
        for name, each in (*held.items(), ("pods", Fraction(1))):
            node.held[name] += each
            if stays:
                node.held_for_good[name] += each
        if not stays and (request.accelerator in held if request.accelerator else held):
            node.holders.append(f"{metadata['namespace']}/{metadata['name']}")
