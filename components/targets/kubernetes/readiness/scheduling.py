"""The scheduler's arithmetic: which nodes take a pod, and how many such pods each has room for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from components.core.clients.kubernetes.objects import Object, dig, quantity, selects
from components.targets.kubernetes.placement import HOSTNAME_LABEL, POOL_LABEL

Amounts = Mapping[str, Fraction]

# The only field of a node that `matchFields` may name.
NAME_FIELD = "metadata.name"
# What a term of node affinity fails on when it is empty, and so matches no node.
EMPTY_TERM = "nodeSelectorTerms"

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# The API server gives every pod these. Their taints linger for some seconds on a node that is ready again.
_DEFAULT_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": "NoExecute"}
    for state in ("not-ready", "unreachable")
]


@dataclass(frozen=True)
class Demand:
    """What a gang needs of the nodes."""

    pod: Object
    hosts: int  # In one slice.
    slices: int
    pool_per_slice: bool
    requests: Amounts = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "requests", {**pod_requests(self.pod), "pods": Fraction(1)})

    def unmet(self, labels: dict[str, str], name: str | None) -> list[str]:
        """The keys of the selectors that a node does not satisfy. One that a pool is yet to add has no name."""
        unmet = [key for key, value in (self.pod.get("nodeSelector") or {}).items() if labels.get(key) != value]
        fields = {NAME_FIELD: name} if name else {}
        return unmet + min((_misses(term, labels, fields) for term in node_terms(self.pod)), key=len, default=[])

    @property
    def names_its_nodes(self) -> bool:
        """Whether no node that an autoscaler adds could do, whatever its labels."""
        terms = node_terms(self.pod)
        return bool(terms) and not any(selects(term.get("matchFields") or [], {}) for term in terms)

    def untolerated(self, taints: Iterable[Object]) -> list[Object]:
        return untolerated(tolerating(self.pod, _DEFAULT_TOLERATIONS), taints)

    def room_in(self, available: Amounts, less: Amounts | None = None) -> int:
        """How many hosts fit on one node."""
        less = less or {}
        most = min((available.get(name, 0) - less.get(name, 0)) // each for name, each in self.requests.items())
        return max(0, min(most, 1) if self._alone else most)

    def placed(self, rooms: Iterable[tuple[dict[str, str], int]]) -> int:
        """How many hosts find a place, given the labels and room of each node. A slice counts only if it is whole."""
        by_pool: Counter[str | None] = Counter()
        for labels, room in rooms:
            by_pool[labels.get(POOL_LABEL)] += room
        if self.pool_per_slice:
            return self.hosts * sum(room >= self.hosts for pool, room in by_pool.items() if pool)
        return by_pool.total()

    def fits(self, rooms: Iterable[tuple[dict[str, str], int]]) -> bool:
        return self.placed(rooms) >= self.hosts * self.slices

    @property
    def _alone(self) -> bool:
        apart = dig(self.pod, "affinity", "podAntiAffinity", _REQUIRED) or ()
        has_ports = any(container.get("ports") for container in self.pod["containers"])
        return any(term.get("topologyKey") == HOSTNAME_LABEL for term in apart) or bool(
            has_ports and self.pod.get("hostNetwork")
        )


def node_terms(pod: Object) -> list[Object]:
    """Those of its required node affinity, of which a node must meet one."""
    return dig(pod, "affinity", "nodeAffinity", _REQUIRED, "nodeSelectorTerms") or []


def _misses(term: Object, labels: dict[str, str], fields: dict[str, str]) -> list[str]:
    rules = [(each, labels) for each in term.get("matchExpressions") or ()]
    rules += [(each, fields) for each in term.get("matchFields") or ()]
    return [each["key"] for each, facts in rules if not selects([each], facts)] if rules else [EMPTY_TERM]


def amounts(quantities: Mapping[str, str] | None) -> dict[str, Fraction]:
    return {name: quantity(text) for name, text in (quantities or {}).items()}


def pod_requests(pod: Object) -> dict[str, Fraction]:
    """Containers and sidecars add up. An init container counts only if it needs more than they do."""
    running: dict[str, Fraction] = defaultdict(Fraction, amounts(pod.get("overhead")))
    peak: dict[str, Fraction] = defaultdict(Fraction)
    for container in pod.get("initContainers") or ():
        for name, each in _requests(container).items():
            peak[name] = max(peak[name], running[name] + each)
            if container.get("restartPolicy") == "Always":
                running[name] += each
    for container in pod["containers"]:
        for name, each in _requests(container).items():
            running[name] += each
    most = {name: max(each, peak.get(name, each)) for name, each in running.items()}
    # What the pod as a whole requests replaces the sum of its containers.
    overhead, own = amounts(pod.get("overhead")), amounts(dig(pod, "resources", "requests"))
    most |= {name: each + overhead.get(name, 0) for name, each in own.items()}
    return {name: each for name, each in most.items() if each}


def _requests(container: Object) -> dict[str, Fraction]:
    resources = container.get("resources") or {}
    return amounts((resources.get("limits") or {}) | (resources.get("requests") or {}))


def tolerating(pod: Object, tolerations: Iterable[Object]) -> Object:
    return {**pod, "tolerations": [*(pod.get("tolerations") or ()), *tolerations]}


def untolerated(pod: Object, taints: Iterable[Object]) -> list[Object]:
    tolerations = pod.get("tolerations") or ()
    repelling = (taint for taint in taints if taint["effect"] != "PreferNoSchedule")
    return [taint for taint in repelling if not any(_tolerates(each, taint) for each in tolerations)]


def _tolerates(toleration: Object, taint: Object) -> bool:
    return (
        toleration.get("effect") in (None, "", taint["effect"])
        and toleration.get("key") in (None, "", taint["key"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
    )
