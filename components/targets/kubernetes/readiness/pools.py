"""What the GKE API says of a cluster: its health, and the nodes that it could still add."""

import re
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction

from components.connect.gke import ClusterId
from components.core.clients.kubernetes.objects import Object, dig
from components.core.readiness import Finding, Level
from components.spec.hardware.slices import topologies_of
from components.spec.hardware.table import TPU_FAMILIES
from components.targets.kubernetes import placement
from components.targets.kubernetes.readiness.request import GangRequest
from components.targets.kubernetes.readiness.scheduling import Demand

_CLUSTER_LEVELS = {
    "RUNNING": Level.OK,
    "RECONCILING": Level.OK,
    "DEGRADED": Level.WARNING,
    "PROVISIONING": Level.NOT_YET,
    "STOPPING": Level.NEVER,
    "ERROR": Level.NEVER,
}
_EFFECTS = {"NO_SCHEDULE": "NoSchedule", "NO_EXECUTE": "NoExecute"}
_TPU_MACHINES = {name: (family, chips) for family in TPU_FAMILIES for chips, name in family.machine_types.items()}
_GKES_OWN_LABEL = re.compile(r"([^/]+\.)?(kubernetes\.io|k8s\.io|gke\.io|cloud\.google\.com)/")
_PLENTY = Fraction(1 << 60)
_PODS_ON_A_NODE = Fraction(110)


@dataclass(frozen=True, kw_only=True)
class Pool:
    name: str
    status: str
    conditions: str
    labels: dict[str, str]
    unmet: list[str]  # The selectors that its nodes would not satisfy.
    room: int  # For hosts, on each new node.
    most_nodes: int | None  # None if it does not autoscale.
    initial_nodes: int
    lacks_driver: bool

    @property
    def works(self) -> bool:
        return self.status not in ("ERROR", "STOPPING")


@dataclass(frozen=True)
class Gke:
    id: ClusterId
    described: Object

    @property
    def status(self) -> str:
        return str(self.described.get("status"))

    def finding(self) -> Finding:
        level = _CLUSTER_LEVELS.get(self.status, Level.WARNING)
        fix = "" if level is Level.OK else f"gcloud container operations list {self.id.flags}"
        return Finding(
            level, "cluster", f"GKE cluster {self.id.name} is {self.status}{_conditions(self.described)}.", fix
        )

    def pools(self, request: GangRequest, demand: Demand) -> list[Pool]:
        return [_pool(pool, request, demand) for pool in self.described.get("nodePools") or ()]

    def provisions(self, request: GangRequest) -> bool:
        """Whether GKE would create a pool for this gang by itself."""
        if request.section.node_pool:
            return False
        if dig(self.described, "autopilot", "enabled"):
            return True
        scaling = self.described.get("autoscaling") or {}
        limits = {each["resourceType"]: int(each.get("maximum", 0)) for each in scaling.get("resourceLimits") or ()}
        machines = request.spec.machines
        allowed = not machines.label or limits.get(machines.label, 0) >= machines.chips_per_host * machines.total_hosts
        return bool(scaling.get("enableNodeAutoprovisioning") and allowed)

    def pool_findings(self, pools: list[Pool]) -> list[Finding]:
        """About pools that match. Whether the others make up for one that ails is for the count of nodes to say."""
        describe = f"gcloud container node-pools describe {{}} --cluster {self.id.name} {self.id.flags}"
        return [
            Finding(
                Level.WARNING,
                "node pool",
                f"{pool.name} is {pool.status}{pool.conditions}.",
                describe.format(pool.name),
            )
            for pool in pools
            if pool.conditions or pool.status in ("ERROR", "STOPPING", "RUNNING_WITH_ERROR")
        ]


def _pool(pool: Object, request: GangRequest, demand: Demand) -> Pool:
    config, scaling = pool.get("config") or {}, pool.get("autoscaling") or {}
    known, resources = _new_node(pool, request)
    labels = {key: value for key, value in known.items() if value is not None}
    taints = [
        {**each, "effect": _EFFECTS[each["effect"]]}
        for each in config.get("taints") or ()
        if each["effect"] in _EFFECTS
    ]
    by_gke = [name for name in placement.ACCELERATOR_RESOURCES.values() if resources[name]]
    taints += [{"key": name, "value": "present", "effect": "NoSchedule"} for name in by_gke]
    if placement.QUEUED_LABEL in labels:
        taints.append({"key": placement.QUEUED_LABEL, "value": "true", "effect": "NoSchedule"})
    zones = len(pool.get("locations") or ()) or 1
    most = scaling.get("totalMaxNodeCount") or scaling.get("maxNodeCount", 0) * zones
    drivers = [
        dig(each, "gpuDriverInstallationConfig", "gpuDriverVersion") for each in config.get("accelerators") or ()
    ]
    return Pool(
        name=pool["name"],
        status=pool.get("status", ""),
        conditions=_conditions(pool),
        labels=labels,
        # GKE gives a node many more labels than its pool's description shows.
        unmet=[key for key in demand.unmet(labels, None) if key in known or not _GKES_OWN_LABEL.match(key)],
        room=0 if demand.untolerated(taints) else demand.room_in({name: resources[name] for name in demand.requests}),
        most_nodes=most if scaling.get("enabled") else None,
        initial_nodes=pool.get("initialNodeCount", 0) * zones,
        lacks_driver="INSTALLATION_DISABLED" in drivers,
    )


def _new_node(pool: Object, request: GangRequest) -> tuple[dict[str, str | None], dict[str, Fraction]]:
    """The labels and resources of a node that this pool would add. None is a label that it is known to lack."""
    config = pool.get("config") or {}
    machine = config.get("machineType", "")
    reserved = dig(config, "reservationAffinity", "values") or [""]
    labels: dict[str, str | None] = {
        placement.POOL_LABEL: pool["name"],
        placement.MACHINE_LABEL: machine,
        placement.SPOT_LABEL: "true" if config.get("spot") else None,
        placement.PREEMPTIBLE_LABEL: "true" if config.get("preemptible") else None,
        placement.FLEX_START_LABEL: "true" if config.get("flexStart") else None,
        placement.QUEUED_LABEL: "true" if dig(pool, "queuedProvisioning", "enabled") else None,
        placement.RESERVATION_LABEL: reserved[0].rpartition("/")[2] or None,
        **dict.fromkeys((placement.GPU_LABEL, placement.TPU_LABEL, placement.TOPOLOGY_LABEL)),
    }
    resources: dict[str, Fraction] = defaultdict(lambda: _PLENTY, pods=_PODS_ON_A_NODE)
    resources |= dict.fromkeys(placement.ACCELERATOR_RESOURCES.values(), Fraction(0))
    if cores := re.fullmatch(r"\w+-(?:standard|highmem|highcpu)-(\d+)", machine):
        resources["cpu"] = int(cores[1]) - Fraction(1, 10)  # GKE keeps some for itself.
    for gpus in config.get("accelerators") or ():
        labels[placement.GPU_LABEL] = gpus["acceleratorType"]
        resources[placement.ACCELERATOR_RESOURCES["gpu"]] = Fraction(int(gpus["acceleratorCount"]))
    if machine in _TPU_MACHINES:
        family, chips = _TPU_MACHINES[machine]
        policy = pool.get("placementPolicy") or {}
        # A pool that names a workload policy keeps its topology there, out of sight.
        hidden = policy.get("policyName") and request.spec.machines.topology
        labels[placement.TPU_LABEL] = family.chip.label
        labels[placement.TOPOLOGY_LABEL] = policy.get("tpuTopology") or hidden or topologies_of(family, chips)[0]
        resources[placement.ACCELERATOR_RESOURCES["tpu"]] = Fraction(chips)
    return labels | (config.get("labels") or {}), resources


def _conditions(item: Object) -> str:
    said = [each.get("message") or each.get("canonicalCode", "") for each in item.get("conditions") or ()]
    text = "; ".join(filter(None, said)) or item.get("statusMessage", "")
    return f": {text.rstrip('.')}" if text else ""
