"""Whether the cluster has what GPUDirect needs, in the versions that the pod is made for."""

import re

from components.core.clients.kubernetes.objects import DAEMON_SETS, NETWORKS, Object, condition, dig
from components.core.readiness import Finding, Level
from components.spec.kubernetes import CONTAINER
from components.targets.kubernetes.gpudirect import GpuFabric, fabric_in_use, networks
from components.targets.kubernetes.readiness.request import GangRequest


def check_transport(request: GangRequest) -> list[Finding]:
    """What the pod itself will ask of NCCL, after the spec's variables and its patch."""
    machines, fabric = request.spec.machines, fabric_in_use(request.spec, request.section)
    if fabric is None:
        plain = Finding(Level.OK, "network", "The GPUs of different hosts use plain TCP.", facts={"transport": "tcp"})
        return [plain] if machines.platform == "gpu" and machines.total_hosts > 1 else []
    variables = _container(request.pod, CONTAINER).get("env") or ()
    asked = next((each.get("value") for each in variables if each["name"] == "NCCL_NET"), None)
    if not fabric.is_plugin(asked or ""):
        message = f"NCCL_NET is {asked or 'not set to a plain value'}, so the hosts could run without GPUDirect."
        fix = f"Leave NCCL_NET at {fabric.nccl_net}. To measure plain TCP, set target.gpudirect.enabled=false."
        return [Finding(Level.NEVER, fabric.name, message, fix)]
    message = f"NCCL must use {asked}, and fails if it cannot."
    return [Finding(Level.OK, fabric.name, message, facts={"transport": machines.fabric})]


def check_installers(request: GangRequest) -> list[Finding]:
    if not (fabric := fabric_in_use(request.spec, request.section)):
        return []
    present = request.by_name(DAEMON_SETS, "kube-system")
    findings = []
    for name, manifest in fabric.installers.items():
        status = dig(present.get(name), "status") or {}
        ready, wanted = status.get("numberReady", 0), status.get("desiredNumberScheduled", 0)
        rollout = f"kubectl rollout status daemonset {name} -n kube-system"
        if name not in present:
            fix = f"kubectl apply -f {manifest}"
            findings.append(Finding(Level.NEVER, fabric.name, f"There is no DaemonSet {name} in kube-system.", fix))
        elif (updated := status.get("updatedNumberScheduled", wanted)) < wanted:
            message = f"{name} has its newest version on only {updated} of {wanted} nodes."
            findings.append(Finding(Level.NOT_YET, fabric.name, message, rollout))
        elif ready < wanted:
            # In a large cluster some node is always on its way up, and the gang may not need that one.
            level = Level.NOT_YET if ready < min(wanted, request.gang.hosts) else Level.WARNING
            findings.append(Finding(level, fabric.name, f"{name} is ready on {ready} of {wanted} nodes.", rollout))
    if installer := present.get(next(iter(fabric.installers))):
        findings.append(_versions(request, fabric, installer))
    return findings


def _versions(request: GangRequest, fabric: GpuFabric, installer: Object) -> Finding:
    name, manifest = next(iter(fabric.installers.items()))
    plugin = _tag(_container(dig(installer, "spec", "template", "spec") or {}, name))
    facts, install = {"gpudirect_plugin": plugin or "unknown"}, f"kubectl apply -f {manifest}"
    installed = f"{name} installs plugin {plugin or 'of an unknown version'}"
    if fabric.sidecar is None:
        if plugin == fabric.plugin:
            return Finding(Level.OK, fabric.name, f"{installed}.", facts=facts)
        return Finding(Level.WARNING, fabric.name, f"{installed}, not {fabric.plugin}.", install, facts)
    sidecar, tags = _tag(_container(request.pod, fabric.sidecar.name)), fabric.sidecar.tags
    facts["gpudirect_sidecar"] = sidecar or "unknown"
    both = f"{installed}, and the pod's sidecar is {sidecar or 'of an unknown version'}"
    if plugin in tags and tags[plugin] == sidecar:
        return Finding(Level.OK, fabric.name, f"{both}, its partner.", facts=facts)
    partner = f"{fabric.sidecar.repository}:{tags.get(plugin or '', 'TAG')}"
    fix = f"Set target.gpudirect.image={partner}, or install {fabric.plugin} on every node: {install}"
    if plugin and sidecar and (plugin in tags or sidecar in tags.values()):
        return Finding(Level.NEVER, fabric.name, f"{both}. They were not released together.", fix)
    return Finding(Level.WARNING, fabric.name, f"{both}. They must be of one release.", fix, facts)


def _container(pod: Object, name: str) -> Object:
    containers = (each for key in ("initContainers", "containers") for each in pod.get(key) or ())
    return next((each for each in containers if each["name"] == name), {})


def _tag(container: Object) -> str | None:
    found = re.search(r":(v\d[\w.-]*)(@|$)", container.get("image", ""))
    return found[1] if found else None


def check_networks(request: GangRequest) -> list[Finding]:
    if not (fabric := fabric_in_use(request.spec, request.section)):
        return []
    present = request.by_name(NETWORKS)
    wanted = networks(fabric, request.section)
    if missing := [name for name in wanted if name not in present]:
        message = f"The cluster has no Network {', '.join(missing)}. It has: {', '.join(present) or 'none'}."
        fix = "Set target.gpudirect.networks=[NAME,...], or target.gpudirect.enabled=false for plain TCP."
        return [Finding(Level.NEVER, fabric.name, message, fix)]
    if unready := [name for name in wanted if condition(present[name], "Ready", "False")]:
        fix = f"kubectl describe networks.networking.gke.io {unready[0]}"
        return [Finding(Level.NOT_YET, fabric.name, f"Network {', '.join(unready)} is not ready.", fix)]
    return []
