"""Whether a Ray cluster that exists can run the gang."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from components.core.errors import MeshmarkError
from components.core.readiness import Finding, Level
from components.spec.model import Spec
from components.targets.ray.dashboard import Dashboard
from components.targets.ray.driver import SLICE_LABEL
from components.targets.ray.section import RayTarget
from components.targets.ray.submission import bundle

# The first in which KubeRay's probes need no wget. It also has token authentication and label selectors.
OLDEST_RAY = "2.53.0"


def check_ray(dashboard: Dashboard, spec: Spec, section: RayTarget) -> list[Finding]:
    try:
        about = dashboard.get("/api/version")
        if not isinstance(about, dict) or "ray_version" not in about:
            message = f"{section.address} answers, but is not a Ray dashboard."
            return [Finding(Level.NEVER, "cluster", message, "Set target.address; the usual port is 8265.")]
        listed = dashboard.listed("nodes")
    except MeshmarkError as error:
        return [Finding(Level.NEVER, "cluster", str(error))]
    nodes = [node for node in listed if node["state"] == "ALIVE"]
    return [_version(about["ray_version"]), _nodes(nodes, spec, section), *_warnings(spec, section)]


def describe_nodes(hosts: int, wanted: Mapping[str, float]) -> str:
    each = " and ".join(f"{amount:g} {name}" for name, amount in wanted.items())
    return f"{hosts} node{'s' if hosts > 1 else ''} with {each}"


def _version(version: str) -> Finding:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text)[:2]]

    if numbers(version) < numbers(OLDEST_RAY):
        message = f"The cluster runs Ray {version}, and meshmark needs {OLDEST_RAY} or later."
        return Finding(Level.NEVER, "cluster", message, "Upgrade the cluster, or remove target.address to use KubeRay.")
    return Finding(Level.OK, "cluster", f"Ray {version} answers.")


def _nodes(nodes: list[dict[str, Any]], spec: Spec, section: RayTarget) -> Finding:
    wanted, machines = bundle(spec, section), spec.machines
    fitting = [node for node in nodes if all(node["resources_total"].get(key, 0) >= wanted[key] for key in wanted)]
    usable, needs = len(fitting), describe_nodes(machines.total_hosts, wanted)
    slices = Counter((node.get("labels") or {}).get(SLICE_LABEL) for node in fitting)
    if "TPU" in wanted and machines.hosts > 1 and set(slices) - {None}:
        usable = sum(size for name, size in slices.items() if name is None or size == machines.hosts)
        needs += f", in whole slices of {machines.hosts}"
    message = f"The gang needs {needs}, and the cluster has {usable}."
    if usable >= machines.total_hosts:
        return Finding(Level.OK, "nodes", message)
    if section.autoscaling:
        return Finding(Level.WARNING, "nodes", f"{message} It waits for the autoscaler, up to limits.queue.")
    fix = "Add nodes, or change `hardware`. If the cluster adds nodes on demand, set target.autoscaling=true."
    return Finding(Level.NOT_YET if fitting else Level.NEVER, "nodes", message, fix)


def _warnings(spec: Spec, section: RayTarget) -> Iterator[Finding]:
    if spec.image.ref or spec.image.source or spec.image.dockerfile:
        message = "`image` is not used: on an existing cluster, hosts run on the nodes' own software."
        yield Finding(Level.WARNING, "image", message, "Add packages and code with target.runtime_env.")
    address = urlsplit(section.address or "")
    is_near = address.hostname in ("localhost", "127.0.0.1", "::1")
    if address.scheme == "http" and not is_near and (section.token or spec.host_secrets):
        message = f"The token and any secrets travel to {section.address} unencrypted."
        yield Finding(Level.WARNING, "address", message, "Use https, or a tunnel such as `kubectl port-forward`.")
